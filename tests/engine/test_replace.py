"""An object is deleted for a replacement only once the server has accepted its successor."""

import json

import pytest

from reconciler.engine.context import Context
from reconciler.errors import HaltedError
from reconciler.kube.transport import ApiError
from reconciler.sync import apply
from tests.support.manifests import claim, config_map, definition, deployment, manifest, service
from tests.support.project import component
from tests.support.waiting import eventually

REPLACE = {"reconciler.dev/replace": "true"}


def uid(kubectl, name):
    return kubectl.json(name)["metadata"]["uid"]


def test_nothing_is_deleted_for_a_successor_that_is_invalid(project, kubectl):
    web = deployment("web", annotations=REPLACE)
    project.deploy(web)
    before = uid(kubectl, "deployment/web")
    web["spec"]["selector"] = {"matchLabels": {"app": "shop"}}
    assert "could not be created again: spec.template.metadata.labels" in project.deploy(web, code=2).err
    assert uid(kubectl, "deployment/web") == before
    web["spec"]["template"]["metadata"]["labels"] = {"app": "shop"}
    project.deploy(web)
    assert uid(kubectl, "deployment/web") != before


def test_a_claim_is_replaced_only_if_the_quota_has_room_once_it_is_gone(project, kubectl, monkeypatch):
    def sized(size):
        data = claim("data", REPLACE)
        data["spec"] |= {"storageClassName": f"class-{size.lower()}", "resources": {"requests": {"storage": size}}}
        return data

    kubectl("create", "quota", "disk", "--hard=requests.storage=3Gi,persistentvolumeclaims=1")
    eventually(lambda: kubectl.json("quota/disk").get("status", {}).get("used"))
    project.deploy(sized("2Gi"))
    before = uid(kubectl, "pvc/data")
    assert "exceeded quota" in project.deploy(sized("4Gi"), code=2).err
    assert uid(kubectl, "pvc/data") == before

    send, refusals = apply.send, [ApiError(403, {"message": "exceeded quota: disk"})]

    def before_the_quota_has_followed(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return send(*arguments, **options)

    monkeypatch.setattr(apply, "send", before_the_quota_has_followed)
    project.deploy(sized("3Gi"))
    assert uid(kubectl, "pvc/data") != before


def test_an_object_that_is_slow_to_go_gets_its_successor_and_holds_up_no_other(project, kubectl, monkeypatch):
    def fixed(value):
        return config_map("fixed", REPLACE, key=value) | {"immutable": True}

    monkeypatch.setattr(apply, "_GONE_WITHIN", 0)
    project.describe(component("app"), timeout="1s")
    project.deploy(fixed("1"))
    kubectl("patch", "configmap/fixed", "-p", '{"metadata": {"finalizers": ["example.com/slow"]}}')
    waited = project.deploy(fixed("2"), deployment("web", replicas=0), code=2).err
    assert "waits for the old ConfigMap" in waited and "is still being deleted after 1 s" in waited
    assert project.names("deployments") == {"web"}
    project.apply(code=2)
    kubectl("patch", "configmap/fixed", "-p", '{"metadata": {"finalizers": null}}')
    project.apply()
    assert project.live()["fixed"]["data"] == {"key": "2"}

    def suspended_once_it_is_gone(context, ledger):
        if not project.names():
            raise HaltedError("suspended")

    monkeypatch.setattr(Context, "before_write", suspended_once_it_is_gone)
    project.deploy(fixed("3"), deployment("web", replicas=0))
    assert project.live()["fixed"]["data"] == {"key": "3"}


def test_a_heal_never_replaces_a_claim(project, kubectl):
    project.deploy(claim("data", REPLACE))
    other = project.live("pvc")["data"]
    other["spec"]["accessModes"] = ["ReadWriteMany"]
    kubectl("replace", "--force", "-f-", stdin=json.dumps(other))
    before = uid(kubectl, "pvc/data")
    project.apply(code=2)
    assert uid(kubectl, "pvc/data") == before


def test_a_service_is_tried_without_the_port_that_it_holds_itself(project, kubectl):
    door = service("door", node_port=30123) | {"metadata": {"name": "door", "annotations": REPLACE}}
    project.deploy(door)
    address = kubectl.json("service/door")["spec"]["clusterIP"]
    door["spec"]["clusterIP"] = f"{address.rpartition('.')[0]}.{11 + address.endswith('.11')}"
    project.deploy(door)
    assert kubectl.json("service/door")["spec"]["clusterIP"] == door["spec"]["clusterIP"]


def test_a_rule_of_a_crd_makes_a_field_immutable_whatever_it_says(project, group):
    crd = definition(group)
    size = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["size"]
    size["x-kubernetes-validations"] = [{"rule": "self == oldSelf", "message": "pick once"}]
    forced = {"kustomize.toolkit.fluxcd.io/force": "enabled"}
    project.deploy(crd, manifest(f"{group}/v1", "Widget", "one", size=1))
    assert "pick once" in project.deploy(crd, manifest(f"{group}/v1", "Widget", "one", size=2), code=2).err
    project.deploy(crd, manifest(f"{group}/v1", "Widget", "one", forced, size=2))
    assert project.live(f"widgets.{group}")["one"]["size"] == 2


@pytest.fixture
def policy(kubectl, namespace):
    version, name = "admissionregistration.k8s.io/v1", f"rule-{namespace}"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    spec = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "object.metadata.name != 'frozen' && object.data == oldObject.data"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    for kind, fields in (("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding)):
        kubectl("create", "-f-", stdin=json.dumps(manifest(version, kind, name, spec=fields)))
    yield
    kubectl("delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", name)


def test_admission_can_make_a_field_immutable_but_a_freeze_is_not_got_round(project, kubectl, policy):
    project.deploy(config_map("fixed", REPLACE, key="1"), config_map("frozen", REPLACE, key="1"))
    eventually(lambda: not kubectl("label", "configmap/frozen", "a=b", "--dry-run=server", check=False))
    project.deploy(config_map("fixed", REPLACE, key="2"), config_map("frozen", REPLACE, key="1"))
    refused = project.deploy(config_map("fixed", REPLACE, key="2"), config_map("frozen", REPLACE, key="2"), code=2)
    assert "denied request" in refused.err
    assert {name: body["data"]["key"] for name, body in project.live().items()} == {"fixed": "2", "frozen": "1"}
