"""Turns the fields in which an object differs into changes to its manifest."""

from collections.abc import Iterator, Sequence
from typing import Any

from reconciler.api import names
from reconciler.api.objects import Json
from reconciler.capture.change import FieldEdit
from reconciler.plan.estimate import holds_default
from reconciler.plan.kinds import is_built_in
from reconciler.plan.model import FieldChange, Verdict
from reconciler.plan.ownership import Ownership
from reconciler.plan.paths import ABSENT, FieldPath, ItemKey, key_of, value_at
from reconciler.plan.tracking import our_marks

_SNOOZE = ("metadata", "annotations", names.SNOOZE_ANNOTATION)
_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File", "resources": {}}
# What the server fills in, by the field that holds it. Only certain ones are listed: a wrong guess would lose a value.
_DEFAULTS: dict[str, Json] = {
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **{source: {"defaultMode": 420} for source in ("configMap", "secret", "projected", "downwardAPI")},
    "spec": {"externalTrafficPolicy": "Cluster", "allocateLoadBalancerNodePorts": True},
    "ports": {"protocol": "TCP"},
    "httpGet": {"scheme": "HTTP"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "hostPath": {"type": ""},
}
_DERIVED = {("containers", "imagePullPolicy"), ("initContainers", "imagePullPolicy"), ("ports", "targetPort")}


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
            value = _without_defaults(path, value, declared) if built_in else value
            if isinstance(key := path[-1], ItemKey) and key in (keys := _keys(live, path[:-1], key.names)):
                order = keys
        changes[path] = FieldEdit(verdict.declared, path, value, order, field.user, field.manager, field.time)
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
    return (field.desired is ABSENT or field.path[-1] == "serviceAccount") and _is_filled_in(
        field.path, value_at(live, field.path[:-1])
    )


def _keys(live: Json, path: FieldPath, key_names: tuple[str, ...]) -> tuple[ItemKey, ...]:
    return tuple(key_of(item, key_names) for item in value_at(live, path) or ())


def _is_filled_in(path: FieldPath, parent: Any) -> bool:
    """Whether the field at `path`, which is part of `parent`, holds what the server would put there."""
    names = [step for step in path if isinstance(step, str)]
    if len(names) < 2 or not isinstance(path[-1], str) or not isinstance(parent, dict):
        return False
    holder, name = names[-2:]
    if (holder, name) in _DERIVED or (holder, name) == ("spec", "serviceAccount"):
        return holds_default((name,), parent)
    return name in _DEFAULTS.get(holder, ()) and _DEFAULTS[holder][name] == parent.get(name)


def _without_defaults(path: FieldPath, value: Any, declared: Any) -> Any:
    """A default stays if the `declared` value that this one replaces spells it out."""
    return _lean(path, value, set(_names_in(declared)))


def _lean(path: FieldPath, value: Any, spelled: set[str]) -> Any:
    if isinstance(value, list):
        return [_lean(path, item, spelled) for item in value]
    if not isinstance(value, dict):
        return value
    kept = [name for name in value if name in spelled or not _is_filled_in((*path, name), value)]
    return {name: _lean((*path, name), value[name], spelled) for name in sorted(kept, key=lambda name: name != "name")}


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _names_in(child)
