"""Which existing objects an instance may make its own. It would overwrite them now, and delete them later."""

from collections.abc import Container, Iterable, Iterator

from reconciler.api.environment import Drift
from reconciler.api.names import ENVIRONMENT_LABEL, GROUP, OWNER_ANNOTATION
from reconciler.api.objects import NAMESPACE, Json, ObjectKey, annotations_of
from reconciler.engine.context import Context
from reconciler.errors import OwnershipError, ReconcilerError
from reconciler.kube.templates import INSTANCE_RESOURCES
from reconciler.plan.model import Declared, FieldChange, Verdict
from reconciler.plan.paths import ABSENT, spell
from reconciler.plan.policy import Policy
from reconciler.sync import live as reading
from reconciler.sync.compare import Comparer

# Marks that say only who manages an object, and how. Stakater's operator is what `reconciler import` replaces.
_BOOKKEEPERS = (GROUP, "stakater.com")
_FIELDS_NAMED = 3


def left_by_predecessors(context: Context, verdicts: Iterable[Verdict]) -> dict[ObjectKey, str]:
    """The objects of a deleted instance, as after a rename, with the name by which `adoptFrom` knows that instance."""
    owner, contested = (
        context.owner,
        [verdict.declared for verdict in verdicts if isinstance(verdict.problem, OwnershipError)],
    )
    peer = f"{owner.kind}/{owner.namespace}/"

    def mark(declared: Declared, live: Json | None) -> tuple[ObjectKey, str]:
        return declared.key, annotations_of(live).get(OWNER_ANNOTATION, "") if live else ""

    def is_deleted(name: str) -> bool:
        live = context.cluster.get(INSTANCE_RESOURCES[owner.kind], owner.namespace, name)
        return live is None or "deletionTimestamp" in live["metadata"]

    marks = reading.scan(context.cluster, owner, contested, mark)
    # One with an @ is of another cluster, whose instances we cannot see.
    names = {key: mark.removeprefix(peer) for key, mark in marks if mark.startswith(peer) and "@" not in mark}
    deleted = set(filter(is_deleted, set(names.values()) - {""}))
    return {key: f"{owner.namespace}/{name}" for key, name in names.items() if name in deleted}


def refusals(
    context: Context, verdicts: Iterable[Verdict], inherited: Container[ObjectKey]
) -> Iterator[tuple[ObjectKey, ReconcilerError]]:
    owner, existing = context.owner, [verdict for verdict in verdicts if verdict.adoptable and not verdict.problem]
    advice = f"To hand it over, label it {ENVIRONMENT_LABEL}={owner.id}"
    judged = [verdict for verdict in existing if verdict.key in inherited]
    strangers = [verdict.declared for verdict in existing if verdict.key not in inherited]
    if owner.namespace:
        # Or a tenant could have the daemon delete a quota that is not theirs to touch.
        why = f"exists, and a TemplateInstance takes nothing over. {advice}"
        yield from ((declared.key, declared.error(OwnershipError, why)) for declared in strangers)
    elif strangers:
        # What is no drift, such as a key that Terraform added, would still be lost with the object.
        judged += Comparer(context.cluster, owner, Policy(Drift(strict=True)), lambda _: None, True).compare(strangers)
    for verdict in judged:
        paths = [spell(change.path) for change in verdict.fields if not _is_harmless(verdict.key, change)]
        if paths:
            named = ", ".join(paths[:_FIELDS_NAMED]) + (" and more" if paths[_FIELDS_NAMED:] else "")
            why = f"exists and differs from the Template in {named}, so it is left alone. {advice}"
            yield verdict.key, verdict.declared.error(OwnershipError, why)


def _is_harmless(key: ObjectKey, change: FieldChange) -> bool:
    if change.path[:2] in (("metadata", "labels"), ("metadata", "annotations")):
        domain = str(change.path[-1]).partition("/")[0]
        if domain.endswith(_BOOKKEEPERS):
            return True
    # These are there before any Template can be, so a Template can only add to them.
    is_given = key.group_kind == NAMESPACE or (key.group, key.kind, key.name) == ("", "ServiceAccount", "default")
    return is_given and change.live is ABSENT
