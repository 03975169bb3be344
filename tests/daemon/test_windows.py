"""Freezes, overrides and a suspension with an end, through the CLI and a real daemon."""

import re

import pytest

from reconciler.api.names import API_VERSION
from reconciler.demo import tools
from reconciler.kube.client import FREEZES
from tests.support.daemon import cluster_of
from tests.support.manifests import config_map, manifest
from tests.support.project import component
from tests.support.waiting import eventually


@pytest.fixture
def freeze(crds, control_plane, namespace):
    """Makes a Freeze of one namespace, and gives what lifts it."""
    cluster = cluster_of(control_plane.kubeconfig)

    def lift():
        cluster.delete(FREEZES, "", namespace)

    def make(selected=None):
        selector = {"matchLabels": selected or {"kubernetes.io/metadata.name": namespace}}
        cluster.create(FREEZES, manifest(API_VERSION, "Freeze", namespace, spec={"namespaceSelector": selector}))
        return lift

    yield make
    lift()


def test_an_override_is_a_right_of_its_own_passes_one_plan_and_is_logged(
    start_daemon, freeze, repo, cli, kubectl, kubeconfig_of, colour, target, slack, namespace
):
    approver = kubeconfig_of("approver", {"environments.reconciler.dev": "get", "approvals.reconciler.dev": "create"})
    with start_daemon(admission=True) as daemon:
        repo.commit({"other/other.yaml": config_map("other")})
        daemon.deploy(repo, "other", source={"repo": repo.url, "path": "other"}).until(Synced=True)
        daemon.until_admitting("windowoverrides")
        lift, revision = freeze(), repo.commit({"app/settings.yaml": config_map(colour="blue")})
        app = daemon.create(
            "app",
            {"source": {"repo": repo.url, "path": "app"}, "notify": [target("slack", "slack", {"url": slack.url})]},
        )
        app.until(lambda status: status.get("pendingPlan"))
        assert f"the Freeze {namespace} is in force" in app.message("Synced")

        refused = cli("approve", "app", "--override-window", "outage", "--kubeconfig", approver, code=2)
        assert "reconciler-override" in refused.err and not kubectl.json("approvals")["items"]
        assert "It will wait" in cli("approve", "app", "--kubeconfig", approver).out
        app.until(lambda status: not status["pendingPlan"]["window"]["needsApproval"])
        assert "needs no approval" in cli("approve", "--all", "--yes").text
        cli("approve", "--all", "--yes", "--override-window", "outage")
        app.until_applied(revision)

        revision = repo.commit({"app/settings.yaml": config_map(colour="red")})
        app.patch(autoApprove=True)
        app.until(lambda status: status.get("pendingPlan", {}).get("revision") == revision)
        assert colour() == "blue" and not kubectl.json("windowoverrides")["items"]
        eventually(
            lambda: any(
                "closed window" in message["text"] and "Freeze" in message["text"] for message in slack.messages
            )
        )
        lift()
        app.until_applied(revision)

        cli("suspend", "app", "--for", "2s")
        eventually(lambda: any("Resumed" in message["text"] for message in slack.messages))
        eventually(lambda: re.search(r"resume +\(the daemon\)", cli("changes", "app").out))
        (override,) = (entry for entry in cli("changes", "app", "-o", "json").json["changes"] if entry.get("reason"))
        assert (override["action"], override["reason"], bool(override["user"])) == ("approve", "outage", True)


def test_a_freeze_holds_a_template_instance_until_a_label_frees_its_namespace(platform, freeze, namespace):
    frozen = platform.namespace("a", labels={"frozen": namespace})
    freeze({"frozen": namespace})
    eventually(lambda: platform.cluster.get(FREEZES, "", namespace).get("status", {}).get("state") == "Closed")
    instance = platform.instance(platform.template(config_map(colour="blue")), sync=True)
    instance.until(lambda status: status.get("pendingPlan", {}).get("window"))
    assert platform.get(frozen, "settings") is None
    platform.label(frozen, frozen=None)
    platform.until_data(frozen, "settings", {"colour": "blue"})


def test_a_freeze_binds_apply_and_destroy_but_lets_them_undo_drift(project, freeze, cli, colour):
    project.deploy(config_map(colour="blue"))
    freeze()
    colour("by hand")
    project.apply()
    assert "is in force" in project.deploy(config_map(colour="red"), code=2).err
    assert "is in force" in project.destroy(code=2).err
    assert colour() == "blue"
    project.apply("--override-window", "outage")
    assert colour() == "red" and "outage" in cli("changes").out


def test_a_terraform_module_is_held_before_its_plan(project):
    tools.put_on_path("runs")
    project.write(to="infra")
    (project.root / "infra" / "main.tf").write_text('resource "terraform_data" "db" {}')
    project.describe(component("infra", type="terraform"), windows=[{"kind": "deny", "from": "2020-01-01T00:00:00Z"}])
    assert "a deny window is in force" in project.apply(code=2).err
    assert not project.record_secrets()
