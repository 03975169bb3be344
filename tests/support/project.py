"""A folder of manifests and an Environment for it, written from dicts and deployed through the real CLI."""

import json
import shutil
import sys

import pytest

from reconciler.api.names import FIELD_MANAGER
from reconciler.api.objects import Owner
from reconciler.kube.client import NAMESPACES
from reconciler.record.store import Store
from tests.support.daemon import cluster_of
from tests.support.manifests import manifest
from tests.support.pods import Kubelet

RECORD = "reconciler.dev/record"
PRUNE = "reconciler.dev/prune"


def component(name, **fields):
    return {"name": name, "path": name, **fields}


class Project:
    def __init__(self, root, cli, kubectl):
        self.root, self.file = root / "files", root / "environment.yaml"
        self.owner = Owner("Environment", cli.namespace, "shop")
        self._cli, self._kubectl = cli, kubectl
        self.describe(component("app"))

    def describe(self, *components, **spec):
        spec = {"components": components, "timeout": "2m", **spec}
        self.file.write_text(json.dumps(manifest("reconciler.dev/v1alpha1", "Environment", "shop", spec=spec)))

    def write(self, *objects, to="app"):
        """Replaces all that the folder held."""
        shutil.rmtree(self.root / to, ignore_errors=True)
        (self.root / to).mkdir(parents=True)
        for body in objects:
            (self.root / to / f"{body['kind'].lower()}-{body['metadata']['name']}.json").write_text(json.dumps(body))

    def arguments(self, command):
        return [command, self.root, "-f", self.file]

    def apply(self, *flags, code=0):
        return self._cli(*self.arguments("apply"), *flags, code=code)

    def command(self, name):
        """For a process of its own."""
        return [sys.executable, "-m", "reconciler", *self.arguments(name), "-n", self.owner.namespace]

    def deploy(self, *objects, code=0):
        self.write(*objects)
        return self.apply(code=code)

    def diff(self, *flags, code=0):
        return self._cli(*self.arguments("diff"), *flags, code=code)

    def destroy(self, *flags, code=0):
        return self._cli(*self.arguments("destroy"), "--yes", *flags, code=code)

    def live(self, kinds="configmaps", *flags):
        """By name, what carries the environment's label and is not being deleted."""
        found = self._kubectl.json(kinds, "-l", f"reconciler.dev/environment-id={self.owner.id}", *flags)["items"]
        return {body["metadata"]["name"]: body for body in found if "deletionTimestamp" not in body["metadata"]}

    def names(self, kinds="configmaps", *flags):
        return set(self.live(kinds, *flags))

    def record_secrets(self):
        found = self._kubectl.json("secrets", "-l", f"{RECORD}={self.owner.id}")["items"]
        return {body["metadata"]["name"]: body for body in found}

    def store(self):
        return Store(cluster_of(self._kubectl.kubeconfig, FIELD_MANAGER), self.owner)

    def lose_record(self):
        self._kubectl("delete", "secrets", "-l", f"{RECORD}={self.owner.id}")

    def versions(self):
        """Equal only if no ConfigMap, Secret or Service was written, the record included."""
        found = self._kubectl.json("configmaps,secrets,services")["items"]
        ours = (body["metadata"] for body in found if body["metadata"]["name"] != "kube-root-ca.crt")
        return {metadata["uid"]: metadata["resourceVersion"] for metadata in ours}


@pytest.fixture
def project(tmp_path, cli, kubectl):
    return Project(tmp_path, cli, kubectl)


@pytest.fixture
def kubelet(control_plane, namespace):
    with Kubelet(control_plane.kubeconfig, namespace) as running:
        yield running


@pytest.fixture
def other_namespace(_admin, namespace):
    """Only the name."""
    yield f"{namespace}-other"
    _admin.delete(NAMESPACES, "", f"{namespace}-other")


@pytest.fixture
def group(_admin, namespace):
    """An API group for `definition`."""
    yield f"{namespace}.example"
    _admin.delete(_admin.discovery.named("crd"), "", f"widgets.{namespace}.example")
