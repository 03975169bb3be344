"""Which values give a workload or an account more power than saying nothing would."""

import re
from collections.abc import Callable
from typing import Any

import orjson

from reconciler.api.objects import Json, ObjectKey
from reconciler.plan.paths import FieldPath

_RBAC_GROUP = "rbac.authorization.k8s.io"
_RBAC_GRANTS = ("rules", "subjects", "aggregationRule")
_SWITCHES = ("privileged", "allowPrivilegeEscalation", "hostNetwork", "hostPID", "hostIPC", "hostProcess")
# By field name alone, so that they also hold for a Pod template inside a custom resource.
_RULES: tuple[Callable[[FieldPath, Any], bool], ...] = (
    lambda path, value: path[-1] in _SWITCHES and value is True,
    lambda path, value: path[-1] == "runAsUser" and value == 0,
    lambda path, value: path[-1] == "procMount" and value == "Unmasked",
    lambda path, value: (
        path[-2:] in (("seccompProfile", "type"), ("appArmorProfile", "type")) and value == "Unconfined"
    ),
    lambda path, value: path[-2:] == ("capabilities", "add") and bool(value),
    lambda path, _: path[-2:] == ("hostPath", "path"),
)
_TRACES = re.compile(
    rf'"(?:(?:{"|".join(_SWITCHES)})":true|runAsUser":0|Unmasked"|Unconfined"|add":\[|hostPath":)'.encode()
)


def may_hold_privilege(key: ObjectKey, body: Json) -> bool:
    """A search of its text, which rules out most objects far sooner than the rules could."""
    text = orjson.dumps(body | {"metadata": None})
    return key.group == _RBAC_GROUP or _TRACES.search(text) is not None


def raises_privilege(key: ObjectKey, path: FieldPath, value: Any) -> bool:
    """Whether `value`, or anything in it, does so at this place of the object."""
    if key.group == _RBAC_GROUP:
        return bool(value) and (path[0] in _RBAC_GRANTS or str(path[-1]).startswith(f"{_RBAC_GROUP}/aggregate-to-"))
    if any(rule(path, value) for rule in _RULES):
        return True
    below = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return any(raises_privilege(key, (*path, step), inner) for step, inner in below)
