"""What `wait` and `status --needs-attention` make of a status."""

import pytest

from reconciler.api.status import EnvironmentStatus
from reconciler.plan.standing import need_of, standing_of

OLD, MINE, LATER = "a" * 40, "b" * 40, "c" * 40
PAST = {OLD: "", MINE: OLD[:12], LATER: f"{MINE[:12]} {OLD[:12]}"}
PLAN = {"id": "p1", "reason": "autoApprove is off", "summary": "1 to change", "since": "now"}
UNDONE = {"to": 1, "after": 2, "revision": MINE, "reason": "web crashes", "time": "now"}


def status(applied, latest=None, generation=1, **more):
    def commit(revision):
        return revision and {"revision": revision, "subject": "s", "ancestors": PAST[revision]}

    states = {"Ready": "True Ok", "Synced": "True Applied", "Drifted": "False InSync", "Healthy": "True Healthy"}
    conditions = [
        dict(zip(("status", "reason"), more.pop(name, usual).split(), strict=True))
        | {"type": name, "message": f"{name} says", "observedGeneration": generation, "lastTransitionTime": "now"}
        for name, usual in states.items()
    ]
    commits = {"appliedRevision": applied, "appliedCommit": commit(applied), "latestCommit": commit(latest)}
    return EnvironmentStatus.read({"observedGeneration": generation, "conditions": conditions} | commits | more)


@pytest.mark.parametrize(
    ("reported", "state", "words"),
    [
        (status(MINE), "done", "applied and healthy"),
        (status(LATER), "done", "the later commit cccccccc includes it"),
        (status(MINE, LATER, Synced="False ApprovalNeeded"), "done", "healthy"),
        (status(MINE, LATER, Synced="False RenderFailed", Ready="False RenderFailed"), "done", "healthy"),
        (status(MINE, Synced="True Suspended"), "done", "healthy"),
        (status(MINE, Drifted="True DriftDetected"), "done", "but with drift"),
        (EnvironmentStatus(), "waiting", "no daemon"),
        (status(MINE, generation=0), "waiting", "present spec"),
        (status(OLD), "waiting", "not seen it yet, and is at aaaaaaaa"),
        (status(OLD, Healthy="False Failed"), "waiting", "not seen"),
        (status(OLD, OLD, Synced="False RenderFailed", Ready="False RenderFailed"), "waiting", "Ready says"),
        (status(OLD, follow={"environment": "dev", "message": "soaks"}), "waiting", "from dev yet: soaks"),
        (status(OLD, MINE, Synced="False Progressing", Healthy="False Failed"), "waiting", "Synced says"),
        (status(MINE, LATER, Synced="False Progressing", unfinishedRollout=True), "waiting", "later commit"),
        (status(MINE, Healthy="False Progressing"), "waiting", "Healthy says"),
        (status(MINE, Healthy="Unknown Forbidden"), "waiting", "Healthy says"),
        (status(OLD, MINE, Synced="Unknown Locked", Ready="False Locked"), "waiting", "Ready says"),
        (status(OLD, MINE, Synced="False ApprovalNeeded"), "held", "waits for approval"),
        (status(MINE, MINE, Synced="False ApprovalNeeded"), "held", "waits for approval"),
        (status(OLD, LATER, Synced="False WindowClosed"), "held", "includes it: Synced says"),
        (status(MINE, Synced="True Stopped"), "held", "Synced says"),
        (status(OLD, MINE, Synced="False RenderFailed", Ready="False RenderFailed"), "failed", "Ready says"),
        (status(OLD, MINE, Synced="False Blocked"), "failed", "Synced says"),
        (status(MINE, Healthy="False Failed"), "failed", "Healthy says"),
        (status(OLD, MINE, Synced="False RolledBack", requests={"rollback": 1}), "rolled back", "reconciler resume"),
        (status(MINE, LATER, Synced="False RolledBack", requests={"rollback": 1}), "done", "which includes it"),
        (status(MINE, MINE, Synced="False Progressing", autoRollback=UNDONE), "rolled back", "web crashes"),
        (status(OLD, OLD, Synced="False RolledBack", autoRollback=UNDONE | {"revision": OLD}), "waiting", "not seen"),
    ],
)
def test_how_far_a_commit_has_come(reported, state, words):
    for revision in (MINE, MINE[:7]):
        standing = standing_of(reported, 1, revision)
        assert standing.state == state and words in standing.why


@pytest.mark.parametrize(
    ("facts", "needs_a_person"),
    [
        ({}, False),
        ({"Synced": "False Progressing", "Healthy": "False Progressing"}, False),
        ({"Drifted": "True Snoozed"}, False),
        ({"Synced": "False WindowClosed", "pendingPlan": PLAN | {"window": {}}}, False),
        ({"Synced": "False WindowClosed", "pendingPlan": PLAN | {"window": {"needsApproval": True}}}, True),
        ({"Synced": "False ApprovalNeeded", "pendingPlan": PLAN}, True),
        ({"Ready": "False RenderFailed"}, True),
        ({"Healthy": "False Failed"}, True),
        ({"Drifted": "True DriftDetected"}, True),
        ({"Synced": "True Suspended"}, True),
        ({"Synced": "False RolledBack", "requests": {"rollback": 1}}, True),
    ],
)
def test_what_needs_a_person(facts, needs_a_person):
    assert bool(need_of(status(MINE, **facts))) == needs_a_person
