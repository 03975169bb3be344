import json
from pathlib import Path

import pytest

from tests.support.manifests import config_map, config_maps, deployment, job, manifest, pod_spec
from tests.support.project import component
from tests.support.waiting import eventually

SHOP = Path(__file__).parents[2] / "fixtures/shop"
DATA = [{"name": "layer", "value": "data"}]


@pytest.fixture
def layers(project):
    """Deployed: api depends on db, and db on disk."""

    def describe(db=None, **spec):
        listed = component("disk", tags=DATA), component("db", dependsOn=["disk"], tags=DATA, **db or {})
        project.describe(*listed, component("api", dependsOn=["db"]), **spec)

    for name in ("disk", "db", "api"):
        project.write(config_map(name), to=name)
    describe()
    project.apply()
    return describe


def test_teardown_goes_in_reverse_order_and_can_be_undone(project, layers):
    layers(teardown=True)
    deleted = [resource["name"] for resource in project.apply("-ojson").json["resources"]]
    assert deleted == ["api", "db", "disk"]
    project.diff()
    layers()
    project.apply()
    assert project.names() == {"disk", "db", "api"}


def test_a_teardown_of_over_ten_objects_needs_approval(project):
    project.deploy(*config_maps(11))
    project.describe(component("app"), teardown=True, autoApprove=True)
    assert "it destroys 11 objects" in project.apply(code=2).err
    assert len(project.names()) == 11


def test_destroy_true_deletes_one_component(project, layers):
    layers({"destroy": True})
    project.apply()
    assert project.names() == {"disk", "api"}
    project.diff()


def test_protection_beats_everything_and_shields_dependencies(project, layers, cli):
    layers({"destroyProtection": True, "destroy": True})
    project.apply()
    project.describe(component("api"))
    assert "db is kept by destroyProtection" in project.apply().out
    project.describe(component("api"), teardown=True)
    project.apply()
    project.destroy()
    cli("destroy", "--env=shop", "--yes")
    assert project.names() == {"disk", "db"}
    layers({"destroyProtection": False})
    project.destroy()
    assert not project.names()
    assert not project.record_secrets()


def test_protection_holds_when_the_record_is_lost(project, layers):
    project.lose_record()
    layers({"destroyProtection": True})
    project.destroy()
    assert project.names() == {"disk", "db"}


@pytest.mark.parametrize(("skip_mode", "picked"), [(False, {"disk", "db"}), (True, {"api"})])
def test_a_selection_limits_an_apply_and_a_teardown(project, layers, skip_mode, picked):
    selection = {"tagName": "layer", "tagValues": ["data"], "skipMode": skip_mode}
    for name in ("disk", "db", "api"):
        project.write(config_map(name, key="new"), to=name)
    layers(selectiveReconcile=selection)
    project.apply()
    assert {name for name, body in project.live().items() if body["data"] == {"key": "new"}} == picked
    project.destroy()
    assert project.names() == {"disk", "db", "api"} - picked
    assert project.record_secrets()


def test_stop_is_no_drift_and_start_restores_each_count(project, kubectl):
    def switches():
        found = project.live("deployments,cronjobs")
        return {name: body["spec"].get("replicas", body["spec"].get("suspend")) for name, body in found.items()}

    template = {"spec": {"template": {"spec": pod_spec("job:1", restartPolicy="Never")}}}
    nightly = manifest("batch/v1", "CronJob", "nightly", spec={"schedule": "0 3 1 1 *", "jobTemplate": template})
    project.deploy(deployment("fixed", replicas=2), deployment("free"), nightly)
    kubectl("scale", "deployment/free", "--replicas=3")
    project.describe(component("app"), stopped=True)
    assert "3 stopped" in project.apply().out
    project.deploy(deployment("fixed", "app:2", replicas=4), deployment("free"), deployment("new"), nightly)
    assert switches() == {"fixed": 0, "free": 0, "new": 0, "nightly": True}
    project.diff()
    project.describe(component("app"))
    project.apply()
    assert switches() == {"fixed": 4, "free": 3, "new": 1, "nightly": False}
    project.diff()


def test_a_rollback_needs_no_files(project):
    project.deploy(config_map("a", key="first"), config_map("gone", key="value"))
    project.deploy(config_map("a", key="second"), config_map("new", key="value"))
    project.describe(component("app", path="nowhere"), requests={"rollback": {"to": 1}})
    project.apply()
    assert {name: body["data"]["key"] for name, body in project.live().items()} == {"a": "first", "gone": "value"}


def test_wait_ends_with_the_reason_or_with_health(project, kubelet, kubectl):
    kubelet.hold("web:1")
    project.deploy(deployment("web", "web:1"))
    eventually(lambda: "ImagePullBackOff" in kubectl("get", "pods"))
    result = project.apply("--wait", "--timeout=1s", "-ojson", code=2)
    assert "container app: ImagePullBackOff" in result.json["errors"][0]
    kubelet.release("web:1")
    project.apply("--wait")
    assert project.live("deployments")["web"]["status"]["availableReplicas"] == 1


def test_a_failed_job_ends_the_wait_before_the_timeout(project, kubelet):
    kubelet.fail("job:1")
    project.write(job("once"))
    assert "app has failed" in project.apply("--wait", code=2).err


@pytest.mark.usefixtures("kubelet")
def test_the_example_shop_deploys_and_its_data_survives_a_destroy(cli, kubectl, namespace):
    shop = (SHOP, "-f", SHOP / "environments", "--env=production", "--target-namespace", namespace)
    cli("apply", *shop, "--wait")
    cli("diff", *shop)
    api = json.dumps(kubectl.json("deployment/api")["spec"])
    assert kubectl.json("service/db")["spec"]["clusterIP"] in api
    assert "registry.example/api:1.4.2" in api
    assert kubectl.json("ingress/api")["spec"]["rules"][0]["host"] == "api.example.com"
    assert kubectl.json("deployment/web")["spec"]["replicas"] == 3
    cli("destroy", *shop, "--yes")
    left = kubectl("get", "deployments,statefulsets,cronjobs,services,networkpolicies", "-oname").split()
    assert left == ["statefulset.apps/db", "service/db", "networkpolicy.networking.k8s.io/db"]
