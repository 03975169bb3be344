from datetime import UTC, datetime

import pytest

from reconciler.api.environment import Drift
from reconciler.api.objects import ObjectKey
from reconciler.plan.ownership import FieldManager
from reconciler.plan.paths import ItemKey
from reconciler.plan.policy import Policy

WEB = ObjectKey("apps", "Deployment", "shop", "web")
IMAGE = ("spec", "containers", ItemKey(("name",), ("app",)), "image")


def annotated(name, value):
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "annotations": {name: value}}}


@pytest.mark.parametrize(
    ("manager", "usually", "strictly"),
    [
        ("kubectl-client-side-apply", True, True),
        ("Mozilla", True, True),
        ("dashboard", True, True),
        ("dashboard-operator", False, True),
        ("helm", False, True),
        ("kube-controller-manager", False, False),
        ("before-first-apply", False, False),
        ("reconciler-cli", False, False),
    ],
)
def test_who_counts_as_manual(manager, usually, strictly):
    policies = Policy(), Policy(Drift(strict=True))
    assert [policy.is_manual(FieldManager(manager, None, False)) for policy in policies] == [usually, strictly]


@pytest.mark.parametrize(
    ("pattern", "path", "ignored"),
    [
        ("spec.containers[app].image", IMAGE, True),
        ("spec.containers[*].image", IMAGE, True),
        ("spec.containers", IMAGE, True),
        ("spec.contain", IMAGE, False),
        ("spec.containers[a].image", IMAGE, False),
        ('data["app.conf"]', ("data", "app.conf"), True),
        ("data.app.conf", ("data", "app.conf"), True),
        ("data.app", ("data", "app.conf"), False),
    ],
)
def test_a_path_covers_whole_steps_and_all_below(pattern, path, ignored):
    assert Policy(Drift.parse({"ignore": [{"paths": [pattern]}]})).ignores(WEB, path, None) == ignored


@pytest.mark.parametrize(
    ("mode", "annotation", "result"),
    [
        ("alert", "heal", "heal"),
        ("heal", "alert", "alert"),
        ("observe", "heal", "observe"),
        ("heal", "ignore", "ignore"),
    ],
)
def test_the_annotation_overrides_the_mode_but_makes_no_observer_write(mode, annotation, result):
    assert Policy(Drift(mode=mode)).mode_of(annotated("reconciler.dev/drift", annotation)) == result


@pytest.mark.parametrize(
    ("until", "snoozed"), [("2030-01-02T00:00:00Z", True), ("2029-12-31T00:00:00Z", False), ("tomorrow", False)]
)
def test_only_a_time_in_the_future_snoozes(until, snoozed):
    live = annotated("reconciler.dev/snooze-until", until)
    assert bool(Policy().snoozed_until(WEB, live, datetime(2030, 1, 1, tzinfo=UTC))) == snoozed
