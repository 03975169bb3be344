import pytest

from reconciler.plan import usage
from tests.support.manifests import deployment


def pod(spec, phase="Running", **metadata):
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase}}


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ({"initContainers": [{"envFrom": [{"configMapRef": {"name": "a"}}]}]}, "ConfigMap"),
        ({"containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "a", "key": "k"}}}]}]}, "Secret"),
        ({"volumes": [{"secret": {"secretName": "a"}}]}, "Secret"),
        ({"volumes": [{"projected": {"sources": [{"configMap": {"name": "a"}}]}}]}, "ConfigMap"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "a"}}]}, "PersistentVolumeClaim"),
        ({"imagePullSecrets": [{"name": "a"}]}, "Secret"),
        ({"serviceAccountName": "a"}, "ServiceAccount"),
    ],
)
def test_only_a_living_pod_needs_what_it_names(spec, kind):
    assert (kind, "a") in usage.needs_of(pod(spec))
    assert (kind, "a") in usage.needs_of(pod(spec | {"nodeName": "one"}, "Pending"))
    assert not usage.needs_of(pod(spec, "Succeeded")) | usage.needs_of(pod(spec, deletionTimestamp="now"))


def test_an_optional_reference_is_no_need():
    spec = {"volumes": [{"configMap": {"name": "a", "optional": True}}]}
    assert ("ConfigMap", "a") not in usage.needs_of(pod(spec))


def test_a_successor_runs_the_same_program_and_shares_no_volume():
    old, new = deployment("old", "registry.example:5000/shop/web:1"), deployment("new", "mirror.example/web@sha256:0")
    assert usage.may_succeed(new, old)
    assert not usage.may_succeed(deployment("new", "api:1"), old)
    for workload in (old, new):
        workload["spec"]["template"]["spec"]["volumes"] = [{"persistentVolumeClaim": {"claimName": "data"}}]
    assert not usage.may_succeed(new, old)
