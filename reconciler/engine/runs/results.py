"""What the end of a run changes on record."""

import base64
from collections.abc import Mapping

from reconciler.api import times
from reconciler.engine.context import Context
from reconciler.engine.runs import state_checks
from reconciler.engine.runs.attempts import HARMLESS, key_of
from reconciler.engine.runs.launch import terraform_inputs
from reconciler.errors import ClusterError, ReconcilerError
from reconciler.record.runs import Attempt, RunFailure, Runs, SavedPlan
from reconciler.runners.job_spec import job_name
from reconciler.runners.model import Failed, RunResult, Succeeded
from reconciler.runners.terraform.commands import explain, failed_step, is_stale, lock_in_the_way
from reconciler.runners.terraform.plan import TerraformOutput, read_outputs, read_plan

_AFTER_A_PUSH = ("plan", "show")
_JOBS_KEPT = 5


def concluded(context: Context, runs: Runs, attempt: Attempt, result: RunResult) -> Runs:
    runs = runs.but(attempt=None, search_due=attempt.recipe.is_script and attempt.recipe.uses_target, search_gap=None)
    if attempt.action in HARMLESS and (isinstance(result, Succeeded) or failed_step(result) in _AFTER_A_PUSH):
        runs = runs.but(unsaved=None)
    if isinstance(result, Succeeded):
        try:
            if attempt.recipe.is_script:
                return _after_script(runs, attempt, result)
            return _after_terraform(context, runs.but(failed_jobs=None, dead_lock=None), attempt, result)
        except ClusterError:  # The result stays where it is, for the next pass.
            raise
        except ReconcilerError as error:
            result = Failed(str(error))
    if not attempt.recipe.is_script:
        return _after_terraform_failed(context, runs, attempt, result)
    if attempt.action == "deploy" and result.exports:
        sensitive = sorted({*runs.sensitive, *attempt.recipe.sensitive})
        runs = runs.but(unfinished={**(runs.unfinished or {}), **result.exports}, sensitive=sensitive)
    return _failed(context, runs, attempt, result.message)


def saved_plan(context: Context, runs: Runs, attempt: Attempt, result: Succeeded) -> tuple[SavedPlan, bool]:
    """Also whether the state lists resources now."""
    plan = read_plan(result, attempt.recipe.declared_outputs, attempt.recipe.secrets)
    state_checks.check(context, runs, attempt, plan)
    saved = SavedPlan(
        made_by=attempt.action,
        purpose=attempt.purpose,
        digest=plan.digest,
        changes=list(plan.changes),
        data=base64.b64encode(plan.saved).decode(),
        leaves_resources=plan.resources_after > 0,
    )
    return saved, bool(plan.resources_before)


def _failed(context: Context, runs: Runs, attempt: Attempt, message: str) -> Runs:
    failure = RunFailure(
        action=attempt.action, purpose=attempt.purpose, message=context.masker.text(message), time=times.stamp()
    )
    # The plan that found drift goes on describing it.
    keeps_plan = attempt.action in ("drift", "heal")
    return runs.but(failure=failure, plan=runs.plan if keeps_plan else None, approved="", checked_at=times.stamp())


def _after_terraform_failed(context: Context, runs: Runs, attempt: Attempt, result: Failed) -> Runs:
    applies, lock = attempt.action not in HARMLESS, lock_in_the_way(result)
    if applies and is_stale(result):
        return runs.but(plan=None, checked_at=None)
    # A Pod's host name is its Job's name, and some letters more.
    if lock and lock[0] != runs.dead_lock and lock[1].startswith(tuple(runs.failed_jobs or ())):
        return runs.but(dead_lock=lock[0], plan=None, checked_at=None)
    if attempt.process is None and not lock:
        runs = runs.but(failed_jobs=[*(runs.failed_jobs or ()), job_name(key_of(context, attempt))][-_JOBS_KEPT:])
    if applies and runs.plan and runs.plan.destroys:
        runs = runs.but(has_resources=False)
    if applies and result.salvage is not None:
        runs = runs.but(unsaved=base64.b64encode(result.salvage).decode(), plan=None)
    message = explain(result, terraform_inputs(context, attempt.recipe), context.runners.daemon_namespace)
    if runs.unsaved is not None:
        message += f"\n{state_checks.about_unsaved(context.owner, attempt.recipe.component.name, runs)}"
    return _failed(context, runs, attempt, message)


def _after_script(runs: Runs, attempt: Attempt, result: Succeeded) -> Runs:
    if attempt.action == "deploy":
        outputs, sensitive = dict(result.exports), attempt.recipe.sensitive
        return runs.but(deployed=attempt.purpose, stopped=False, outputs=outputs, sensitive=sensitive, unfinished=None)
    return _destroyed(runs) if attempt.action == "destroy" else runs.but(stopped=attempt.action == "stop")


def _after_terraform(context: Context, runs: Runs, attempt: Attempt, result: Succeeded) -> Runs:
    if attempt.action == "destroy":
        return _destroyed(runs)
    if attempt.action in ("apply", "heal"):
        runs = _with_outputs(runs, read_outputs(result, attempt.recipe.declared_outputs))
        runs = runs.but(has_resources=runs.plan and runs.plan.leaves_resources)
        return runs.but(deployed=attempt.purpose, plan=None, approved="", checked_at=times.stamp(), heal_asked=False)
    plan, has_resources = saved_plan(context, runs, attempt, result)
    runs = runs.but(has_resources=has_resources)
    if attempt.action != "drift":
        return runs.but(plan=plan)
    checked = runs.but(checked_at=times.stamp())
    return checked.but(plan=plan) if plan.changes else checked.but(plan=None, heal_asked=False, approved="")


def _with_outputs(runs: Runs, outputs: Mapping[str, TerraformOutput]) -> Runs:
    values = {name: output.value for name, output in outputs.items()}
    return runs.but(outputs=values, sensitive=sorted(name for name, output in outputs.items() if output.sensitive))


def _destroyed(runs: Runs) -> Runs:
    return runs.unsearched().but(touched=False, plan=None, approved="", outputs={}, unfinished=None, has_resources=None)
