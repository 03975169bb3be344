import pytest
import yaml

from reconciler.api.objects import ObjectKey
from reconciler.plan.paths import with_value
from reconciler.plan.privilege import may_hold_privilege, raises_privilege

RBAC = "rbac.authorization.k8s.io"


@pytest.mark.parametrize(
    ("group", "path", "value", "raises"),
    [
        ("apps", "spec securityContext privileged", "true", True),
        ("apps", "spec securityContext privileged", "false", False),
        ("apps", "spec securityContext", "{runAsUser: 0}", True),
        ("apps", "spec securityContext", "{runAsUser: 1000, capabilities: {drop: [ALL]}}", False),
        ("apps", "spec securityContext seccompProfile", "{type: Unconfined}", True),
        ("example.com", "spec pods", "[{volumes: [{hostPath: {path: /}}]}]", True),
        ("", "data hostPath", "/var", False),
        ("", "data privileged", "'true'", False),
        (RBAC, "rules", "[{verbs: [get]}]", True),
        (RBAC, f"metadata labels {RBAC}/aggregate-to-view", "'true'", True),
        (RBAC, "metadata labels team", "shop", False),
        ("networking.k8s.io", "rules", "[{host: a}]", False),
    ],
)
def test_what_raises_privilege(group, path, value, raises):
    key, path, value = ObjectKey(group, "Any", "", "a"), tuple(path.split()), yaml.safe_load(value)
    assert may_hold_privilege(key, with_value({}, path, value)) or not raises
    assert raises_privilege(key, path, value) == raises
