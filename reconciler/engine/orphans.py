"""Which recorded objects the goal no longer wants."""

from collections.abc import Iterable
from dataclasses import replace

from reconciler.api.objects import NAMESPACE, ObjectKey
from reconciler.engine.context import Context
from reconciler.engine.goal import Goal
from reconciler.errors import ClusterError
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.prune import Orphan, Removal
from reconciler.record.model import Record
from reconciler.sync.search import find_applied


def orphans_of(context: Context, goal: Goal, record: Record) -> dict[ObjectKey, Orphan]:
    """None while any component is unknown: an object may have moved into it."""
    if any(aim.is_unknown for aim in goal.aims.values()):
        return {}
    declared = declared_keys(goal)
    in_use = {ObjectKey(*NAMESPACE, "", name) for name in {key.namespace for key in declared}}
    inherited = {
        leftover.key: Orphan(leftover, leftover.body()["metadata"]["uid"], "prune")
        for release in (() if goal.rollback_to else goal.releases)
        for leftover in release.leftovers
        if leftover.key not in declared and context.spec.prune and "uid" in leftover.body()["metadata"]
    }
    return inherited | {
        key: Orphan(applied, record.uids.get(key, ""), removal, not applied.component and key in in_use)
        for key, applied in (*record.objects.items(), *record.kept.items())
        if key not in declared and (removal := _removal_of(context, goal, applied))
    }


def with_strays(context: Context, goal: Goal, record: Record) -> Record:
    """A lost record, with all that carries our marks found again.

    Even what is declared: its component may be skipped or held back now, and a destroy must still know of it.
    Of a record that was begun anew, only the groups that did not answer then are searched.
    """
    namespaces = {key.namespace for key in declared_keys(goal)}
    namespaces |= {context.spec.target.namespace or "", context.owner.namespace}
    hooks = {hook.key for aim in goal.aims.values() if aim.release for hook in aim.release.hooks}
    groups = None if record.is_blank else record.unsearched
    found = find_applied(context.cluster, context.owner, namespaces - {""}, declared_keys(goal), groups)
    if found.hides_objects and context.spec.teardown:  # No record would be left to search again.
        silent = ", ".join(sorted(found.unsearched))
        raise ClusterError(f"the record was lost and the API {silent} does not answer, so its objects are unknown")
    known = {*hooks, *record.objects, *record.kept, *record.former_hooks}
    strays = {applied: uid for applied, uid in found.uids.items() if applied.key not in known}
    return replace(
        record,
        kept={**record.kept, **{declared.key: declared for declared in strays}},
        uids={**record.uids, **{declared.key: uid for declared, uid in strays.items()}},
        unsearched=found.unsearched,
    )


def with_destroyer(context: Context, goal: Goal, verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Tells the deletions that were asked for from those of what has left the files."""
    destroyed = {name for name, aim in goal.aims.items() if aim.want == "destroy"}
    teardown = context.spec.teardown
    return [
        replace(verdict, destroyed_by="teardown" if teardown else "component")
        if verdict.state == "orphaned" and (teardown or verdict.declared.component in destroyed)
        else verdict
        for verdict in verdicts
    ]


def declared_keys(goal: Goal) -> set[ObjectKey]:
    releases = [aim.release for aim in goal.aims.values() if aim.release]
    namespaces = {aim.creates_namespace for aim in goal.aims.values() if aim.creates_namespace}
    keys = {declared.key for release in releases for declared in (*release.objects, *release.hooks)}
    return keys | {ObjectKey(*NAMESPACE, "", name) for name in namespaces}


def _removal_of(context: Context, goal: Goal, applied: Declared) -> Removal | None:
    aim, spec = goal.aims.get(applied.component), context.spec
    if aim is None and (context.only or spec.selective_reconcile or goal.rollback_to):
        return None
    if aim is not None and aim.want in ("skip", "protect"):
        return None
    if spec.teardown or (aim is not None and aim.want == "destroy"):
        return "destroy"
    return "prune" if spec.prune else "keep"
