"""The Cluster controller in this process, on a clock that the test sets. The other cluster is this one."""

import threading
from types import SimpleNamespace

import pytest

from reconciler.controllers.clusters import ClusterController
from reconciler.controllers.settings import Settings
from reconciler.engine.targets import TargetResolver
from reconciler.kube.client import CLUSTERS, SECRETS
from reconciler.kube.remote import RemoteClusters
from reconciler.runtime.controller import DONE, Result
from reconciler.runtime.manager import Manager
from tests.support.daemon import cluster_of
from tests.support.fake_clock import FakeClock
from tests.support.kubeconfigs import flattened
from tests.support.operations import resource
from tests.support.waiting import eventually


@pytest.fixture
def edge(crds, control_plane, namespace, tmp_path):
    def status():
        return api.get(CLUSTERS, "", namespace)["status"]

    def give_credentials():
        metadata = {"name": "edge", "namespace": namespace}
        api.create(SECRETS, {"metadata": metadata, "stringData": {"config": flattened(control_plane)}})

    api, changed = cluster_of(control_plane.kubeconfig), []
    manager, resolver = Manager(api, clock=FakeClock()), TargetResolver(api, RemoteClusters(api.transport), namespace)
    controller = ClusterController(manager, resolver, Settings("", namespace, tmp_path), changed.append)
    api.create(CLUSTERS, resource("Cluster", namespace, {"kubeconfRef": {"namespace": namespace, "name": "edge"}}))
    yield SimpleNamespace(
        manager=manager,
        controller=controller,
        status=status,
        give_credentials=give_credentials,
        changes=lambda: changed.count(namespace),
    )
    manager.stop()
    api.delete(CLUSTERS, "", namespace)


def test_the_next_probe_finds_new_credentials_and_wakes_the_clusters_environments(edge):
    edge.manager.start()
    [condition] = eventually(edge.status)["conditions"]
    assert (condition["status"], condition["reason"]) == ("Unknown", "MissingReference")
    eventually(lambda: edge.changes() == 1)
    edge.give_credentials()
    assert eventually(lambda: edge.manager.clock.advance(15) or edge.status()["version"]).startswith("v1.")
    assert (edge.status()["conditions"][0]["status"], edge.changes()) == ("True", 2)


def test_a_probe_that_finds_nothing_new_writes_nothing_and_wakes_nobody(edge, namespace):
    clusters = edge.manager.informer(CLUSTERS)
    edge.give_credentials()
    clusters.start()
    eventually(edge.changes)
    assert edge.controller.reconcile(namespace) == Result(after=15)
    written = eventually(lambda: clusters.get("", namespace)["status"] and clusters.get("", namespace))
    assert edge.controller.reconcile(namespace) == Result(after=15)
    latest = edge.manager.cluster.get(CLUSTERS, "", namespace)
    assert (latest["metadata"]["resourceVersion"], edge.changes()) == (written["metadata"]["resourceVersion"], 1)
    assert edge.controller.reconcile("absent") == DONE


def test_a_probe_that_hangs_does_not_get_the_daemon_restarted(edge, monkeypatch):
    probing, answered = threading.Event(), threading.Event()
    monkeypatch.setattr(ClusterController, "_probe", lambda *_: (probing.set(), answered.wait(30)) and (None, None))
    edge.manager.start()
    assert probing.wait(30)
    problem = edge.manager.liveness_problem(stuck_after=-1)
    answered.set()
    assert problem is None
