"""The real kubectl, which is how tests edit by hand and check without the product's own client."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.manifests import as_text, manifest
from tests.support.waiting import eventually

_RBAC = "rbac.authorization.k8s.io/v1"


@dataclass(frozen=True)
class Kubectl:
    """Bound to a namespace, which a later `-n` overrides. A failure is an AssertionError, so `eventually` retries."""

    kubeconfig: Path
    namespace: str = "default"

    def __call__(self, *args, stdin=None, check=True):
        """Its standard output. With `check=False` a failure gives whatever it printed there, usually nothing."""
        __tracebackhide__ = True
        command = ["kubectl", "--kubeconfig", self.kubeconfig, "--namespace", self.namespace, *map(str, args)]
        done = subprocess.run(command, input=as_text(stdin or ""), capture_output=True, text=True, timeout=120)
        if check and done.returncode:
            raise AssertionError(f"kubectl {' '.join(map(str, args))}: {done.stderr.strip()}")
        return done.stdout

    def json(self, *args):
        """What `kubectl get` gives, with managedFields."""
        return json.loads(self("get", *args, "--output=json", "--show-managed-fields"))

    def until_served(self, resource):
        """For a new CRD. `kubectl wait` fails while it has no conditions, and returns before discovery lists it."""
        eventually(lambda: self("get", resource) is not None)

    def service_account(self, name, rights):
        """Makes it, with a Role of its name. `rights` is like `{"secrets": "get,list", "*.apps": "*"}`."""
        rules = [
            {"apiGroups": [group or "*"], "resources": [resource], "verbs": verbs.split(",")}
            for resources, verbs in rights.items()
            for resource, _, group in (entry.partition(".") for entry in resources.split(","))
        ]
        account = {"kind": "ServiceAccount", "name": name, "namespace": self.namespace}
        role = manifest(_RBAC, "Role", name, rules=rules)
        binding = manifest(_RBAC, "RoleBinding", name, subjects=[account], roleRef={"kind": "Role", "name": name})
        self("create", "--validate=false", "-f", "-", stdin=[manifest("v1", "ServiceAccount", name), role, binding])
        user = f"system:serviceaccount:{self.namespace}:{name}"
        self.until_allowed(user, rules[0]["verbs"][0], rules[0]["resources"][0])

    def until_allowed(self, user, verb, resource):
        """The server judges by a cache of the Roles and their bindings, which follows a moment later."""
        eventually(lambda: self("auth", "can-i", verb, resource, f"--as={user}"))
