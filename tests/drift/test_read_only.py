"""`diff` by an account that can get, list and watch, and so can make no dry run."""

import subprocess
from pathlib import Path

import pytest
import yaml

from tests.drift.bodies import CONTAINER, set_keys
from tests.support.manifests import config_map_yaml

OBJECTS = Path(__file__).parent / "objects.yaml"
BODIES = list(yaml.safe_load_all(OBJECTS.read_text()))


@pytest.fixture
def viewer(kubeconfig_of):
    """Gives the flags that act as such an account."""

    def flags(*, secrets):
        kinds = "configmaps,services,*.apps,*.batch,*.autoscaling,*.rbac.authorization.k8s.io"
        return "--kubeconfig", kubeconfig_of("viewer", {"*" if secrets else kinds: "get,list,watch"})

    return flags


@pytest.fixture
def deploy(app, kubectl, namespace, tmp_path):
    def with_tool(tool):
        app.declare(*BODIES)
        if tool == "reconciler":
            app.apply()
        elif tool == "helm":
            (tmp_path / "chart" / "templates").mkdir(parents=True)
            (tmp_path / "chart" / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
            (tmp_path / "chart" / "templates" / "all.yaml").write_text(OBJECTS.read_text())
            subprocess.run(["helm", "install", "shop", tmp_path / "chart", "-n", namespace], check=True)
        else:
            kubectl(*tool.split()[1:], "-f", OBJECTS)

    return with_tool


@pytest.mark.parametrize(
    "tool", ["reconciler", "helm", "kubectl apply", "kubectl apply --server-side", "kubectl create"]
)
def test_an_audit_raises_no_false_alarm_and_sees_hand_edits(app, deploy, viewer, kubectl, tool):
    deploy(tool)
    flags = viewer(secrets=True)
    assert app.drifted() == app.drifted(*flags) == {}

    kubectl("set", "env", "deployment/web", "--containers=app", "REGION=south", "DEBUG=1")
    kubectl("set", "resources", "statefulset/db", "--limits=cpu=2")
    kubectl("patch", "service/web", "--patch", "spec: {selector: {track: canary}}")
    set_keys(kubectl, colour="null")
    assert sorted(app.drifted(*flags)) == [
        "data.colour",
        "spec.selector.track",
        f"{CONTAINER}.env[DEBUG]",
        f"{CONTAINER}.env[REGION].value",
        "spec.template.spec.containers[db].resources.limits.cpu",
    ]


def test_a_verdict_that_only_a_dry_run_could_confirm_is_marked(app, deploy, viewer, kubectl):
    deploy("reconciler")
    kubectl("patch", "deployment/web", "--patch", "spec: {revisionHistoryLimit: 1}")
    set_keys(kubectl, colour="red")
    resources = app.run("diff", "-o", "json", *viewer(secrets=True), code=1).json["resources"]
    assert {resource["name"]: resource.get("unconfirmed") for resource in resources} == {"settings": None, "web": True}


def test_what_cannot_be_read_is_unknown_and_the_rest_is_still_compared(app, deploy, viewer, kubectl):
    deploy("reconciler")
    flags = viewer(secrets=False)
    report = app.run("diff", "-o", "json", *flags, code=2).json
    assert (report["inSync"], report["resources"]) == (None, [])
    assert "/login" in " ".join(report["notes"])

    app.configure(ignore=[{"kind": "Secret"}])
    assert app.drifted(*flags) == {}
    app.configure()
    set_keys(kubectl, colour="red")
    assert list(app.drifted(*flags)) == ["data.colour"]


def test_a_helm_release_is_audited_by_its_name_without_the_right_to_read_secrets(cli, viewer, namespace, tmp_path):
    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (chart / "templates" / "map.yaml").write_text(config_map_yaml("{{ .Release.Name }}"))
    subprocess.run(["helm", "install", "shop", chart, "-n", namespace], check=True)
    assert "is in sync" in cli("diff", chart, "--env", "audit", "--release-name", "shop", *viewer(secrets=False)).out
