import json

import pytest

from tests.drift.bodies import data_of
from tests.support.manifests import config_map

FLUX = "kustomize.toolkit.fluxcd.io"
TRACKING = {"argocd.argoproj.io/tracking-id": "shop:/ConfigMap:shop/settings"}
INSTANCE = {"app.kubernetes.io/instance": "shop"}


def deploy(kubectl, manager, **metadata):
    body = json.dumps(config_map(**metadata))
    kubectl("apply", "--server-side", f"--field-manager={manager}", "-f", "-", stdin=body)
    return kubectl.json("configmap/settings")["metadata"]["uid"]


@pytest.mark.parametrize(
    ("manager", "marks", "title", "name"),
    [
        ("argocd-controller", {"annotations": TRACKING}, "Argo CD (shop)", "argocd"),
        ("argocd-controller", {"labels": INSTANCE}, "Argo CD (shop)", "argocd"),
        ("argocd-controller", {"annotations": TRACKING, "labels": INSTANCE}, "Argo CD (shop)", "argocd"),
        ("kustomize-controller", {"labels": {f"{FLUX}/name": "shop", f"{FLUX}/namespace": "a"}}, "Flux (shop)", "flux"),
    ],
)
def test_another_tools_object_is_audited_but_taken_only_on_request(app, kubectl, manager, marks, title, name):
    uid = deploy(kubectl, manager, **marks)
    app.declare(config_map())
    assert f"belongs to {title}" in app.run("diff").out
    refusal = app.run("apply", code=2).err
    assert title in refusal and "without deleting it" in refusal and f"--adopt-from {name}" in refusal

    app.run("apply", "--adopt-from", name)
    metadata = kubectl.json("configmap/settings")["metadata"]
    assert metadata["uid"] == uid
    assert "shop" not in json.dumps([metadata["labels"], metadata["annotations"]])
    app.apply(config_map(colour="blue"))


def test_argo_cd_is_noticed_when_the_chart_sets_its_label_too(app, kubectl):
    deploy(kubectl, "argocd-controller", labels=INSTANCE)
    app.declare(config_map(colour="green", labels=INSTANCE))
    assert "Argo CD (shop)" in app.run("apply", code=2).err
    app.run("apply", "--adopt-from", "argocd")
    app.apply(config_map(colour="blue", labels=INSTANCE))


@pytest.mark.parametrize(
    "marks", [{"labels": INSTANCE}, {"annotations": {"argocd.argoproj.io/tracking-id": "shop:/Secret:shop/source"}}]
)
def test_a_mark_that_only_looks_like_argo_cds_is_no_claim(app, kubectl, marks):
    deploy(kubectl, "helm", **marks)
    assert "Adopted in place" in app.apply(config_map()).out


def test_an_exported_manifest_may_carry_fluxs_labels(app, kubectl):
    for colour in ("green", "blue"):
        app.apply(config_map(colour=colour, labels={f"{FLUX}/name": "shop"}))
    assert data_of(kubectl) == {"colour": "blue"}


def test_an_object_moves_between_environments_only_on_request(app, other_app, kubectl, namespace):
    app.apply(config_map(), config_map("own"))
    other_app.declare(config_map(colour="blue"))
    assert f"Environment {namespace}/app" in other_app.run("apply", code=2).err
    assert data_of(kubectl) == {"colour": "green"}

    other_app.run("apply", "--adopt-from", f"{namespace}/app")
    assert f"Environment {namespace}/other" in app.run("apply", code=2).err
    app.apply(config_map("own"))
    assert data_of(kubectl) == {"colour": "blue"}
