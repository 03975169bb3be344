import json

import pytest

from tests.drift.bodies import CONTAINER, container_of, data_of, set_keys, workload
from tests.support.manifests import config_map


@pytest.mark.parametrize(
    "rule",
    [
        {"kind": "ConfigMap"},
        {"name": "sett*"},
        {"paths": ["data.colour", "data.extra", "data.gone"]},
        {"kind": "ConfigMap", "name": "settings", "paths": ["data"]},
    ],
    ids=str,
)
def test_ignored_edits_outlive_a_commit_to_another_field(app, kubectl, rule):
    app.configure(ignore=[rule])
    app.apply(config_map(colour="green", gone="soon", size="small"))
    set_keys(kubectl, colour="red", extra="added", gone="null")
    assert app.drifted() == {}

    app.declare(config_map(colour="green", gone="soon", size="large"))
    assert list(app.drifted()) == ["data.size"]
    app.apply()
    assert data_of(kubectl) == {"colour": "red", "extra": "added", "size": "large"}
    assert app.drifted() == {}


def test_a_rule_ignores_only_what_all_its_parts_match(app, kubectl):
    app.configure(ignore=[{"kind": "Secret"}, {"name": "other"}, {"paths": ["data.a", "data.b"], "managers": ["k9*"]}])
    app.apply(config_map(a="git", b="git", c="git"))
    set_keys(kubectl, "k9s", a="hand", c="hand")
    set_keys(kubectl, b="hand")
    assert list(app.drifted()) == ["data.b", "data.c"]
    app.apply()
    assert data_of(kubectl) == {"a": "hand", "b": "git", "c": "git"}
    assert app.drifted() == {}


def test_a_commit_to_an_ignored_field_is_applied(app, kubectl):
    app.configure(ignore=[{"paths": ["data.colour"]}])
    app.apply(config_map())
    set_keys(kubectl, colour="red")
    app.apply(config_map(colour="blue"))
    assert data_of(kubectl) == {"colour": "blue"}


def test_every_printed_path_works_in_a_rule(app, kubectl):
    pod = {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "spot", "value": "git"}]}
    first, second = workload(), workload(minReadySeconds=4)
    for body in (first, second):
        body["spec"]["template"]["spec"] |= pod
    app.apply(first)
    env = "/spec/template/spec/containers/0/env"
    edits = [
        {"op": "move", "from": f"{env}/1", "path": f"{env}/0"},
        {"op": "add", "path": f"{env}/-", "value": {"name": "C", "value": "hand"}},
        {"op": "add", "path": "/spec/template/spec/containers/0/image", "value": "app:debug"},
        {"op": "add", "path": "/spec/template/spec/nodeSelector/zone", "value": "a"},
        {"op": "add", "path": "/spec/template/spec/tolerations/0/value", "value": "hand"},
        {"op": "add", "path": "/metadata/annotations/example.com~1note", "value": "hand"},
    ]
    kubectl("patch", "deployment/web", "--type=json", "--patch", json.dumps(edits))
    template, paths = kubectl.json("deployment/web")["spec"]["template"], list(app.drifted())
    assert len(paths) == len(edits)

    app.configure(ignore=[{"paths": paths}])
    assert app.drifted() == {}
    app.apply(second)
    live = kubectl.json("deployment/web")
    assert (live["spec"]["template"], live["spec"]["minReadySeconds"]) == (template, 4)
    assert live["metadata"]["annotations"]["example.com/note"] == "hand"


def test_an_image_updater_can_be_ignored_by_name(app, kubectl):
    app.apply(workload())
    kubectl("set", "image", "deployment/web", "app=app:9", "--field-manager=updater")
    assert app.drifted()[f"{CONTAINER}.image"]["manager"] == "updater"
    app.configure(ignore=[{"managers": ["updater"]}])
    app.apply(workload(env=("A",)))
    assert (container_of(kubectl)["image"], len(container_of(kubectl)["env"])) == ("app:9", 1)
    assert app.drifted() == {}


def test_no_rule_keeps_an_adopted_object_from_being_labelled(app, kubectl):
    kubectl("create", "configmap", "settings", "--from-literal=colour=red")
    app.configure(ignore=[{"kind": "ConfigMap"}])
    app.apply(config_map())
    assert "reconciler.dev/environment-id" in kubectl.json("configmap/settings")["metadata"]["labels"]
    assert data_of(kubectl) == {"colour": "red"}


def test_the_ignore_annotation_keeps_edits_and_lets_commits_through(app, kubectl):
    annotations = {"reconciler.dev/drift": "ignore"}
    app.apply(config_map(colour="green", size="small", annotations=annotations))
    set_keys(kubectl, colour="red")
    assert app.drifted() == {}
    app.apply(config_map(colour="green", size="large", annotations=annotations))
    assert data_of(kubectl) == {"colour": "red", "size": "large"}


def test_the_ignore_annotation_counts_only_in_git(app, kubectl):
    app.apply(config_map())
    kubectl("annotate", "configmap/settings", "reconciler.dev/drift=ignore")
    set_keys(kubectl, colour="red")
    assert "data.colour" in app.drifted()


def test_the_policy_decides_whose_additions_count(app, kubectl):
    app.apply(config_map())
    for key, manager in {"a": "portal", "b": "operator", "c": "kube-controller-manager", "d": "k9s"}.items():
        set_keys(kubectl, manager, **{key: "added"})
    assert list(app.drifted()) == ["data.d"]
    assert list(app.drifted("--manual-manager", "port*")) == ["data.a", "data.d"]
    assert list(app.drifted("--strict")) == ["data.a", "data.b", "data.d"]
    assert list(app.drifted("--strict", "--trusted-manager", "operator")) == ["data.a", "data.d"]

    app.configure(manualManagers=["portal"], trustedManagers=["k9s"])
    assert list(app.drifted()) == ["data.a"]
    app.configure(strict=True, trustedManagers=["k9s"])
    app.apply()
    assert sorted(data_of(kubectl)) == ["c", "colour", "d"]


def test_a_trusted_manager_may_not_change_a_declared_value(app, kubectl):
    app.configure(trustedManagers=["operator"])
    app.apply(config_map())
    set_keys(kubectl, "operator", colour="red")
    assert list(app.drifted()) == ["data.colour"]


def test_a_snoozed_fix_is_reported_and_kept_until_the_snooze_ends(app, kubectl):
    app.apply(config_map())
    set_keys(kubectl, colour="red")
    kubectl("annotate", "configmap/settings", "reconciler.dev/snooze-until=2999-01-01T00:00:00Z")
    assert "snoozed until 20" in app.run("diff", code=1).out  # A day after it was set.
    assert "left alone while it is snoozed" in app.apply().out
    assert data_of(kubectl) == {"colour": "red"}

    kubectl("annotate", "--overwrite", "configmap/settings", "reconciler.dev/snooze-until=2001-01-01T00:00:00Z")
    assert list(app.drifted()) == ["data.colour"]
    app.apply()
    assert data_of(kubectl) == {"colour": "green"}


def test_even_strict_leaves_a_filled_placeholder(app, kubectl, namespace):
    target = {"caBundle": "", "service": {"name": "check", "namespace": namespace}}
    hook = {"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": target}
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    app.apply(kind | {"metadata": {"name": namespace}, "webhooks": [hook]})
    filled = "webhooks: [{name: a.example.com, clientConfig: {caBundle: Y2VydA==}}]"
    kubectl("patch", kind["kind"], namespace, "--field-manager=cainjector", "--patch", filled)
    assert app.drifted("--strict") == {}
    app.run("destroy", "--yes")
