"""Namespaces, Templates and instances as a platform team makes them, under names that no other test has."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from reconciler.api.names import API_VERSION
from reconciler.api.objects import canonical
from reconciler.kube.client import NAMESPACES
from reconciler.kube.templates import CLUSTER_INSTANCES, INSTANCES, TEMPLATES
from reconciler.kube.transport import ApiError
from tests.support.daemon import Daemon, Environment, cluster_of
from tests.support.waiting import eventually

TENANT_LABEL = "example.org/tenant"


def resource(kind, name, **fields):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}} | fields


class Platform:
    def __init__(self, daemon):
        self.daemon, self.cluster, self.id = daemon, daemon.cluster, f"t{secrets.token_hex(3)}"
        self.by_hand = type(self.cluster)(self.cluster.transport, self.cluster.discovery, "kubectl-edit")
        self.selector = {"matchLabels": {self.id: "yes"}}
        self._instances, self._others = [], []

    @staticmethod
    @contextmanager
    def daemon(kubeconfig, folder, *flags):
        home, cluster = f"daemon-{secrets.token_hex(3)}", cluster_of(kubeconfig)
        cluster.create(NAMESPACES, {"metadata": {"name": home}})
        with Daemon(kubeconfig, home, folder, "--tenant-label", TENANT_LABEL, "--allow-local-repos", *flags) as running:
            eventually(lambda: running.get("/readyz")[0] == 200, 120)
            yield running
        cluster.delete(NAMESPACES, "", home)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for instance in self._instances:
            try:
                self.cluster.patch(
                    instance.resource, instance.namespace, instance.name, canonical({"metadata": {"finalizers": None}})
                )
            except ApiError as error:
                if error.code != 404:
                    raise
            else:
                instance.delete()
        for kind, namespace, name in self._others:
            self.cluster.delete(kind, namespace, name)

    def namespace(self, suffix, *, member=True, labels=None, annotations=None):
        name, labels = f"{self.id}-{suffix}", (labels or {}) | ({self.id: "yes"} if member else {})
        self.cluster.create(NAMESPACES, {"metadata": {"name": name, "labels": labels, "annotations": annotations}})
        self._others.append((NAMESPACES, "", name))
        return name

    def label(self, namespace, **labels):
        self.cluster.patch(NAMESPACES, "", namespace, canonical({"metadata": {"labels": labels}}))

    def set_member(self, namespace, member):
        self.label(namespace, **{self.id: "yes" if member else None})

    def template(self, *manifests, name="main", resources=None, **fields):
        """Makes it, or replaces it whole."""
        resources = (resources or {}) | ({"manifests": list(manifests)} if manifests else {})
        return self.apply(resource("Template", f"{self.id}-{name}", resources=resources, **fields))

    def apply(self, body, namespace=""):
        kind, name = self.cluster.discovery.require(body["apiVersion"], body["kind"]), body["metadata"]["name"]
        self.cluster.patch(kind, namespace, name, canonical(body), how="apply")
        if not kind.namespaced:
            self._others.append((kind, "", name))
        return name

    def delete_template(self, name):
        self.cluster.delete(TEMPLATES, "", name)

    def instance(self, template, *, namespace="", name="main", **spec):
        spec = {"template": template, "sync": True} | ({} if namespace else {"selector": self.selector}) | spec
        spec = {field: value for field, value in spec.items() if value is not None}
        made = self.known(f"{self.id}-{name}", namespace)
        self.apply(resource(made.resource.kind, made.name, spec=spec), namespace)
        return made

    def until_heard(self, count):
        """Until the daemon knows so many of the test's namespaces, which an instance that only observes tells."""
        template = self.template(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "probe"}}, name="probe"
        )
        probe = self.instance(template, name="probe", drift={"mode": "observe"})
        probe.until_counts(matched=count)
        probe.delete()

    def known(self, name, namespace=""):
        self._instances.append(Instance(self.daemon, namespace, name))
        return self._instances[-1]

    def get(self, namespace, name, kind="ConfigMap"):
        return self.cluster.get(self.cluster.discovery.named(kind), namespace, name)

    def data(self, namespace, name, kind="ConfigMap"):
        return (self.get(namespace, name, kind) or {}).get("data")

    def until_data(self, namespace, name, data, kind="ConfigMap"):
        """None stands for no such object."""
        __tracebackhide__ = True

        def check():
            assert self.data(namespace, name, kind) == data
            return True

        eventually(check)

    def edit(self, namespace, name, kind="ConfigMap", **fields):
        self.by_hand.patch(self.cluster.discovery.named(kind), namespace, name, canonical(fields))

    def delete(self, namespace, name, kind="ConfigMap"):
        self.cluster.delete(self.cluster.discovery.named(kind), namespace, name)


@dataclass
class Instance(Environment):
    @property
    def resource(self):
        return INSTANCES if self.namespace else CLUSTER_INSTANCES

    @property
    def body(self):
        return self.daemon.cluster.get(self.resource, self.namespace, self.name)

    def patch(self, **spec):
        self.daemon.cluster.patch(self.resource, self.namespace, self.name, canonical({"spec": spec}))

    def delete(self):
        self.daemon.cluster.delete(self.resource, self.namespace, self.name)

    def metric(self, name):
        label = "/".join(filter(None, (self.namespace, self.name)))
        return self.daemon.metric(name, kind=self.resource.kind, environment=label)

    def until_counts(self, *, timeout=45, **counts):
        """Names that start with a capital are conditions."""
        __tracebackhide__ = True
        conditions = {name: counts.pop(name) for name in list(counts) if name[0].isupper()}
        return self.until(lambda status: counts.items() <= status["namespaces"].items(), timeout, **conditions)

    def until_message(self, text, **conditions):
        __tracebackhide__ = True
        return self.until(lambda status: text in status["conditions"][0]["message"], **{"Ready": False} | conditions)

    def settle(self):
        """Returns once a whole pass, and the drift check after it, have come after all that was done before."""
        self.patch(suspendReason=secrets.token_hex(4))
        return self.until()


@pytest.fixture(scope="module")
def platform_daemon(crds, control_plane, tmp_path_factory):
    """One daemon for a module. It watches the whole cluster, so it must not outlive the module."""
    with Platform.daemon(control_plane.kubeconfig, tmp_path_factory.mktemp("daemon")) as daemon:
        yield daemon


@pytest.fixture
def platform(platform_daemon):
    with Platform(platform_daemon) as made:
        yield made
