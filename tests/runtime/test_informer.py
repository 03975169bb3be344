import pytest

from reconciler.api.objects import ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.client import CLUSTERS, CONFIG_MAPS
from reconciler.runtime.informer import Informer
from reconciler.runtime.manager import Manager
from tests.support.daemon import cluster_of
from tests.support.manifests import config_map
from tests.support.waiting import eventually

KEY = ObjectKey("", "ConfigMap", "shop", "settings")


def version(number, uid="first"):
    metadata = {"namespace": "shop", "name": "settings", "uid": uid, "resourceVersion": str(number)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def test_the_cache_follows_the_cluster_whatever_a_handler_raises(control_plane, namespace):
    cluster, heard = cluster_of(control_plane.kubeconfig), []
    manager = Manager(cluster, [namespace])
    informer = manager.informer(CONFIG_MAPS)
    assert manager.informer(CONFIG_MAPS) is informer
    assert manager.informer(CLUSTERS).problem is None
    informer.on_change(lambda *_: 1 / 0)
    informer.on_change(lambda key, before, after: heard.append((key.name, bool(before), bool(after))))
    assert informer.problem == "configmaps are not listed yet"
    cluster.create(CONFIG_MAPS, config_map("settings", namespace=namespace))
    manager.start()
    eventually(lambda: manager.readiness_problem() is None)
    assert "managedFields" not in informer.get(namespace, "settings")["metadata"]
    cluster.delete(CONFIG_MAPS, namespace, "settings")
    eventually(lambda: ("settings", True, False) in heard)
    assert ("settings", False, True) in heard and informer.get(namespace, "settings") is None
    manager.stop()


@pytest.mark.parametrize(("listed", "stays"), [("shop", False), ("other", True)])
def test_a_list_removes_what_it_lacks_in_its_own_namespace(listed, stays):
    informer = Informer(None, CONFIG_MAPS, ["shop", "other"])
    informer.changed(KEY, version(1))
    informer.listed(listed, set())
    assert (bool(informer.all()), bool(informer.problem)) == (stays, True)


@pytest.mark.parametrize(
    ("event", "after_an_outage", "cached"),
    [
        (version(2), False, version(3)),
        (version(4), False, version(4)),
        (version(2, "second"), False, version(2, "second")),
        (version(2), True, version(2)),
    ],
)
def test_an_event_from_before_our_own_write_is_passed_over(event, after_an_outage, cached):
    informer = Informer(None, CONFIG_MAPS)
    informer.changed(KEY, version(1))
    informer.wrote(version(3))
    if after_an_outage:
        informer.broke("", ClusterError("down"))
    informer.changed(KEY, event)
    assert informer.all() == [cached]
