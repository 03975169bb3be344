"""What stops a module's runs: a state that is not saved, is not the one that was applied, or would not fit."""

from reconciler.api.objects import Owner
from reconciler.engine.context import Context
from reconciler.errors import RunError
from reconciler.record.runs import Attempt, Runs
from reconciler.runners.terraform.plan import TerraformPlan
from reconciler.runners.terraform.state import state_with_resources

_LARGEST_SECRET = 1 << 20


def about_unsaved(owner: Owner, name: str, runs: Runs) -> str:
    discard = f"To give it up, and lose track of what that apply made: {_command('discard', owner, name)}"
    if not runs.unsaved:
        return f"The state of {name} could not be saved, and was too large to leave its Pod. Nothing runs. {discard}"
    return (
        f"The state of {name} could not be saved, so its errored.tfstate is kept in the record. Nothing is planned or "
        "applied until it is pushed, which each retry tries first. Mend the cause; if the state is too large for a "
        f"Secret, give the module a backend of its own.\nTo read it: {_command('pull', owner, name)}\n{discard}"
    )


def refuse_if_unsaved(owner: Owner, name: str, runs: Runs) -> None:
    if runs.unsaved is not None:
        raise RunError(about_unsaved(owner, name, runs))


def check(context: Context, runs: Runs, attempt: Attempt, plan: TerraformPlan) -> None:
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
        if runs.has_resources or (runs.has_resources is None and runs.deployed and is_suspect):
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


def _command(verb: str, owner: Owner, name: str) -> str:
    return f"reconciler state {verb} {owner.name} {name} -n {owner.namespace}"
