"""What is told of health as time passes, and how each revision is said to have fared."""

import pytest

from reconciler.api.objects import Origin, Owner
from reconciler.api.status import Condition, EnvironmentStatus, RevisionStatus
from reconciler.controllers.owner.health import CrashLoops
from reconciler.controllers.owner.health_transitions import HealthTransitions, history_with_health
from reconciler.plan.model import Declared
from reconciler.plan.pods import cause_among
from tests.support.fake_clock import FakeClock

OWNER = Owner("Environment", "shop", "prod")
STATES = {"H": ("True", "Healthy"), "P": ("False", "Progressing"), "?": ("Unknown", "ClusterUnavailable")}


def web(image):
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"image": image}}
    return Declared.of(body, "main", Origin("web.yaml"))


def status_of(step, **fields):
    """A digit stands for a failure of that manifest."""
    state, reason = STATES.get(step, ("False", "Failed"))
    healthy = Condition(type="Healthy", status=state, reason=reason, message="why", last_transition_time="then")
    return EnvironmentStatus(conditions=[healthy], **fields)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        ("H P H", ""),
        ("P 1 1 ? 1 restart 1 P restart H H", "Unhealthy Healthy"),
        ("P 1 P 2 H", "Unhealthy Unhealthy Healthy"),
        ("P 1 H 1 H 1 H", "Unhealthy Healthy Unhealthy"),
        ("P 1 H 1 H later H later 1 H", "Unhealthy Healthy Unhealthy Healthy Unhealthy Healthy"),
        ("1 1 restart 1 H", ""),
        ("1 1 2", "Unhealthy"),
    ],
    ids=["a rollout", "once", "a fix fails too", "flapping", "steady again", "an upgrade", "a failure after that"],
)
def test_a_failure_and_its_end_are_each_told_once(steps, told, clock):
    first, *rest = steps.split()
    status, topics = status_of(first), []
    transitions = HealthTransitions(OWNER, status, clock)
    for step in rest:
        if step == "restart":
            transitions = HealthTransitions(
                OWNER, status.model_copy(update={"announced": transitions.remembered}), clock
            )
        elif step == "later":
            clock.advance(601)
        else:
            status = status_of(step)
            topics += [change.topic for change in transitions.changes(status, [web(step)] * step.isdigit())]
    assert " ".join(topics) == told


def test_a_pod_that_is_ready_between_its_crashes_still_fails_after_the_timeout(clock):
    loops, key = CrashLoops(), web("1").key

    def has_failed(seconds, image, cause):
        clock.advance(seconds)
        return key in loops.overdue({key: cause} if cause else {}, {key: web(image)}, lambda _: 300, clock.monotonic())

    crash = "container app: CrashLoopBackOff"
    looks = [(0, "1", crash), (200, "1", None), (101, "1", crash), (1, "2", crash), (601, "2", crash)]
    assert [has_failed(*look) for look in looks] == [False, False, True, False, False]


def test_a_revision_keeps_how_it_fared_and_is_not_blamed_for_a_later_rollout():
    before, fared = EnvironmentStatus(), []
    for step, count, is_current in (("H", 1, True), ("P", 1, True), ("1", 1, False), ("1", 2, True), ("H", 2, True)):
        after = status_of(step, history=[RevisionStatus(number=number, time="then") for number in range(count)])
        before = EnvironmentStatus(history=history_with_health(before, after, is_current=is_current))
        fared.append([revision.health for revision in before.history])
    assert fared == [["Healthy"]] * 3 + [["Healthy", "Failed"], ["Healthy", "Healthy"]]
    assert [revision.trouble for revision in before.history] == [None, "why"]


def test_the_cause_names_the_pod_in_most_trouble_and_its_last_state_but_not_its_log():
    def pod(name, **container):
        return {"metadata": {"name": name}, "status": {"containerStatuses": [{"name": "app"} | container]}}

    ended = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "message": "the log"}}
    slow = pod("a", state={"running": {}})
    crashing = pod("b", state={"waiting": {"reason": "CrashLoopBackOff"}}, restartCount=5, lastState=ended)
    assert cause_among([slow]) == "Pod a: container app runs, but is not ready"
    assert cause_among([slow, crashing]) == (
        "Pod b: container app: CrashLoopBackOff; 5 restarts, last state OOMKilled with exit code 137"
    )
