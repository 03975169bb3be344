"""Keeps the record of the objects that a script has labelled, so that it holds what the script wrote and no more."""

from typing import Any

from reconciler.api import times
from reconciler.api.objects import Json, ObjectKey
from reconciler.engine.context import Context
from reconciler.errors import ClusterError, UnknownKindError
from reconciler.plan.paths import ABSENT
from reconciler.record.model import Record
from reconciler.record.runs import Recipe, RunAction, Runs, SearchGap
from reconciler.sync.labelled import claim_labelled, read_again


def before_run(context: Context, runs: Runs, action: RunAction) -> Runs:
    """Only a deploy starts afresh. For any other run, what it changes has to be told from earlier edits."""
    if action == "deploy":
        return runs.but(found_before=None)
    if runs.search_due or runs.found_before is not None or not runs.found:
        return runs
    return runs.but(found_before=read_again(context.cluster, context.owner, runs.found, must_read=action != "destroy"))


def searched(context: Context, record: Record, recipe: Recipe, runs: Runs) -> Runs:
    """A search that fails holds up nothing. It leaves a gap on record, and so is repeated."""
    name, namespaces = recipe.component.name, {recipe.namespace, context.owner.namespace}
    former = [former_name for former_name in runs.names_of(recipe.component)[:-1] if former_name not in record.traits]
    try:
        found, gaps = claim_labelled(context.cluster, context.owner, name, namespaces, record.objects, former)
        if gaps and runs.found_before:  # The search cannot tell whether the run has deleted these, or changed them.
            seen = _by_key(found)
            unseen = [body for body in runs.found_before if ObjectKey.of(body) not in seen]
            found += read_again(context.cluster, context.owner, unseen, must_read=False)
    except (ClusterError, UnknownKindError) as error:
        if error.reason != "Forbidden":
            return runs.but(search_gap=_gap(context, str(error)))
        found, gaps = [], []
    known, now = _by_key(runs.found), _by_key(found)
    if not runs.search_due:  # No run has ended since the last search, so a difference is somebody's edit.
        now |= known
    elif runs.found_before is not None:
        before = _by_key(runs.found_before)
        now = {key: body for key, body in known.items() if key not in before} | {
            key: carried_over(known[key], before[key], body) if key in known and key in before else body
            for key, body in now.items()
        }
    gap = _gap(context, gaps[0]) if gaps else None
    return runs.but(found=[now[key] for key in sorted(now)], found_before=None, search_due=False, search_gap=gap)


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
