"""Turns the fields in which an object differs into changes to its manifest."""

from collections.abc import Sequence

from reconciler.api import names
from reconciler.api.objects import Json
from reconciler.capture.change import FieldEdit
from reconciler.capture.defaults import is_filled_in, without_defaults
from reconciler.plan.kinds import is_built_in
from reconciler.plan.model import FieldChange, Verdict
from reconciler.plan.ownership import Ownership
from reconciler.plan.paths import ABSENT, FieldPath, ItemKey, key_of, value_at
from reconciler.plan.tracking import our_marks

_SNOOZE = ("metadata", "annotations", names.SNOOZE_ANNOTATION)


def is_ours(field: FieldChange, verdict: Verdict) -> bool:
    return field.path == _SNOOZE or field.path in our_marks(verdict.declared.body())


def changes_of(verdict: Verdict, fields: Sequence[FieldChange], live: Json) -> list[FieldEdit]:
    """`fields` are those of the verdict's that are to be captured."""
    body, built_in = verdict.declared.body(), is_built_in(verdict.key.group)
    left = [field.path for field in verdict.fields if not any(field is change for change in fields)]
    changes: dict[FieldPath, FieldEdit] = {}
    for field in fields:
        path, value, declared = field.path, field.live, value_at(body, field.path)
        order: tuple[ItemKey, ...] = ()
        if value is ABSENT:
            path = _whole_removal(path, live, left)
            if value_at(body, path) is ABSENT:  # A default that went with something else.
                continue
        elif _is_reordering(field, live):
            order = _keys(live, path, Ownership.of(live).at(path).item_key_names or ())
        elif built_in and declared is ABSENT and _came_along(field, live):
            continue
        else:
            value = without_defaults(path, value, declared) if built_in else value
            if isinstance(key := path[-1], ItemKey) and key in (keys := _keys(live, path[:-1], key.names)):
                order = keys
        changes[path] = FieldEdit(verdict.declared, path, value, order)
    # An item is inserted after its live neighbour, which must be in its place by then.
    return sorted(changes.values(), key=lambda change: not change.is_reordering)


def _whole_removal(path: FieldPath, live: Json, left: list[FieldPath]) -> FieldPath:
    """A removed probe is reported field by field, and must not stay behind as an empty shell."""
    starts = (path[:length] for length in range(1, len(path)))
    gone = (start for start in starts if value_at(live, start) is ABSENT and start[0] != "metadata")
    return next((start for start in gone if not any(other_path[: len(start)] == start for other_path in left)), path)


def _is_reordering(field: FieldChange, live: Json) -> bool:
    """It is reported as a list of the items' names."""
    items = value_at(live, field.path)
    lists = isinstance(field.live, list) and isinstance(items, list) and field.live and items
    return bool(lists and isinstance(field.live[0], str) and isinstance(items[0], dict))


def _came_along(field: FieldChange, live: Json) -> bool:
    return (field.desired is ABSENT or field.path[-1] == "serviceAccount") and is_filled_in(
        field.path, value_at(live, field.path[:-1])
    )


def _keys(live: Json, path: FieldPath, key_names: tuple[str, ...]) -> tuple[ItemKey, ...]:
    return tuple(key_of(item, key_names) for item in value_at(live, path) or ())
