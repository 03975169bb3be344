"""A commit that is valid as a whole applies, though a part of it is refused until another part is in place."""

import json

from tests.support.manifests import claim, config_map, deployment, manifest, service
from tests.support.mutating_webhook import mutating_webhook
from tests.support.waiting import eventually


def quota(**hard):
    return manifest("v1", "ResourceQuota", "room", spec={"hard": hard})


def test_a_quota_is_raised_or_removed_in_the_commit_that_needs_it(project, kubectl):
    project.deploy(quota(services="1"), service("a"))
    eventually(lambda: kubectl.json("quota/room").get("status", {}).get("used") == {"services": "1"})
    assert "exceeded quota" in project.deploy(quota(services="1"), service("a"), service("b"), code=2).err
    project.deploy(quota(services="2"), service("a"), service("b"))
    project.deploy(service("a"), service("b"), service("c"))
    assert project.names("services") == {"a", "b", "c"}


def test_a_node_port_moves_to_another_service(project):
    project.deploy(service("old", node_port=30211), service("other"))
    invalid = service("new", node_port=30211)
    invalid["spec"]["sessionAffinity"] = "Sticky"
    project.deploy(invalid, service("other"), code=2)
    assert project.names("services") == {"old", "other"}
    assert "1 deleted" in project.deploy(service("new", node_port=30211), service("other")).out
    project.deploy(service("new", node_port=30212), service("other", node_port=30211))
    ports = {name: service["spec"]["ports"][0]["nodePort"] for name, service in project.live("services").items()}
    assert ports == {"new": 30212, "other": 30211}


def test_a_claim_that_has_grown_blocks_no_commit(project, kubectl, namespace):
    kind = manifest("storage.k8s.io/v1", "StorageClass", namespace, provisioner="a.example", allowVolumeExpansion=True)
    kubectl("create", "-f-", stdin=json.dumps(kind))
    data = claim("data")
    data["spec"]["storageClassName"] = namespace
    project.deploy(data, config_map("a", key="1"))
    kubectl(
        "patch",
        "pvc/data",
        "--subresource=status",
        "-p",
        '{"status": {"phase": "Bound", "capacity": {"storage": "2Gi"}}}',
    )
    kubectl("patch", "pvc/data", "-p", '{"spec": {"resources": {"requests": {"storage": "2Gi"}}}}')
    assert "a claim cannot shrink" in project.deploy(data, config_map("a", key="2"), code=2).err
    assert project.live()["a"]["data"] == {"key": "2"}
    data["metadata"]["labels"] = {"version": "2"}
    project.deploy(data, config_map("a", key="2"))
    assert project.live("pvc")["data"]["metadata"]["labels"]["version"] == "2"
    kubectl("delete", "storageclass", namespace)


def test_a_claim_that_is_larger_than_git_says_is_adopted(project, kubectl):
    restored = claim("data")
    restored["spec"]["resources"]["requests"]["storage"] = "2Gi"
    kubectl("create", "-f-", stdin=json.dumps(restored))
    project.deploy(claim("data"), config_map("a"))
    assert project.live("pvc")["data"]["spec"]["resources"]["requests"]["storage"] == "2Gi"
    assert project.names() == {"a"}


def test_an_object_may_be_declared_twice_if_the_copies_agree(project):
    project.write(config_map("a"))
    (project.root / "app" / "copy.json").write_text(json.dumps(config_map("a")))
    project.apply()
    assert project.names() == {"a"}
    (project.root / "app" / "copy.json").write_text(json.dumps(config_map("a", key="other")))
    assert "also declared in" in project.apply(code=2).err


def test_a_webhook_that_refuses_dry_runs_blocks_no_commit(project, kubectl, namespace, tmp_path):
    def deny(request):
        return request["dryRun"] and request["name"] == "no-dry-runs" and "denied in dry-run"

    with mutating_webhook(kubectl, namespace, tmp_path, deny):
        project.deploy(deployment("no-dry-runs", replicas=0))
        project.deploy(deployment("no-dry-runs", "app:2", replicas=0))
        project.diff()
    assert project.live("deployments")["no-dry-runs"]["spec"]["template"]["spec"]["containers"][0]["image"] == "app:2"


def test_what_a_webhook_misses_may_come_in_an_earlier_wave(project, kubectl, namespace, tmp_path):
    def deny(request):
        return request["name"] == "child" and "parent" not in project.names() and "its parent does not exist"

    child = deployment("child", annotations={"reconciler.dev/wave": "1"}, replicas=0)
    with mutating_webhook(kubectl, namespace, tmp_path, deny):
        assert "its parent does not exist" in project.deploy(child, code=2).err
        project.deploy(config_map("parent"), child)
    assert project.names("deployments") == {"child"}
