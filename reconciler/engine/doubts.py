"""Deletions that are more likely a slip than a wish, and so need a person even under `autoApprove`."""

from collections.abc import Iterator, Mapping

from reconciler.api.objects import Json
from reconciler.engine.context import Context
from reconciler.engine.goal import Aim, Goal
from reconciler.engine.mangled import suspect_files
from reconciler.engine.runs.consent import doubts_about_removal
from reconciler.plan.model import Verdict
from reconciler.plan.prune import LEFT_BY_HELM, MASS_DELETION, is_mass_deletion
from reconciler.record.model import Record
from reconciler.sync.search import FOUND_BY_LABEL


def doubt_about(deletions: list[Verdict], context: Context, goal: Goal, record: Record) -> str:
    """The first reason, to follow "because". Empty if there is none."""
    return next(_doubts(deletions, context, goal, record), "")


def _doubts(deletions: list[Verdict], context: Context, goal: Goal, record: Record) -> Iterator[str]:
    losing = [goal.aims.get(verdict.declared.component) for verdict in deletions]
    destroyed = sum(context.spec.teardown or (aim is not None and aim.want == "destroy") for aim in losing)
    yield from (
        f"it deletes {verdict.key}, which is marked {verdict.confirm}" for verdict in deletions if verdict.confirm
    )
    if strays := sum(verdict.declared.origin == FOUND_BY_LABEL for verdict in deletions):
        yield f"the record was lost, and it deletes {strays} objects that were found again by their labels"
    if restored := sum(verdict.restored for verdict in deletions):
        yield f"it deletes {restored} objects that were created anew, as by a restore from a backup"
    if inherited := sum(verdict.declared.origin == LEFT_BY_HELM for verdict in deletions):
        yield f"it deletes {inherited} object{'s' * (inherited > 1)} of a Helm release that the chart no longer renders"
    yield from doubts_about_removal(deletions, context, goal, record)
    if destroyed > MASS_DELETION:
        yield f"it destroys {destroyed} objects"
    if is_mass_deletion(len(deletions), size := _size_before(record)):
        yield f"it deletes {len(deletions)} of {max(size, len(deletions))} objects"
    for file in suspect_files([verdict.declared for verdict in deletions], goal, record):
        yield f"it deletes what may have come from {file}, which is still there but no longer reads as a manifest"
    for aim in {aim.name: aim for aim in losing if aim}.values():
        if aim.release and not aim.release.objects:
            yield f"the component {aim.name} renders no objects"
        if aim.traits.protected and _loses_half(aim, deletions, record):
            yield f"it deletes half or more of the protected component {aim.name}"
        if successor := _successor_of(aim, deletions, goal, record):
            yield (
                f"renaming the component {aim.name} to {successor} also renames its objects "
                f"(for a chart, helm.releaseName: {aim.name} keeps their names)"
            )


def _last_revision(record: Record) -> Mapping[str, Json]:
    """Deletions can come to light late, once an output is known. What was added meanwhile must not dilute them."""
    return record.history[-1].releases if record.history else {}


def _size_before(record: Record) -> int:
    return min(
        len(record.objects), sum(release["count"] for release in _last_revision(record).values()) or len(record.objects)
    )


def _loses_half(aim: Aim, deletions: list[Verdict], record: Record) -> bool:
    deleted = sum(verdict.declared.component == aim.name for verdict in deletions)
    size: int = _last_revision(record).get(aim.name, {}).get("count", 0)
    return deleted * 2 >= size


def _successor_of(aim: Aim, deletions: list[Verdict], goal: Goal, record: Record) -> str | None:
    """A new component that is made from the very files whose objects are to be deleted."""
    before, declared = (
        record.releases.get(aim.name),
        {declared.key for release in goal.releases for declared in release.objects},
    )
    if aim.want != "prune" or before is None or any(applied.key in declared for applied in before.objects):
        return None
    files = {verdict.declared.origin.file for verdict in deletions if verdict.declared.component == aim.name}
    new = (release for release in goal.releases if release.component not in _last_revision(record))
    return next(
        (declared.component for release in new for declared in release.objects if declared.origin.file in files), None
    )
