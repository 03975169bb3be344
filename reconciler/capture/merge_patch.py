"""Adds a change to a strategic merge patch, as kustomize reads one."""

from typing import Any

from reconciler.api.objects import Json
from reconciler.capture.change import FieldEdit
from reconciler.plan.kinds import is_built_in
from reconciler.plan.paths import ABSENT, FieldPath, ItemKey, child, key_of, value_at, with_value

# kustomize moves the items that a patch names to the front, so in these lists it has to name those above them too.
_KEPT_IN_ORDER = ("env", "initContainers", "containers")
_REPLACE = {"$patch": "replace"}


def patched_path(change: FieldEdit) -> FieldPath:
    """A list that kustomize cannot merge by key is replaced whole. It knows no keys for a custom resource."""
    merges = is_built_in(change.declared.key.group)
    for index, step in enumerate(change.path):
        if not (isinstance(step, str) or (merges and isinstance(step, ItemKey) and step.names)):
            return change.path[:index]
    return change.path


def with_change(patch: Json, change: FieldEdit, wanted: Json) -> Json:
    """`wanted` is the whole object as it should be built."""
    if not change.path:
        return {key: patch[key] for key in ("apiVersion", "kind", "metadata")} | {"$patch": "delete"}
    path = patched_path(change)
    by_naming = change.is_reordering and is_built_in(change.declared.key.group)
    if not by_naming:
        value = value_at(wanted, path)
        patch = _with_value(patch, path, value, change.declared.body() if value is ABSENT else wanted)
    for length in range(1, len(path) + by_naming):
        if path[length - 1] in _KEPT_IN_ORDER and isinstance(items := value_at(wanted, path[:length]), list):
            ordered = _in_order(value_at(patch, path[:length]) or [], items, everything=length == len(path))
            patch = _with_value(patch, path[:length], ordered, wanted)
    return patch


def _with_value(patch: Any, path: FieldPath, value: Any, model: Any) -> Any:
    """`model` has the items on the path. To kustomize, a port with no protocol differs from one with TCP."""
    if not path:
        return None if value is ABSENT else value
    step, rest = path[0], path[1:]
    if patch is None:  # An earlier capture removed all of this, and what the base has here must stay away.
        patch = dict(_REPLACE) if isinstance(step, str) else [_REPLACE]
    inner, item = child(patch, step), child(model, step)
    if not isinstance(step, ItemKey):
        return with_value(patch, (step,), _with_value(inner, rest, value, item))
    key = {
        name: key_value
        for name, key_value in zip(step.names, step.values, strict=True)
        if item is ABSENT or name in item
    }
    new = _with_value(inner or key, rest, value, item) or key | {"$patch": "delete"}
    return [new if entry is inner else entry for entry in patch] if inner else [*(patch or ()), new]


def _in_order(named: list[Json], items: list[Json], *, everything: bool) -> list[Json]:
    ordered = [child(named, key_of(item, ("name",))) for item in items]
    count = len(items) if everything else max((index + 1 for index, entry in enumerate(ordered) if entry), default=0)
    filled = [entry or {"name": item["name"]} for entry, item in zip(ordered[:count], items, strict=False)]
    return filled + [entry for entry in named if not any(entry is placed for placed in ordered)]
