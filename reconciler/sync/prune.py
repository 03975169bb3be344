"""Deletes orphans, in the reverse of the order that they were applied in."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby

from reconciler.api import times
from reconciler.api.objects import NAMESPACE, Json, ObjectKey, Owner
from reconciler.errors import RefusedError
from reconciler.kube.cluster import Cluster
from reconciler.kube.parallel import concurrently
from reconciler.kube.transport import ApiError
from reconciler.plan.kinds import CUSTOM_STAGE, FOUNDATION_STAGE, stage_of
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.policy import Policy
from reconciler.plan.prune import Orphan, judge_orphan
from reconciler.plan.rollout_order import wave_of
from reconciler.record.ledger import Ledger
from reconciler.sync import live as reading
from reconciler.sync.progress import Progress
from reconciler.sync.search import foreign_content
from reconciler.sync.waiting import wait_until

_CONFLICT_RETRIES = 6
_FINALIZED_WITHIN = 10


def judge_orphans(
    cluster: Cluster,
    owner: Owner,
    orphans: Mapping[ObjectKey, Orphan],
    policy: Policy,
    on_live: Callable[[Json | None], None],
) -> list[Verdict]:
    def judge(applied: Declared, live: Json | None) -> Verdict:
        on_live(live)
        verdict = judge_orphan(orphans[applied.key], live, owner)
        return replace(verdict, snoozed_until=policy.snoozed_until(applied.key, live, times.now()))

    return reading.scan(cluster, owner, (orphan.applied for orphan in orphans.values()), judge)


@dataclass
class Pruner:
    cluster: Cluster
    owner: Owner
    ledger: Ledger
    before_write: Callable[[], None]
    progress: Progress
    orphans: dict[ObjectKey, Orphan]
    may_lose_record: bool = False
    """The record is to be removed anyway once it lists nothing."""
    results: list[Verdict] = field(default_factory=list)
    """What was deleted, and what was kept with a note."""

    def prune(self, verdicts: Iterable[Verdict]) -> None:
        ordered = sorted(verdicts, key=self._position, reverse=True)
        with self.progress.task("Deleting", len(ordered)) as advance:
            for _, group in groupby(ordered, key=self._position):
                stage = list(group)
                lingering = [one.declared for one in concurrently(self._prune, stage) if one and _is_custom(one)]
                # Their operator may be next to go, and only it can lift their finalizers.
                self._await_gone(lingering)
                for _ in stage:
                    advance()

    def _prune(self, verdict: Verdict) -> Verdict | None:
        """The verdict, if the object lingers."""
        for _ in range(_CONFLICT_RETRIES):
            verdict = self._checked_for_content(verdict)
            try:
                lingers = bool(verdict.writes) and self._delete(verdict)
            except ApiError as error:
                if error.code != 409:
                    raise verdict.declared.error(RefusedError, f"cannot be deleted: {error}") from None
                live = reading.read_one(self.cluster, verdict.declared)
                verdict = judge_orphan(self.orphans[verdict.key], live, self.owner)
            else:
                self._note(verdict)
                return verdict if lingers else None
        raise verdict.declared.error(RefusedError, "another writer changes it faster than it can be deleted")

    def _checked_for_content(self, verdict: Verdict) -> Verdict:
        if not verdict.writes or stage_of(verdict.key) != FOUNDATION_STAGE:
            return verdict
        deleted = {result.uid for result in list(self.results) if result.writes}
        reason = self._holds_record(verdict.key) or foreign_content(self.cluster, verdict.declared, self.owner, deleted)
        return replace(verdict, state=None, writes=(), note=f"is kept: {reason}") if reason else verdict

    def _is_home(self, key: ObjectKey) -> bool:
        return key == ObjectKey(*NAMESPACE, "", self.owner.namespace)

    def _holds_record(self, key: ObjectKey) -> str | None:
        if not self._is_home(key) or (self.may_lose_record and self.ledger.record.objects.keys() <= {key}):
            return None
        return "it holds the record of this environment"

    def _position(self, verdict: Verdict) -> tuple[int, int, int]:
        """The highest goes first: Namespaces after CRDs, and the record's own last of all."""
        stage = stage_of(verdict.key)
        if stage == FOUNDATION_STAGE:
            return int(verdict.key.group_kind != NAMESPACE), 0, int(not self._is_home(verdict.key))
        return 2, wave_of(verdict.declared), stage

    def _delete(self, verdict: Verdict) -> bool:
        self.before_write()
        key, resource = verdict.key, reading.resource_of(self.cluster, verdict.declared)
        return resource is not None and self.cluster.delete(
            resource, key.namespace, key.name, uid=verdict.uid, resource_version=verdict.resource_version
        )

    def _note(self, verdict: Verdict) -> None:
        was_declared = self.ledger.applied(verdict.key) is not None
        if verdict.uid and not verdict.writes:
            self.ledger.note_kept(verdict.declared, verdict.uid)
        else:
            self.ledger.note_gone(verdict.key)
        if verdict.writes or (verdict.note and (was_declared or self.orphans[verdict.key].removal == "destroy")):
            self.results.append(verdict)

    def _await_gone(self, objects: list[Declared]) -> None:
        def are_gone() -> bool:
            return not any(reading.scan(self.cluster, self.owner, objects, lambda _, live: live is not None))

        wait_until(are_gone, _FINALIZED_WITHIN)


def _is_custom(verdict: Verdict) -> bool:
    return stage_of(verdict.key) == CUSTOM_STAGE
