"""Which writes of a person get a warning."""

import pytest

from reconciler.api.objects import Origin
from reconciler.plan import foresight
from reconciler.plan.authors import changed_paths
from reconciler.plan.case import Case
from reconciler.plan.model import Declared
from reconciler.plan.policy import is_person
from tests.plan.test_judge import HPA, NOW, OWNER, app, deployment, env, metadata, policy, replicas, stored

GIT = deployment(replicas(2))
RESTART = {"spec": {"template": metadata(annotations={"kubectl.kubernetes.io/restartedAt": "now"})}}


def case(live, git=GIT, **drift):
    declared = Declared.of(git, "main", Origin("web.yaml"))
    return Case(OWNER, declared, declared, live, policy(**drift), NOW)


@pytest.mark.parametrize(
    ("edit", "drift", "is_drift"),
    [
        (app(image="web:2"), {}, True),
        (env("DEBUG"), {}, True),
        (metadata(labels={"hot": "fix"}), {}, True),
        (env("DEBUG"), {"trustedManagers": ["portal"]}, False),
        (app(image="web:2"), {"ignore": [{"paths": ["spec.template.spec.containers[*].image"]}]}, False),
        (app(terminationMessagePolicy="File"), {}, False),
        (RESTART, {}, False),
        (metadata(annotations={"reconciler.dev/snooze-until": "2026-01-05T12:00:00Z"}), {}, False),
        (replicas(2), {}, False),
    ],
)
def test_only_what_the_write_itself_does_counts(edit, drift, is_drift):
    """The count has drifted before."""
    old, new = (stored(GIT, {"kubectl": replicas(9)} | more) for more in ({}, {"portal": edit}))
    verdict = foresight.of_write(case(new, **drift), changed_paths(old, new), None)
    assert bool(verdict) == is_drift


@pytest.mark.parametrize(
    ("git", "count", "autoscaler", "drift", "is_drift"),
    [
        (GIT, 5, None, {}, True),
        (GIT, 2, None, {}, False),
        (deployment(), 5, None, {}, False),
        (GIT, 5, HPA, {}, False),
        (GIT, 0, HPA, {}, True),
        (GIT, 5, None, {"ignore": [{"paths": ["spec.replicas"]}]}, False),
    ],
)
def test_a_scale(git, count, autoscaler, drift, is_drift):
    stand_in = metadata(uid="", resourceVersion="")
    assert bool(foresight.of_scale(case(stand_in, git, **drift), count, "kubectl", autoscaler)) == is_drift


def test_machines_are_no_people():
    people = ["alice@example.com", "kubernetes-admin", "system:admin"]
    machines = [
        "system:serviceaccount:ops:operator",
        "system:node:a",
        "eks:addon-manager",
        "ci@a.iam.gserviceaccount.com",
    ]
    assert list(filter(is_person, people + machines)) == people
