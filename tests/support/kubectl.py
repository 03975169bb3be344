"""The real kubectl, which is how tests edit by hand and check without the product's own client."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.waiting import eventually


@dataclass(frozen=True)
class Kubectl:
    """Bound to a namespace, which a later `-n` overrides. A failure is an AssertionError, so `eventually` retries."""

    kubeconfig: Path
    namespace: str = "default"

    def __call__(self, *args, stdin=None, check=True):
        """Its standard output. With `check=False` a failure gives whatever it printed there, usually nothing."""
        __tracebackhide__ = True
        command = ["kubectl", "--kubeconfig", self.kubeconfig, "--namespace", self.namespace, *map(str, args)]
        done = subprocess.run(command, input=stdin or "", capture_output=True, text=True, timeout=120)
        if check and done.returncode:
            raise AssertionError(f"kubectl {' '.join(map(str, args))}: {done.stderr.strip()}")
        return done.stdout

    def json(self, *args):
        """What `kubectl get` gives, with managedFields."""
        return json.loads(self("get", *args, "--output=json", "--show-managed-fields"))

    def until_served(self, resource):
        """For a new CRD. `kubectl wait` fails while it has no conditions, and returns before discovery lists it."""
        eventually(lambda: self("get", resource) is not None)

    def until_allowed(self, user, verb, resource):
        """The server judges by a cache of the Roles and their bindings, which follows a moment later."""
        eventually(lambda: self("auth", "can-i", verb, resource, f"--as={user}"))
