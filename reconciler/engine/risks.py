"""Deletions that are more likely a slip than a wish, and so need a person even under `autoApprove`."""

from collections.abc import Iterator, Mapping

from reconciler.api.objects import Json
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredComponent, DesiredState
from reconciler.engine.mangled import suspect_files
from reconciler.engine.runs.approval import destroy_risks
from reconciler.plan.model import Change, RunChange, Verdict
from reconciler.plan.prune import LEFT_BY_HELM, MASS_DELETION, is_mass_deletion
from reconciler.record.model import Record
from reconciler.sync.search import FOUND_BY_LABEL


def deletion_risk(
    prunes: list[Verdict], destroys: list[RunChange], context: Context, desired: DesiredState, record: Record
) -> str:
    """The first reason, to follow "because". Empty if there is none."""
    return next(_risks(prunes, destroys, context, desired, record), "")


def _risks(
    prunes: list[Verdict], destroys: list[RunChange], context: Context, desired: DesiredState, record: Record
) -> Iterator[str]:
    deletions: list[Change] = [*prunes, *destroys]
    losing = [desired.components.get(verdict.declared.component) for verdict in deletions]
    destroyed = sum(
        context.spec.teardown or (component is not None and component.action == "destroy") for component in losing
    )
    yield from (
        f"it deletes {verdict.key}, which is marked {verdict.confirm}" for verdict in deletions if verdict.confirm
    )
    if strays := sum(verdict.declared.origin == FOUND_BY_LABEL for verdict in prunes):
        yield f"the record was lost, and it deletes {strays} objects that were found again by their labels"
    if restored := sum(verdict.restored for verdict in prunes):
        yield f"it deletes {restored} objects that were created anew, as by a restore from a backup"
    if inherited := sum(verdict.declared.origin == LEFT_BY_HELM for verdict in prunes):
        yield f"it deletes {inherited} object{'s' * (inherited > 1)} of a Helm release that the chart no longer renders"
    yield from destroy_risks(destroys, context, desired, record)
    if destroyed > MASS_DELETION:
        yield f"it destroys {destroyed} objects"
    if is_mass_deletion(len(deletions), size := _size_before(record)):
        yield f"it deletes {len(deletions)} of {max(size, len(deletions))} objects"
    for file in suspect_files([verdict.declared for verdict in prunes], desired, record):
        yield f"it deletes what may have come from {file}, which is still there but no longer reads as a manifest"
    for component in {component.name: component for component in losing if component}.values():
        if component.release and not component.release.objects:
            yield f"the component {component.name} renders no objects"
        if component.traits.protected and _loses_half(component, deletions, record):
            yield f"it deletes half or more of the protected component {component.name}"
        if successor := _successor_of(component, prunes, desired, record):
            yield (
                f"renaming the component {component.name} to {successor} also renames its objects "
                f"(for a chart, helm.releaseName: {component.name} keeps their names)"
            )


def _last_revision(record: Record) -> Mapping[str, Json]:
    """Deletions can come to light late, once an output is known. What was added meanwhile must not dilute them."""
    return record.history[-1].releases if record.history else {}


def _size_before(record: Record) -> int:
    return min(
        len(record.objects), sum(release["count"] for release in _last_revision(record).values()) or len(record.objects)
    )


def _loses_half(component: DesiredComponent, deletions: list[Change], record: Record) -> bool:
    deleted = sum(verdict.declared.component == component.name for verdict in deletions)
    size: int = _last_revision(record).get(component.name, {}).get("count", 0)
    return deleted * 2 >= size


def _successor_of(
    component: DesiredComponent, deletions: list[Verdict], desired: DesiredState, record: Record
) -> str | None:
    """A new component that is made from the very files whose objects are to be deleted."""
    before, declared = (
        record.releases.get(component.name),
        {declared.key for release in desired.releases for declared in release.objects},
    )
    if component.action != "prune" or before is None or any(applied.key in declared for applied in before.objects):
        return None
    files = {verdict.declared.origin.file for verdict in deletions if verdict.declared.component == component.name}
    new = (release for release in desired.releases if release.component not in _last_revision(record))
    return next(
        (declared.component for release in new for declared in release.objects if declared.origin.file in files), None
    )
