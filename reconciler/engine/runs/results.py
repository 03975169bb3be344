"""What the end of a run changes on record."""

import base64
from collections.abc import Mapping

from reconciler.api import times
from reconciler.engine.context import Context
from reconciler.engine.runs.launch import terraform_inputs
from reconciler.errors import ReconcilerError
from reconciler.record.runs import Attempt, Failure, Runs, SavedPlan
from reconciler.runners import terraform
from reconciler.runners.model import Failed, Result, Succeeded


def concluded(context: Context, runs: Runs, attempt: Attempt, result: Result) -> Runs:
    runs = runs.but(attempt=None, search_due=attempt.recipe.is_script and attempt.recipe.uses_target, search_gap=None)
    if isinstance(result, Succeeded):
        try:
            return (_after_script if attempt.recipe.is_script else _after_terraform)(runs, attempt, result)
        except ReconcilerError as error:
            result = Failed(str(error))
    message = result.message
    if not attempt.recipe.is_script:
        if attempt.action in ("apply", "heal", "destroy") and terraform.is_stale(result):
            return runs.but(plan=None, checked_at=None)
        message = terraform.explain(result, terraform_inputs(context, attempt.recipe))
    failure = Failure(
        action=attempt.action, purpose=attempt.purpose, message=context.masker.text(message), time=times.stamp()
    )
    # The plan that found drift goes on describing it.
    keeps_plan = attempt.action in ("drift", "heal")
    return runs.but(failure=failure, plan=runs.plan if keeps_plan else None, approved="", checked_at=times.stamp())


def saved_plan(attempt: Attempt, result: Succeeded) -> SavedPlan:
    plan = terraform.read_plan(result, attempt.recipe.declared_outputs, attempt.recipe.secrets)
    changes, data = list(plan.changes), base64.b64encode(plan.saved).decode()
    return SavedPlan(made_by=attempt.action, purpose=attempt.purpose, digest=plan.digest, changes=changes, data=data)


def _after_script(runs: Runs, attempt: Attempt, result: Succeeded) -> Runs:
    if attempt.action == "deploy":
        outputs, sensitive = dict(result.exports), attempt.recipe.sensitive
        return runs.but(deployed=attempt.purpose, stopped=False, outputs=outputs, sensitive=sensitive)
    return _destroyed(runs) if attempt.action == "destroy" else runs.but(stopped=attempt.action == "stop")


def _after_terraform(runs: Runs, attempt: Attempt, result: Succeeded) -> Runs:
    if attempt.action == "destroy":
        return _destroyed(runs)
    if attempt.action in ("apply", "heal"):
        runs = _with_outputs(runs, terraform.read_outputs(result, attempt.recipe.declared_outputs))
        return runs.but(deployed=attempt.purpose, plan=None, approved="", checked_at=times.stamp(), heal_asked=False)
    plan = saved_plan(attempt, result)
    if attempt.action != "drift":
        return runs.but(plan=plan)
    checked = runs.but(checked_at=times.stamp())
    return checked.but(plan=plan) if plan.changes else checked.but(plan=None, heal_asked=False, approved="")


def _with_outputs(runs: Runs, outputs: Mapping[str, terraform.TerraformOutput]) -> Runs:
    values = {name: one.value for name, one in outputs.items()}
    return runs.but(outputs=values, sensitive=sorted(name for name, one in outputs.items() if one.sensitive))


def _destroyed(runs: Runs) -> Runs:
    return runs.unsearched().but(touched=False, plan=None, approved="", outputs={})
