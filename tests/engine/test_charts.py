import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.charts import helm
from tests.support.project import component

WEB = Path(__file__).parents[2] / "fixtures/charts/web"


@pytest.fixture
def chart(project):
    project.describe(component("web"))
    return shutil.copytree(WEB, project.root / "web")


def test_a_real_helm_install_is_taken_over_as_an_upgrade(project, chart, kubectl, namespace, tmp_path):
    helm("install", "web", chart, "--namespace", namespace, home=tmp_path)
    kubectl("delete", "configmap/web-pre-install")
    password, before = kubectl.json("secret/web")["data"], kubectl.json("deployment/web")
    said = project.apply().out
    assert "Never run helm uninstall" in said
    assert project.live("secrets")["web"]["data"] == password
    after = project.live("deployments")["web"]
    assert (after["metadata"]["uid"], after["spec"]) == (before["metadata"]["uid"], before["spec"])
    assert project.names() == {"web-pre-upgrade"}
    assert "helm uninstall" not in project.diff().out


def test_a_release_that_helm_only_remembers_is_installed_anew(project, chart, kubectl, namespace, tmp_path):
    helm("install", "web", chart, "--namespace", namespace, home=tmp_path)
    kubectl("delete", "deployment/web", "secret/web")
    project.apply()
    assert project.names() == {"web-pre-install"}


def test_random_values_do_not_churn_and_a_looked_up_password_survives_an_upgrade(project, chart):
    (chart / "templates/random.yaml").write_text(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: random}\ndata: {key: {{ randAlpha 20 | quote }}}"
    )
    project.apply()
    password, versions = project.live("secrets")["web"]["data"], project.versions()
    project.diff()
    project.apply()
    assert project.versions() == versions
    project.describe(component("web", helm={"values": {"greeting": "new"}}))
    assert password["password"] not in project.apply().text
    assert project.live("secrets")["web"]["data"] == password
    assert "web-pre-upgrade" in project.names()


def test_an_owner_that_may_not_list_secrets_installs_but_does_not_guess(project, chart, kubectl, control_plane):
    kubectl("create", "serviceaccount", "tenant")
    kubectl("create", "role", "tenant", "--verb=get,create,update,patch,delete", "--resource=secrets,configmaps,deploy")
    kubectl("create", "rolebinding", "tenant", "--role=tenant", f"--serviceaccount={kubectl.namespace}:tenant")
    kubectl.until_allowed(f"system:serviceaccount:{kubectl.namespace}:tenant", "get", "secrets")
    config = yaml.safe_load(control_plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": kubectl("create", "token", "tenant").strip()}
    (kubeconfig := project.file.with_name("kubeconfig")).write_text(yaml.safe_dump(config))
    kubectl("create", "secret", "generic", "web", "--from-literal=password=by-helm")
    assert "cannot tell whether helm has installed web" in project.apply("--kubeconfig", kubeconfig, code=2).err
    kubectl("delete", "secret/web")
    project.apply("--kubeconfig", kubeconfig)
    assert project.names("deployments") == {"web"}


def test_renaming_a_chart_deletes_nothing_unasked(project, chart):
    project.apply()
    before = project.live("secrets")["web"]
    project.describe(component("site", path="web"), autoApprove=True)
    assert "helm.releaseName: web" in project.apply(code=2).err
    project.describe(component("site", path="web", helm={"releaseName": "web"}))
    project.apply()
    after = project.live("secrets")["web"]
    assert (after["metadata"]["uid"], after["data"]) == (before["metadata"]["uid"], before["data"])
    assert project.names() == {"web-pre-install"}
