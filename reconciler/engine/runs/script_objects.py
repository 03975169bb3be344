"""The objects that a script has labelled: how they get on record, and which of them are watched.

The record holds what the script wrote and no more.
"""

from collections.abc import Container
from typing import Any

from reconciler.api import times
from reconciler.api.objects import Json, ObjectKey
from reconciler.engine.context import Context
from reconciler.errors import ClusterError, UnknownKindError
from reconciler.plan.model import Declared
from reconciler.plan.paths import ABSENT
from reconciler.plan.replicas import stop_switch
from reconciler.plan.snapshot import MADE_BY_A_SCRIPT
from reconciler.record.ledger import Ledger
from reconciler.record.model import Record
from reconciler.record.runs import Recipe, RunAction, Runs, SearchGap
from reconciler.sync.labelled import claim_labelled, read_again

_SEARCH_AGAIN_AFTER = 120


def before_run(context: Context, runs: Runs, action: RunAction) -> Runs:
    """Only a deploy starts afresh. For any other run, what it changes has to be told from earlier edits."""
    if action == "deploy":
        return runs.with_objects(found_before=None)
    objects = runs.objects
    if objects.search_due or objects.found_before is not None or not objects.found:
        return runs
    before = read_again(context.cluster, context.owner, objects.found, must_read=action != "destroy")
    return runs.with_objects(found_before=before)


def search(context: Context, ledger: Ledger, renamed: Container[str], *, asked: bool) -> None:
    """Looks for the objects of each script that has run, or whose last search left a gap."""
    record = ledger.record
    if context.spec.suspend or context.target_error or context.move_from(record):
        return
    for name, runs in record.runs.items():
        recipe, gap = record.recipe_of(name), runs.objects.search_gap
        is_due = (asked or times.age(gap.time) >= _SEARCH_AGAIN_AFTER) if gap else runs.objects.search_due
        if name in renamed and runs.objects.found:  # They get its new name, by which its own steps may look for them.
            runs, is_due = before_run(context, runs, "destroy").with_objects(search_due=True), True
        if is_due and recipe and not runs.attempt:
            ledger.note_runs(name, _searched(context, record, recipe, runs))


def _searched(context: Context, record: Record, recipe: Recipe, runs: Runs) -> Runs:
    """A search that fails holds up nothing. It leaves a gap on record, and so is repeated."""
    name, objects, namespaces = recipe.component.name, runs.objects, {recipe.namespace, context.owner.namespace}
    former = [former_name for former_name in runs.names_of(recipe.component)[:-1] if former_name not in record.traits]
    try:
        found, gaps = claim_labelled(context.cluster, context.owner, name, namespaces, record.objects, former)
        if gaps and objects.found_before:  # The search cannot tell whether the run has deleted these, or changed them.
            seen = _by_key(found)
            unseen = [body for body in objects.found_before if ObjectKey.of(body) not in seen]
            found += read_again(context.cluster, context.owner, unseen, must_read=False)
    except (ClusterError, UnknownKindError) as error:
        if error.reason != "Forbidden":
            return runs.with_objects(search_gap=_gap(context, str(error)))
        found, gaps = [], []
    known, now = _by_key(objects.found), _by_key(found)
    if not objects.search_due:  # No run has ended since the last search, so a difference is somebody's edit.
        now |= known
    elif objects.found_before is not None:
        before = _by_key(objects.found_before)
        now = {key: body for key, body in known.items() if key not in before} | {
            key: carried_over(known[key], before[key], body) if key in known and key in before else body
            for key, body in now.items()
        }
    gap = _gap(context, gaps[0]) if gaps else None
    return runs.with_objects(
        found=[now[key] for key in sorted(now)], found_before=None, search_due=False, search_gap=gap
    )


def carried_over(known: Any, before: Any, after: Any) -> Any:
    """`known`, with what has changed from `before` to `after`."""
    if before == after:
        return known
    if known == before:
        return after
    if all(map(_has_named_items, (known, before, after))):
        by_name = ({item["name"]: item for item in items} for items in (known, before, after))
        return [{"name": name} | item for name, item in carried_over(*by_name).items()]
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    known = known if isinstance(known, dict) else {}
    fields = {
        name: carried_over(*(side.get(name, ABSENT) for side in (known, before, after))) for name in known | after
    }
    return {name: value for name, value in fields.items() if value is not ABSENT}


def _has_named_items(value: Any) -> bool:
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        return False
    return len({item["name"] for item in value if isinstance(item.get("name"), str)}) == len(value)


def _by_key(bodies: list[Json]) -> dict[ObjectKey, Json]:
    return {ObjectKey.of(body): body for body in bodies}


def _gap(context: Context, message: str) -> SearchGap:
    return SearchGap(message=context.masker.text(message), time=times.stamp())


def made_by_scripts(record: Record) -> dict[ObjectKey, Declared]:
    """What a script does to its own objects is no drift, nor is it for a stopped environment's workloads to run."""
    found = (
        Declared.of(body, name, MADE_BY_A_SCRIPT)
        for name, runs in record.runs.items()
        if not runs.is_watch_paused
        for body in runs.objects.found
    )
    return {declared.key: declared for declared in found if record.stopped is None or not stop_switch(declared.key)}
