"""Reads a run's result: what it changes on record, and why a module's state may not be planned from."""

import base64

from reconciler.api.objects import Owner
from reconciler.engine.context import Context
from reconciler.engine.runs.launch import terraform_inputs
from reconciler.errors import ClusterError, ReconcilerError, RunError
from reconciler.record.runs import HARMLESS, Attempt, Runs, SavedPlan
from reconciler.runners.job_spec import job_name
from reconciler.runners.model import Failed, RunKey, RunResult, Succeeded
from reconciler.runners.terraform.commands import explain, failed_step, is_stale, lock_in_the_way
from reconciler.runners.terraform.plan import TerraformPlan, read_outputs, read_plan
from reconciler.runners.terraform.state import state_with_resources

_AFTER_A_PUSH = ("plan", "show")
_LARGEST_SECRET = 1 << 20


def concluded(context: Context, runs: Runs, attempt: Attempt, key: RunKey, result: RunResult) -> Runs:
    if isinstance(result, Succeeded) and attempt.action == "destroy":
        return runs.destroyed()
    if attempt.recipe.is_script:
        if isinstance(result, Succeeded):
            return runs.script_succeeded(result.exports)
        return runs.failed(context.masker.text(result.message), result.exports)
    if attempt.action in HARMLESS and (isinstance(result, Succeeded) or failed_step(result) in _AFTER_A_PUSH):
        runs = runs.state_pushed()
    if isinstance(result, Succeeded):
        try:
            return _after_terraform(context, runs, attempt, result)
        except ClusterError:  # The result stays where it is, for the next pass.
            raise
        except ReconcilerError as error:
            result = Failed(str(error))
    return _after_terraform_failed(context, runs, attempt, key, result)


def _after_terraform(context: Context, runs: Runs, attempt: Attempt, result: Succeeded) -> Runs:
    if attempt.action in HARMLESS:
        plan, has_resources = saved_plan(context, runs, attempt, result)
        return runs.planned(plan, has_resources=has_resources)
    outputs = read_outputs(result, attempt.recipe.declared_outputs)
    values = {name: output.value for name, output in outputs.items()}
    return runs.applied(values, sensitive=(name for name, output in outputs.items() if output.sensitive))


def _after_terraform_failed(context: Context, runs: Runs, attempt: Attempt, key: RunKey, result: Failed) -> Runs:
    if attempt.action not in HARMLESS and is_stale(result):
        return runs.to_plan_again()
    lock, holder = lock_in_the_way(result) or ("", "")
    # A Pod's host name is its Job's name, and some letters more.
    if lock and lock != runs.state.dead_lock and holder.startswith(tuple(runs.state.failed_jobs)):
        return runs.to_plan_again(dead_lock=lock)
    runs = runs.broken_off(
        job=None if attempt.process or lock else job_name(key),
        unsaved=None if result.salvage is None else base64.b64encode(result.salvage).decode(),
    )
    message = explain(result, terraform_inputs(context, attempt.recipe), context.runners.daemon_namespace)
    if runs.state.unsaved is not None:
        message += f"\n{_about_unsaved(context.owner, key.component, runs)}"
    return runs.failed(context.masker.text(message))


def saved_plan(context: Context, runs: Runs, attempt: Attempt, result: Succeeded) -> tuple[SavedPlan, bool]:
    """Also whether the state lists resources now."""
    plan = read_plan(result, attempt.recipe.declared_outputs, attempt.recipe.secrets)
    _check_state(context, runs, attempt, plan)
    saved = SavedPlan(
        made_by=attempt.action,
        purpose=attempt.purpose,
        digest=plan.digest,
        changes=list(plan.changes),
        data=base64.b64encode(plan.saved).decode(),
        leaves_resources=plan.resources_after > 0,
    )
    return saved, bool(plan.resources_before)


def _check_state(context: Context, runs: Runs, attempt: Attempt, plan: TerraformPlan) -> None:
    """A plan from an empty state would make everything a second time, and its destroy would destroy nothing."""
    owner, name = context.owner, attempt.recipe.component.name
    if plan.resources_before == 0:
        if context.home and (secret := state_with_resources(context.home, owner, name)):
            raise RunError(
                f"its state is empty, while the Secret {secret} lists its resources. Go back to the former backend or "
                f"workspace, or move the state from the module's folder: kubectl get secret {secret} "
                f"-n {owner.namespace} -o jsonpath='{{.data.tfstate}}' | base64 -d | gunzip | tofu state push -\n"
                "If those resources are gone, delete that Secret."
            )
        # A record before version 3 does not say whether it listed any. A destroy's plan is empty either way.
        is_suspect = plan.declares_resources if attempt.action == "destroy-plan" else plan.changes
        if runs.state.has_resources or (runs.state.has_resources is None and runs.deployed and is_suspect):
            raise RunError(
                "its state is empty, though it has been applied. Has its backend, the backend's key or TF_WORKSPACE "
                "changed, or was the state deleted? Put that back, or move the state. If its resources are gone: "
                f"{_command('discard', owner, name)}"
            )
    if plan.secret_bytes > _LARGEST_SECRET and plan.changes:
        raise RunError(
            f"its state would take at least {plan.secret_bytes / _LARGEST_SECRET:.2f} MiB compressed, and a Secret "
            "holds 1 MiB. Nothing was applied. Give the module a backend of its own, or keep large values out of its "
            "resources, as with filesha256() in place of file()."
        )


def refuse_if_unsaved(owner: Owner, name: str, runs: Runs) -> None:
    if runs.state.unsaved is not None:
        raise RunError(_about_unsaved(owner, name, runs))


def _about_unsaved(owner: Owner, name: str, runs: Runs) -> str:
    discard = f"To give it up, and lose track of what that apply made: {_command('discard', owner, name)}"
    if not runs.state.unsaved:
        return f"The state of {name} could not be saved, and was too large to leave its Pod. Nothing runs. {discard}"
    return (
        f"The state of {name} could not be saved, so its errored.tfstate is kept in the record. Nothing is planned or "
        "applied until it is pushed, which each retry tries first. Mend the cause; if the state is too large for a "
        f"Secret, give the module a backend of its own.\nTo read it: {_command('pull', owner, name)}\n{discard}"
    )


def _command(verb: str, owner: Owner, name: str) -> str:
    return f"reconciler state {verb} {owner.name} {name} -n {owner.namespace}"
