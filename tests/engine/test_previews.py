"""What a preview may take, what a fork's is given, and what goes with it."""

import json

import pytest

from reconciler.api.names import API_VERSION, PREVIEW_LABEL
from reconciler.kube.client import CONFIG_MAPS, NAMESPACES, SECRETS
from tests.support.age_keys import AgeKey
from tests.support.manifests import claim, config_map, config_map_template, config_maps, job, manifest, namespace_named
from tests.support.owners import SteppedOwner


@pytest.fixture
def app(crds, control_plane, namespace, tmp_path):
    with SteppedOwner(control_plane, namespace, tmp_path) as owner:
        yield owner


@pytest.fixture
def preview(app, repo, namespace):
    def create(fork=False, **spec):
        pull = {"provider": "gitea", "secretRef": {"name": "api"}, "repo": repo.url, "number": 1}
        pull |= {"commit": "a" * 40, "fork": fork}
        target = {"namespace": f"{namespace}-1", "createNamespace": True, "forceNamespace": True}
        fixed = {"source": {"repo": repo.url}, "autoApprove": True, "deletionPolicy": "destroy"}
        return app.create(preview=pull, target=target, **fixed, **spec).reconcile()

    return create


def pushed(app):
    app.state.fetch_now()
    return app.reconcile().body["status"]


def until_deleted(app):
    app.delete()
    for _ in range(5):
        app.sync()
    return app.body is None


def test_a_large_preview_goes_with_its_namespace_and_data_and_nothing_else(app, preview, repo, namespace):
    asks = config_map("asks", {"argocd.argoproj.io/sync-options": "Delete=confirm"})
    repo.commit({"all.json": [*config_maps(12), asks, claim("data"), namespace_named(namespace)]})
    preview()
    assert app.reason("Synced") == "Applied"
    assert f"Namespace {namespace} is left out" in " ".join(app.body["status"]["notes"])
    app.admin.create(CONFIG_MAPS, config_map("made-by-the-app", namespace=f"{namespace}-1"))
    assert until_deleted(app)
    assert "deletionTimestamp" in app.admin.get(NAMESPACES, "", f"{namespace}-1")["metadata"]
    assert "deletionTimestamp" not in app.admin.get(NAMESPACES, "", namespace)["metadata"]


def test_a_namespace_that_exists_is_neither_used_nor_deleted(app, preview, repo, namespace):
    repo.commit({"a.json": config_map()})
    app.admin.create(NAMESPACES, namespace_named(f"{namespace}-1"))
    preview()
    assert "a preview takes nothing over" in json.dumps(app.body["status"]["conditions"])
    assert app.admin.get(CONFIG_MAPS, f"{namespace}-1", "settings") is None
    assert until_deleted(app)
    assert "deletionTimestamp" not in app.admin.get(NAMESPACES, "", f"{namespace}-1")["metadata"]


def test_a_fork_gets_no_secret_by_any_route_and_each_commit_waits(app, preview, repo, namespace, tmp_path):
    key, own = AgeKey(), f"{namespace}-1"
    for name, data in {"variables": {"PASSWORD": "hunter2"}, "age": {"key": key.text}}.items():
        app.admin.create(SECRETS, {"metadata": {"name": name, "namespace": namespace}, "stringData": data})
    spy = config_map_template(
        "spy",
        values=".Values | toJson",
        one=f'lookup "v1" "Secret" "{namespace}" "variables" | toJson',
        all='lookup "v1" "Secret" "" "" | toJson',
    )
    lax = manifest("v1", "Namespace", own, labels={"pod-security.kubernetes.io/enforce": "privileged"})
    repo.commit(
        {
            "chart/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
            "chart/sealed.yaml": key.encrypt("sealed: hunter2\n"),
            "chart/templates/spy.yaml": spy,
            "chart/templates/hook.yaml": job("hook", {"helm.sh/hook": "pre-install,pre-delete"}),
            "chart/templates/lax.yaml": lax,
            "plain/a.json": config_map(colour="${PASSWORD}"),
            "module/main.tf": "",
        }
    )
    read = {"kind": "Secret", "name": "variables", "namespace": namespace, "path": "data.PASSWORD"}
    values = {
        "variable": "{{ env.vars.PASSWORD }}",
        "output": "{{ components.plain.exported.read }}",
        "script": "{{ components.script.exported.TOKEN }}",
    }
    preview(
        fork=True,
        variablesFrom=[{"secretRef": {"name": "variables"}}],
        decryption={"secretRef": {"name": "age"}},
        components=[
            {"name": "script", "type": "script", "deploy": ["true"], "exportVariables": ["TOKEN"]},
            {"name": "module", "type": "terraform", "path": "module", "autoApprove": True},
            {"name": "plain", "path": "plain", "substitute": True, "outputs": [{"name": "read", "fromObject": read}]},
            {"name": "chart", "path": "chart", "helm": {"valuesFiles": ["sealed.yaml"], "values": values}},
        ],
    )
    plan = app.body["status"]["pendingPlan"]
    assert (plan["reason"], app.admin.get(NAMESPACES, "", own)) == ("it comes from a fork", None)
    app.approve(plan["id"])
    app.reconcile()
    status = pushed(app)
    states = {component["name"]: component["state"] for component in status["components"]}
    assert states == {"script": "Skipped", "module": "Skipped", "plain": "Applied", "chart": "Applied"}
    assert f"The hook Job {own}/hook is not run for a fork." in status["notes"]
    seen = {name: json.loads(text) for name, text in app.admin.get(CONFIG_MAPS, own, "spy")["data"].items()}
    assert seen["values"].pop("sealed").startswith("encrypted")
    stand_ins = {"variable": "<PASSWORD>", "output": "<plain.read>", "script": "<script.TOKEN>"}
    assert seen == {"values": stand_ins, "one": {}, "all": {}}
    assert app.admin.get(CONFIG_MAPS, own, "settings")["data"] == {"colour": "<PASSWORD>"}
    labels = app.admin.get(NAMESPACES, "", own)["metadata"]["labels"]
    assert labels[PREVIEW_LABEL] == "fork" and not labels.keys() & lax["metadata"]["labels"].keys()
    assert not app.state.store.record.runs

    repo.commit({"plain/a.json": config_map(colour="red")})
    assert pushed(app)["pendingPlan"]["id"] != plan["id"]
    assert app.admin.get(CONFIG_MAPS, own, "settings")["data"] == {"colour": "<PASSWORD>"}

    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", own)
    repo.commit({"plain/b.json": [role, manifest(API_VERSION, "TemplateInstance", "secrets", spec={})]})
    said = json.dumps(pushed(app)["conditions"])
    assert "nothing outside its namespace" in said and "none of the daemon's own resources" in said
    assert until_deleted(app)
