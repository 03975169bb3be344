import json
import shutil
from pathlib import Path

import pytest

from reconciler.engine import causes
from reconciler.render.helm import prepare
from tests.support.chart_servers import ChartRepository
from tests.support.charts import PASSWORD, helm, package, write_chart
from tests.support.manifests import config_map_template, definition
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
    checksum = 'include (print $.Template.BasePath "/secret.yaml") . | sha256sum'
    (chart / "templates/checksum.yaml").write_text(config_map_template("checksum", of=checksum))
    project.apply()
    project.lose_record()
    assert "no object had to change" in project.apply().out
    password, versions = project.live("secrets")["web"]["data"], project.versions()
    project.diff()
    project.apply()
    assert project.versions() == versions
    project.describe(component("web", helm={"values": {"greeting": "new"}}))
    assert password["password"] not in project.apply().text
    assert project.live("secrets")["web"]["data"] == password
    assert "web-pre-upgrade" in project.names()


def test_an_owner_that_may_not_list_secrets_installs_but_does_not_guess(project, chart, kubectl, kubeconfig_of):
    kubeconfig = kubeconfig_of("tenant", {"secrets,configmaps,deployments": "get,create,update,patch,delete"})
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


def test_generated_values_change_only_with_what_the_chart_renders_from(project, kubectl, group, monkeypatch):
    served = config_map_template("served", widgets=f'.Capabilities.APIVersions.Has (print "{group}" "/v1")')
    stamped = config_map_template("stamped", day='now | date "2006-01-02"', upgrade=".Release.IsUpgrade")
    files = {"templates/password.yaml": PASSWORD, "templates/served.yaml": served, "templates/main.yaml": stamped}
    chart = write_chart(project.root / "app", files)
    project.apply()
    first = project.live("secrets")["db"]["data"]

    write_chart(chart, files | {"README.md": "Words.", "values.yaml": "# A comment.\n"}, description="Other words.")
    monkeypatch.setattr(prepare, "tool_version", lambda _: "v9")
    assert "no object had to change" in project.apply().out
    kubectl("create", "-f-", stdin=json.dumps(definition(group)))
    kubectl.until_served(f"widgets.{group}")
    project.apply()
    assert project.live()["served"]["data"] == {"widgets": "true"}
    project.describe(component("app", images=[{"name": "web", "newImage": "web:2"}]))
    project.apply()
    assert project.live("secrets")["db"]["data"] == first

    project.describe(component("app", helm={"values": {"size": 2}}))
    assert f"makes these values anew: Secret {kubectl.namespace}/db (password)." in project.diff(code=1).out
    project.apply()
    assert project.live("secrets")["db"]["data"] != first

    project.lose_record()
    assert "no object had to change" in project.apply().out


def test_another_renderer_needs_approval_only_where_it_renders_the_same_input_differently(project, monkeypatch):
    write_chart(project.root / "app", {"templates/password.yaml": PASSWORD})
    project.apply()
    versions, first = project.versions(), project.live("secrets")["db"]["data"]
    monkeypatch.setattr(causes, "_own_code", lambda: "a later release")
    project.apply()
    assert project.versions() == versions

    monkeypatch.setattr("reconciler.render.prepare.set_hosts", relabel)
    assert "renders the same input differently" in project.apply(code=2).err
    assert project.versions() == versions
    project.apply("--yes")
    assert project.live()["app"]["metadata"]["labels"]["later"] == "yes"
    assert project.live("secrets")["db"]["data"] == first


def relabel(manifests, _hosts):
    for manifest in manifests:
        manifest.body["metadata"]["labels"] = {"later": "yes"}
    return ()


def test_the_revision_counts_up_also_in_subcharts_and_outlasts_the_record(project):
    chart = write_chart(
        project.root / "app", {"templates/main.yaml": config_map_template("run-{{ .Release.Revision }}", a="1")}
    )
    write_chart(
        chart / "charts/sub", {"templates/a/b.yaml": config_map_template("deep", at='tpl "{{ .Release.Revision }}" .')}
    )
    for size in (1, 2):
        project.describe(component("app", helm={"values": {"size": size}}))
        project.apply()
    project.lose_record()
    assert "no object had to change" in project.apply().out
    project.describe(component("app"))
    project.apply()
    assert project.names() == {"run-3", "deep", "sub"}
    assert project.live()["deep"]["data"] == {"at": "3"}


@pytest.mark.parametrize("storage", ["beside the HelmRelease", "elsewhere"])
def test_a_takeover_from_flux_keeps_passwords_and_asks_before_it_deletes_leftovers(
    project, kubectl, namespace, other_namespace, tmp_path, storage
):
    hook = PASSWORD.replace("{name: db}", "{name: made-once, annotations: {helm.sh/hook: pre-install}}")
    keep = "kept\n  annotations: {helm.sh/resource-policy: keep}"
    optional = "---\n".join(config_map_template(name, a="1") for name in ("debug", keep))
    debug = f"{{{{ if .Values.debug }}}}\n{optional}{{{{ end }}}}"
    files = {"templates/password.yaml": PASSWORD, "templates/hook.yaml": hook, "templates/debug.yaml": debug}
    chart = write_chart(
        project.root / "app", files | {"templates/main.yaml": config_map_template(at=".Release.Revision")}
    )
    helm("install", "app", chart, "--namespace", namespace, "--set=debug=true", home=tmp_path)
    kubectl("create", "namespace", other_namespace)
    home = other_namespace if storage == "beside the HelmRelease" else "default"
    labels = ("helm.toolkit.fluxcd.io/name=app", f"helm.toolkit.fluxcd.io/namespace={home}")
    kubectl("label", "configmap/app", "configmap/debug", "--field-manager=helm-controller", *labels)
    stored = kubectl.json("secret/sh.helm.release.v1.app.v1")
    stored["metadata"] = {"name": stored["metadata"]["name"], "labels": stored["metadata"]["labels"]}
    kubectl("create", "-n", other_namespace, "-f-", stdin=json.dumps(stored))
    kubectl("delete", "secret/sh.helm.release.v1.app.v1")
    before = [secret["data"] for secret in kubectl.json("secret/db", "secret/made-once")["items"]]

    project.describe(component("app"), adoptFrom=["flux"])
    refused = project.apply(code=2)
    assert "deletes 1 object of a Helm release" in refused.err and f"ConfigMap {namespace}/debug" in refused.out
    said = project.apply("--allow-mass-prune").out
    assert f"kubectl delete secret -n {other_namespace}" in said and f"{namespace}/kept is left over" in said
    assert [secret["data"] for secret in kubectl.json("secret/db", "secret/made-once")["items"]] == before
    assert project.live()["app"]["data"] == {"at": "2"}
    assert kubectl("get", "configmap/debug", "configmap/kept", "--ignore-not-found", "-oname") == "configmap/kept\n"


def test_a_version_that_is_published_again_needs_approval(project, tmp_path, monkeypatch):
    with ChartRepository(tmp_path / "repository") as charts:
        charts.publish("app", "1.0.0")
        project.write()
        project.describe({"name": "app", "helm": {"repo": charts.url, "chart": "app", "version": "1.0.0"}})
        project.apply()
        package(
            write_chart(tmp_path / "app", {"templates/main.yaml": config_map_template(version='"other"')}),
            charts.served,
        )
        monkeypatch.setenv("RECONCILER_CACHE_DIR", str(tmp_path / "another-cache"))
        assert f"chart app 1.0.0 in {charts.url} was published again" in project.apply(code=2).err
        assert project.live()["app"]["data"] == {"version": "1.0.0"}
        project.apply("--yes")
        assert project.live()["app"]["data"] == {"version": "other"}


def test_hooks_run_as_helm_reads_them(project):
    marks = {
        "with-test": 'helm.sh/hook: "post-install, test"',
        "capitals": "helm.sh/hook: Pre-Install",
        "weightless": 'helm.sh/hook: pre-install, helm.sh/hook-weight: ""',
        "only-a-test": "helm.sh/hook: Test",
    }
    files = {
        f"templates/{name}.yaml": config_map_template(f"{name}\n  annotations: {{{marks[name]}}}", a="1")
        for name in marks
    }
    write_chart(project.root / "app", files)
    project.apply()
    assert project.names() == {"app", "with-test", "capitals", "weightless"}


def test_a_takeover_removes_the_fields_that_the_chart_no_longer_renders(project, kubectl, namespace, tmp_path):
    chart = write_chart(project.root / "app", {"templates/main.yaml": config_map_template(a="1", dropped="2")})
    helm("install", "app", chart, "--namespace", namespace, home=tmp_path)
    kubectl("patch", "configmap/app", "--field-manager=operator", "-p", '{"data": {"added": "3"}}')
    (chart / "templates/main.yaml").write_text(config_map_template(a="1"))
    assert "dropped" in project.diff(code=1).out
    project.apply()
    assert project.live()["app"]["data"] == {"a": "1", "added": "3"}
    project.diff()


def test_a_selectors_key_with_no_value_is_stored_as_helm_stores_it(project, kubectl, namespace, tmp_path):
    spec = "spec: {ports: [{port: 80}], selector: {app: web, canary: }}"
    service = "apiVersion: v1\nkind: Service\nmetadata:\n  name: {{ .Release.Name }}\n" + spec
    chart = write_chart(project.root / "app", {"templates/service.yaml": service})
    helm("install", "real", chart, "--namespace", namespace, home=tmp_path)
    project.apply()
    project.diff()
    ours, helms = (kubectl.json(f"service/{name}")["spec"]["selector"] for name in ("app", "real"))
    assert ours == helms == {"app": "web", "canary": ""}
