"""Leaves out what the server fills in. Only certain defaults are listed: a wrong guess would lose a value."""

from collections.abc import Iterator
from typing import Any

from reconciler.api.objects import Json
from reconciler.plan.estimate import holds_default
from reconciler.plan.paths import FieldPath

_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File", "resources": {}}
# By the name of the field that holds them.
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


def is_filled_in(path: FieldPath, parent: Any) -> bool:
    """Whether the field at `path`, which is part of `parent`, holds what the server would put there."""
    names = [step for step in path if isinstance(step, str)]
    if len(names) < 2 or not isinstance(path[-1], str) or not isinstance(parent, dict):
        return False
    holder, name = names[-2:]
    if (holder, name) in _DERIVED or (holder, name) == ("spec", "serviceAccount"):
        return holds_default((name,), parent)
    return name in _DEFAULTS.get(holder, ()) and _DEFAULTS[holder][name] == parent.get(name)


def without_defaults(path: FieldPath, value: Any, declared: Any) -> Any:
    """A default stays if the `declared` value that this one replaces spells it out."""
    return _lean(path, value, set(_names_in(declared)))


def _lean(path: FieldPath, value: Any, spelled: set[str]) -> Any:
    if isinstance(value, list):
        return [_lean(path, item, spelled) for item in value]
    if not isinstance(value, dict):
        return value
    kept = [name for name in value if name in spelled or not is_filled_in((*path, name), value)]
    return {name: _lean((*path, name), value[name], spelled) for name in sorted(kept, key=lambda name: name != "name")}


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _names_in(child)
