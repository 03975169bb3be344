"""The phases of a component's runs, and what is known to exist after each."""

import pytest

from reconciler.api import times
from reconciler.api.component import Component
from reconciler.record.codec import runs_of_version_2
from reconciler.record.runs import Attempt, Recipe, ResourceChange, RunFailure, Runs, SavedPlan

SCRIPT = Recipe(component=Component(name="db", type="script", deploy=["true"]), purpose="v1", namespace="shop")
MODULE = Recipe(component=Component(name="db", type="terraform", path="db"), purpose="v1", namespace="shop")


def attempt(action, process="cli"):
    recipe = SCRIPT if action in ("deploy", "start", "stop", "destroy") else MODULE
    return Attempt(action=action, purpose="v1", token="token", recipe=recipe, process=process)


def planned(runs, *actions):
    changes = [ResourceChange(address="db.main", action=action) for action in actions]
    plan = SavedPlan(made_by=runs.attempt.action, purpose="v1", digest="changes", changes=changes, data="")
    return runs.planned(plan, has_resources=True)


EVENTS = {
    "start": lambda runs, action: runs.starting(attempt(action)),
    "run": lambda runs, action: runs.starting(attempt(action)).running(),
    "job": lambda runs, action: runs.starting(attempt(action, process=None)).running(),
    "succeed": lambda runs: runs.script_succeeded({"ID": "1"}),
    "fail": lambda runs: runs.failed("step 1 failed", {"ID": "2"}),
    "find": planned,
    "approve": lambda runs: runs.approving(runs.plan),
    "applied": lambda runs: runs.applied({"ID": "1"}, []),
    "break": lambda runs, unsaved=None: runs.broken_off("run-db", unsaved).failed("step 2 failed"),
    "sync": lambda runs: runs.asked("request", is_module=False, force=False),
    "force": lambda runs: runs.asked("request", is_module=False, force=True),
    "heal": lambda runs: runs.asked("request", is_module=True, force=False),
    "lose": lambda runs: Runs(presence="Unknown"),
    "rename": lambda runs: runs.renamed("db", "data", moves_addresses=True),
}
DEPLOYED = "run deploy, succeed"
APPROVED = "run plan, find replace, approve"
APPLIED = f"{APPROVED}, run apply, applied"
DRIFTED = f"{APPLIED}, run drift, find update"


def after(story):
    """An event is one of `EVENTS` or else a method. The record gives back what it was given, after each."""
    runs = Runs()
    for event, *arguments in map(str.split, story.split(", ")):
        runs = (EVENTS.get(event) or getattr(Runs, event))(runs, *arguments)
        assert Runs.model_validate(runs.to_json()) == runs
        assert (runs.attempt is not None) == (runs.phase in ("Starting", "Running"))
        assert (runs.failure is not None) == (runs.phase == "Failed")
        assert bool(runs.deployed) == (runs.presence in ("Deployed", "Stopped"))
    return runs


@pytest.mark.parametrize(
    ("story", "phase", "presence"),
    [
        ("start deploy", "Starting", "Partial"),
        ("start deploy, withdrawn", "Idle", "Partial"),
        ("run deploy", "Running", "Partial"),
        (DEPLOYED, "Idle", "Deployed"),
        ("run deploy, fail", "Failed", "Partial"),
        ("run deploy, fail, sync", "Idle", "Partial"),
        ("run deploy, fail, start deploy", "Starting", "Partial"),
        ("run deploy, sync", "Running", "Partial"),
        ("run deploy, sync, succeed", "Idle", "Deployed"),
        ("run deploy, force, succeed", "Idle", "Partial"),
        ("run deploy, abandoned, succeed", "Idle", "Absent"),
        (f"{DEPLOYED}, sync", "Idle", "Deployed"),
        (f"{DEPLOYED}, force", "Idle", "Partial"),
        (f"{DEPLOYED}, logged_out ID", "Idle", "Partial"),
        (f"{DEPLOYED}, run stop", "Running", "Deployed"),
        (f"{DEPLOYED}, run stop, succeed", "Idle", "Stopped"),
        (f"{DEPLOYED}, run stop, succeed, run start, succeed", "Idle", "Deployed"),
        (f"{DEPLOYED}, run stop, succeed, {DEPLOYED}", "Idle", "Deployed"),
        (f"{DEPLOYED}, run stop, force, succeed", "Idle", "Partial"),
        (f"{DEPLOYED}, run stop, fail", "Failed", "Deployed"),
        (f"{DEPLOYED}, run destroy, fail", "Failed", "Partial"),
        (f"{DEPLOYED}, run destroy, destroyed", "Idle", "Absent"),
        ("lose, abandoned", "Idle", "Unknown"),
        (f"lose, {DEPLOYED}", "Idle", "Deployed"),
        (APPROVED, "Idle", "Absent"),
        (f"{APPROVED}, run apply, to_plan_again", "Idle", "Partial"),
        (APPLIED, "Idle", "Deployed"),
        (f"{APPLIED}, run plan, fail", "Failed", "Deployed"),
        (f"{APPLIED}, run plan, fail, released", "Idle", "Deployed"),
        (f"{APPLIED}, rename", "Idle", "Partial"),
        (f"{DRIFTED}, approve, run heal, fail", "Failed", "Deployed"),
    ],
)
def test_where_the_runs_stand(story, phase, presence):
    runs = after(story)
    assert (runs.phase, runs.presence) == (phase, presence)


@pytest.mark.parametrize(
    ("story", "made_by", "is_approved"),
    [
        ("run plan, find create", "plan", False),
        (APPROVED, "plan", True),
        (f"{APPROVED}, run apply, to_plan_again", None, False),
        (f"{APPROVED}, run apply, to_plan_again, run plan, find replace", "plan", True),
        (f"{APPROVED}, run apply, fail, run plan, find replace", "plan", False),
        (f"{APPROVED}, abandoned", None, False),
        (f"{APPROVED}, rename", None, False),
        (f"{APPLIED}, {APPROVED}, released", None, False),
        (f"{DRIFTED}, released", "drift", False),
        (f"{DRIFTED}, run drift, fail", "drift", False),
        (f"{DRIFTED}, approve, run drift, find", None, False),
        (f"{DRIFTED}, approve, run heal, break", "drift", False),
        (f"{DRIFTED}, approve, run heal, break state", None, False),
    ],
)
def test_which_plan_is_kept(story, made_by, is_approved):
    runs = after(story)
    assert (runs.plan and runs.plan.made_by, runs.is_plan_approved) == (made_by, is_approved)


@pytest.mark.parametrize(
    ("story", "read", "expected"),
    [
        ("run deploy, fail", lambda runs: (runs.outputs, runs.unfinished), ({}, {"ID": "2"})),
        (f"run deploy, fail, {DEPLOYED}", lambda runs: (runs.outputs, runs.unfinished), ({"ID": "1"}, {})),
        ("run deploy, fail", lambda runs: (runs.objects.search_due, runs.leftover), (True, None)),
        ("job deploy, fail", lambda runs: runs.leftover.token, "token"),
        ("job deploy, fail, tidied", lambda runs: runs.leftover, None),
        (f"{APPLIED}, heal, run drift", lambda runs: runs.heal_asked, True),
        (f"{APPLIED}, heal, run drift, find update, run drift", lambda runs: runs.heal_asked, False),
        (f"{APPROVED}, job apply, break", lambda runs: runs.state.failed_jobs, ["run-db"]),
        (f"{APPROVED}, job apply, break", lambda runs: runs.state.has_resources, False),
        (f"{APPROVED}, job apply, break state", lambda runs: runs.state.unsaved, "state"),
        ("job plan, to_plan_again lock", lambda runs: runs.state.dead_lock, "lock"),
        ("job plan, to_plan_again lock, job plan, find", lambda runs: runs.state.dead_lock, None),
    ],
)
def test_what_a_run_leaves_on_record(story, read, expected):
    assert read(after(story)) == expected


@pytest.mark.parametrize(
    ("failed", "is_recent", "action", "purpose", "blocks"),
    [
        ("deploy", False, "deploy", "v1", True),
        ("deploy", True, "deploy", "v2", False),
        ("deploy", True, "destroy", "v1", False),
        ("apply", False, "plan", "v1", True),
        ("destroy", False, "destroy-plan", "v1", True),
        ("plan", True, "plan", "v1", True),
        ("plan", False, "plan", "v1", False),
        ("drift", True, "drift", "v1", False),
    ],
)
def test_only_a_plan_is_tried_again_unasked(failed, is_recent, action, purpose, blocks):
    time = times.stamp() if is_recent else "2020-01-01T00:00:00Z"
    assert RunFailure(action=failed, purpose="v1", message="", time=time).blocks(action, purpose) == blocks


@pytest.mark.parametrize(
    ("stored", "phase", "presence"),
    [
        ({}, "Idle", "Absent"),
        ({"attempt": attempt("deploy").to_json() | {"started": False}, "touched": True}, "Starting", "Partial"),
        ({"attempt": attempt("deploy").to_json() | {"started": True}, "touched": True}, "Running", "Partial"),
        ({"deployed": "v1", "touched": True, "stopped": True}, "Idle", "Stopped"),
        ({"touched": True, "stopped": True}, "Idle", "Partial"),
    ],
)
def test_the_flags_of_version_2_become_phases(stored, phase, presence):
    runs = Runs.model_validate(runs_of_version_2({"deployed": "", "touched": False, "stopped": False} | stored))
    assert (runs.phase, runs.presence) == (phase, presence)
