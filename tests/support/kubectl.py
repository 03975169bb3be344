"""The real kubectl, which is how tests edit by hand."""

import subprocess
from argparse import ArgumentParser
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reconciler.errors import ReconcilerError
from reconciler.kube.client import Client
from reconciler.kube.config import connect
from reconciler.kube.transport import Transport
from tests.support.manifests import as_text, manifest
from tests.support.waiting import eventually

_RBAC = "rbac.authorization.k8s.io/v1"
_GET = ArgumentParser("Kubectl.json")
_GET.add_argument("kinds")
_GET.add_argument("names", nargs="*")
_GET.add_argument("-l", "--selector", default="")
_GET.add_argument("-n", "--namespace")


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
        """What `kubectl get` gives, with managedFields. It asks the server itself, which costs a thirtieth."""
        __tracebackhide__ = True
        get, cluster = _GET.parse_args(args), _client(self.kubeconfig, self.kubeconfig.read_bytes())
        namespace = get.namespace or self.namespace
        if "/" in get.kinds:
            wanted = [word.split("/") for word in (get.kinds, *get.names)]
        else:
            wanted = [(kind, name) for kind in get.kinds.split(",") for name in get.names or [""]]
        items = []
        try:
            for kind, name in wanted:
                resource = _resource(cluster.discovery, kind)
                if name:
                    items.append(cluster.transport.json("GET", resource.path(namespace, name)))
                else:
                    items += cluster.objects(resource, namespace, get.selector)
        except ReconcilerError as error:
            raise AssertionError(f"get {' '.join(args)}: {error}") from None
        return items[0] if name and len(items) == 1 else {"items": items}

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


@cache
def _client(kubeconfig, _content):
    return Client.over(Transport(connect(str(kubeconfig))))


@cache
def _resource(discovery, kind):
    return discovery.named(kind)
