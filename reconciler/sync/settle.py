"""After a crash, finds out which of the intended writes happened."""

from dataclasses import replace

from reconciler.api.objects import Json, ObjectKey, Owner
from reconciler.kube.client import Client
from reconciler.plan.accepted import accepted_unseen
from reconciler.plan.model import Declared
from reconciler.plan.policy import Policy
from reconciler.plan.tracking import was_applied_by
from reconciler.record.model import Record
from reconciler.sync.compare import Comparer


def unsettled_objects(record: Record) -> list[Declared]:
    """Intended writes that the record does not show as done, though they may be."""
    rollouts = (
        [rollout for rollout in record.rollouts.values() if rollout.trigger != "delete"] if record.unsettled else []
    )
    intended = (declared for rollout in rollouts for declared in rollout.release.objects)
    return [declared for declared in intended if record.objects.get(declared.key) != declared]


def settled(record: Record, cluster: Client, owner: Owner, policy: Policy) -> Record:
    if not record.unsettled:
        return record
    unsettled = {declared.key: declared for declared in unsettled_objects(record)}
    ours: dict[ObjectKey, str] = {}
    rewrites: dict[ObjectKey, frozenset[str]] = {}

    def note(key: ObjectKey, live: Json | None) -> None:
        if live is not None and was_applied_by(live, owner):
            ours[key], rewrites[key] = live["metadata"]["uid"], accepted_unseen(unsettled[key].body(), live)

    verdicts = Comparer(cluster, owner, policy, record.objects.get, on_live=note).compare(unsettled.values())
    written = {
        verdict.key: verdict.declared
        for verdict in verdicts
        if verdict.key in ours and ("git" not in verdict.causes or verdict.key not in record.objects)
    }
    kept = {key: declared for key, declared in record.kept.items() if key not in written}
    accepted = {key: rewrites[key] | record.accepted.get(key, set()) for key in written if rewrites[key]}
    return replace(
        record,
        objects={**record.objects, **written},
        kept=kept,
        uids={**record.uids, **ours},
        accepted={**record.accepted, **accepted},
        unsettled=False,
    )
