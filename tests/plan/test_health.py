import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from reconciler.api import times
from reconciler.api.health import HealthRule
from reconciler.api.objects import ObjectKey
from reconciler.errors import ReconcilerError
from reconciler.plan.health import HEALTHY, SILENT, UNSEEN, Health, health_of
from reconciler.plan.health_rules import GRACE, Rules

HERE = Path(__file__).parent
TABLE = yaml.safe_load((HERE / "health.yaml").read_text())
STORE, CLAIM = "example.com/v1 Store", "v1 PersistentVolumeClaim"
LEVELS = {"kind": "Store.example.com", "healthy": "status.level == 'OK'", "failed": "status.level == 'ERR'"}


def body(kind, fields, age=0):
    api_version, kind = kind.split()
    metadata = {"name": "web", "generation": 2, "creationTimestamp": times.stamp(times.now() - timedelta(seconds=age))}
    return {"apiVersion": api_version, "kind": kind, **fields, "metadata": metadata | fields.get("metadata", {})}


def judged(kind, fields, *own, age=0, as_hook=False, **facts):
    live = body(kind, fields, age)
    return health_of(ObjectKey.of(live), live, Rules(tuple(map(HealthRule.parse, own)), **facts), as_hook=as_hook)


@pytest.mark.parametrize(("kind", "fields", "state", "message"), TABLE)
def test_health_follows_from_the_status(kind, fields, state, message):
    health = judged(kind, fields)
    assert health.state == state
    assert message in health.message


@pytest.mark.parametrize(
    ("reports", "status", "age", "health"),
    [
        (None, {}, 0, HEALTHY),
        ("maybe", {}, 0, SILENT),
        ("maybe", {"observedGeneration": 2}, 0, SILENT),
        ("maybe", {"phase": "Online"}, 0, HEALTHY),
        ("maybe", {}, GRACE + 1, HEALTHY),
        ("always", {"conditions": []}, 86400, UNSEEN),
        ("always", {"replicas": 1}, GRACE + 1, HEALTHY),
    ],
)
def test_an_operator_is_waited_for_as_long_as_its_kind_gives_reason_to(reports, status, age, health):
    assert judged(STORE, {"status": status}, age=age, reports={("example.com", "Store"): reports}) == health


@pytest.mark.parametrize(
    ("spec", "annotation", "classes", "age", "is_healthy"),
    [
        ({"storageClassName": "late"}, "", {"late"}, 0, True),
        ({"storageClassName": "late"}, "volume.kubernetes.io/selected-node", {"late"}, 0, False),
        ({"storageClassName": "late", "volumeName": "disk"}, "", {"late"}, 0, False),
        ({"storageClassName": "other"}, "", {"late"}, 999, False),
        ({"storageClassName": "late"}, "", None, 0, False),
        ({"storageClassName": "late"}, "", None, 999, True),
        ({"storageClassName": "other"}, "volume.kubernetes.io/storage-provisioner", None, 999, False),
        ({}, "", None, 999, False),
    ],
)
def test_an_unbound_claim_is_healthy_only_while_it_waits_for_a_pod(spec, annotation, classes, age, is_healthy):
    fields = {"spec": spec, "metadata": {"annotations": {annotation: "x"}}, "status": {"phase": "Pending"}}
    assert (judged(CLAIM, fields, age=age, late_classes=classes) == HEALTHY) == is_healthy


def test_a_hook_that_still_runs_is_not_done():
    assert judged(STORE, {"status": {"phase": "Running"}}) == HEALTHY
    assert judged(STORE, {"status": {"phase": "Running"}}, as_hook=True).state == "Progressing"
    spark = "sparkoperator.k8s.io/v1beta2 SparkApplication", {"status": {"applicationState": {"state": "RUNNING"}}}
    assert judged(*spark, as_hook=True).state == "Progressing"
    assert judged("batch/v1 Job", {"spec": {"suspend": True}}, as_hook=True).state == "Progressing"


@pytest.mark.parametrize(
    ("rule", "status", "state", "message"),
    [
        ({}, {"level": "OK"}, "Healthy", ""),
        ({}, {"level": "OK", "observedGeneration": 1}, "Progressing", "latest change"),
        ({}, {}, "Progressing", "has not seen it"),
        ({}, {"levl": "OK"}, "Progressing", 'no field "level"'),
        ({"message": "status.why"}, {"level": "ERR", "why": "two\ndisks"}, "Failed", "two disks"),
        ({"message": "status.why"}, {"level": "ERR"}, "Failed", "rule says"),
        ({"progressing": "status.busy"}, {"level": "ERR", "busy": True}, "Progressing", "under way"),
        ({"progressing": "status.busy"}, {"level": "OK"}, "Healthy", ""),
        ({"failed": "status.level > 1"}, {"level": "OK"}, "Progressing", "cannot be evaluated"),
        ({"healthy": "status.level"}, {"level": "OK"}, "Progressing", "neither true nor false"),
        ({"healthy": "status.n.all(a, status.n.all(b, true))"}, {"n": [0] * 200}, "Progressing", "budget"),
        ({"kind": "*.example.com"}, {"level": "ERR"}, "Failed", ""),
        ({"kind": "store"}, {"level": "ERR"}, "Failed", ""),
        ({"kind": "Store.com"}, {"level": "ERR"}, "Healthy", ""),
    ],
)
def test_a_rule_of_ones_own_decides(rule, status, state, message):
    health = judged(STORE, {"status": status}, LEVELS | rule)
    assert health.state == state
    assert message in health.message


def test_a_rule_that_would_take_all_memory_harms_no_other():
    greedy = "['abcd']" + ".map(x, x + x + x + x + x + x + x + x)" * 12 + "[0].contains('e')"
    assert "too much time or memory" in judged(STORE, {}, LEVELS | {"healthy": greedy}).message
    assert judged(STORE, {"status": {"level": "OK"}}, LEVELS) == HEALTHY


def test_a_rule_of_ones_own_beats_a_shipped_or_built_in_one():
    for kind in ("argoproj.io/v1alpha1 Workflow", "apps/v1 Deployment", CLAIM):
        assert judged(kind, {}, {"kind": "*", "healthy": "true"}) == HEALTHY


def test_a_rule_sees_a_secrets_keys_and_not_its_values():
    rule = {"kind": "Secret", "healthy": "has(data.token)", "message": "'is ' + self.data.key + metadata.annotations.a"}
    secret = {"data": {"key": "c2VjcmV0"}, "metadata": {"annotations": {"a": "secret"}}}
    assert judged("v1 Secret", secret, rule) == Health("Progressing", "is")
    assert judged("v1 Secret", {"data": {"token": "eA=="}}, rule) == HEALTHY


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        ("healthy", "status.level = 'OK'", "healthy: is not valid CEL: .* column 14"),
        ("healthy", "stauts.ready", "undeclared reference to 'stauts"),
        ("failed", "'ERR'", "failed: should give true or false"),
        ("message", "status.a == 1", "message: should give text"),
        ("kind", "example.com/v1/Store", "such as Store.example.com"),
    ],
)
def test_a_bad_rule_is_refused_when_it_is_read(field, value, complaint):
    with pytest.raises(ReconcilerError, match=complaint):
        HealthRule.parse(LEVELS | {field: value})


def test_cel_is_not_loaded_for_those_who_need_no_rule():
    script = f"""
import subprocess, sys
subprocess.Popen = None
from reconciler.api.environment import SpecHolder
from reconciler.api.objects import ObjectKey
from reconciler.plan.health import health_of
SpecHolder.parse({{"spec": {{}}}})
for live in {[body(kind, {}) for kind in (STORE, "apps/v1 Deployment")]}:
    health_of(ObjectKey.of(live), live)
sys.exit("cel_expr_python" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)
