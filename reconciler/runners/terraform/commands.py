"""OpenTofu or Terraform as runs: one that saves a plan, and one that applies it."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import orjson

from reconciler.errors import InvalidInputError
from reconciler.runners.model import Failed, Run
from reconciler.runners.terraform import steps
from reconciler.runners.terraform.module import OWN_FOLDER, RootModule, TerraformInputs
from reconciler.runners.terraform.plan import (
    LOCK_FILE,
    OUTPUTS_FILE,
    OWN_BACKEND_FILE,
    PLAN_FILE,
    PROGRAM_FILE,
    SHOWN_FILE,
    open_saved,
)
from reconciler.runners.terraform.state import state_secret

APPLY_GRACE = 3600
"""A provider may not give up on a database that is being created, and only it knows the database's id."""
_STALE = re.compile(
    "Saved plan is stale|Saved plan does not match the given state|plan files? cannot be transferred between"
)
# In the user's shell, these were set for other work. They would choose another state or cluster, or print secrets.
_NOT_INHERITED = ("TF_WORKSPACE", "TF_DATA_DIR", "TF_CLI_ARGS", "TF_LOG", "KUBE_")
_PART_OF_THE_STATE = re.compile(r"--?((target|exclude)(-file)?|refresh-only)(=.*)?", re.DOTALL)


def plan_run(inputs: TerraformInputs, destroy: bool = False, *, unsaved: bytes = b"", dead_lock: str = "") -> Run:
    """For `read_plan`. It first frees the lock of that id, and pushes a state that an apply could not save."""
    module, flags = RootModule(inputs), _flags(inputs) + " -destroy" * destroy
    titled = {
        "unlock": dead_lock and steps.unlock(dead_lock),
        "push": steps.push() if unsaved else "",
        "plan": steps.plan(flags, module.outputs, declares_secrets=bool(module.secret_variables)),
        "show": steps.show(),
    }
    files = {f"{OWN_FOLDER}/{steps.UNSAVED_FILE}": unsaved} if unsaved else {}
    files[f"{OWN_FOLDER}/{OWN_BACKEND_FILE}"] = b"yes" * module.has_backend
    run = _run(inputs, module, titled, files, (PLAN_FILE, SHOWN_FILE, LOCK_FILE, PROGRAM_FILE, OWN_BACKEND_FILE))
    run = replace(run, written_since=posixpath.join(module.folder, OWN_FOLDER, steps.PLANNING_MARK))
    return _of_everything(run) if destroy else run


def apply_run(inputs: TerraformInputs, saved: bytes, destroy: bool = False) -> Run:
    """For `read_outputs`. `saved` is a `TerraformPlan`'s, and `inputs` are those that it was planned with."""
    opened, flags = open_saved(saved), _flags(inputs)
    titled = {
        "plan again, for its files": steps.plan_again(flags + " -destroy" * destroy) * opened.plans_again,
        "the plan's files": steps.restore(opened.written),
        "apply": steps.apply(flags),
        "output": steps.output(),
    }
    files = {f"{OWN_FOLDER}/{PLAN_FILE}": opened.plan} | {
        steps.carried(number): file.content
        for number, file in enumerate(opened.written.values())
        if file.content is not None
    }
    if opened.locks:
        files[steps.PROVIDER_LOCKS] = opened.locks
    run = replace(_run(inputs, RootModule(inputs), titled, files, (OUTPUTS_FILE,)), grace=APPLY_GRACE)
    return _of_everything(run) if destroy else run


def failed_step(failure: Failed) -> str:
    """Its title, or nothing if no step is to blame."""
    found = re.match(r"step \d+ of \d+ \((.*?)\)", failure.message)
    return found[1] if found else ""


def is_stale(failure: Failed) -> bool:
    """The saved plan no longer fits the state or the program. Nothing was changed, and a new plan mends it."""
    return failed_step(failure) == "apply" and bool(_STALE.search(" ".join(failure.message.split())))


def lock_in_the_way(failure: Failed) -> tuple[str, str] | None:
    """The lock's id and its holder's host, which every backend tells in the same words."""
    found = re.search(r"Lock Info:\s+ID: +(\S+)\n.*?Who: +[^\n]*@(\S+)", failure.message, re.DOTALL)
    return (found[1], found[2]) if found else None


def explain(failure: Failed, inputs: TerraformInputs, daemon_namespace: str = "") -> str:
    """The failure's message, with what to do where we know it."""
    text, namespace = " ".join(failure.message.split()), inputs.owner.namespace
    refusal = re.search(r'serviceaccount:[^:"]+:([^"]+)" cannot \w+ resource "(?:secrets|leases)"', text)
    if refusal and (failure.step == 1 or "state lock" in text):
        return f"{failure.message}\n{_about_rights(refusal[1], namespace, daemon_namespace)}"
    if "state is already locked by another" in text:
        workspace = inputs.variables.get("TF_WORKSPACE") or "default"
        lease = f"lock-{state_secret(inputs.owner, inputs.component.name, workspace)}"
        return f"{failure.message}\nIf its holder is gone, free the state: kubectl delete lease -n {namespace} {lease}"
    return failure.message


def _about_rights(account: str, namespace: str, daemon_namespace: str) -> str:
    need = f"The ServiceAccount {account} needs rights to the state, and these reach every Secret of {namespace}."
    if namespace == daemon_namespace:
        return (
            f"{need} Do not grant them: the daemon's credentials are there. Give the module a backend of its own, or "
            "put the Environment in another namespace, with a target.serviceAccountName."
        )
    if account == "default":
        return (
            f"{need} Do not grant them to default, as which any Pod there runs. Name an account in "
            "target.serviceAccountName, or give the module a backend of its own."
        )
    return (
        f"{need} If it may have those, grant them with: "
        f"kubectl create role terraform-state -n {namespace} --verb=get,list,create,update,delete "
        f"--resource=secrets,leases && kubectl create rolebinding terraform-state-{account} -n {namespace} "
        f"--role=terraform-state --serviceaccount={namespace}:{account}"
    )


def _run(
    inputs: TerraformInputs,
    module: RootModule,
    titled: Mapping[str, str],
    files: Mapping[str, bytes],
    results: tuple[str, ...],
) -> Run:
    titled = {"init": steps.init(_flags(inputs))} | {title: code for title, code in titled.items() if code}
    # Files that exist keep their mode, so the helper can read them whichever user the image has.
    added = module.files() | {f"{OWN_FOLDER}/{name}": b"" for name in results} | dict(files)
    if inputs.provider_mirror:
        added[f"{OWN_FOLDER}/mirror.tfrc"] = _mirror_settings(inputs.provider_mirror)
    defaults = {"TF_IN_AUTOMATION": "1", "CHECKPOINT_DISABLE": "1"}
    return Run(
        image=inputs.image,
        steps=tuple(titled.values()),
        titles=tuple(titled),
        timeout=inputs.timeout,
        checkout=module.checkout,
        working_dir=module.folder,
        # A data folder that outlives the run would remember a workspace and a backend.
        variables=defaults | module.environment() | {"TF_DATA_DIR": ".terraform"},
        secrets=inputs.secrets,
        files={posixpath.join(module.folder, _inside(name)): content for name, content in added.items()},
        artifacts=tuple(posixpath.join(module.folder, OWN_FOLDER, name) for name in results),
        kubeconfig=inputs.kubeconfig,
        target_namespace=inputs.target_namespace,
        only_local=module.why_only_local(),
        same_path=True,
        not_inherited=_NOT_INHERITED,
    )


def _of_everything(run: Run) -> Run:
    """The record goes after a destroy, so `-target` and its like must not leave a part of the state out."""
    variables = dict(run.variables)
    for name in (name for name in variables if name.startswith("TF_CLI_ARGS")):
        try:
            words, kept = iter(shlex.split(variables[name])), []
        except ValueError as error:
            raise InvalidInputError(f"the variable {name} cannot be split into arguments: {error}") from None
        for word in words:
            if not (flag := _PART_OF_THE_STATE.fullmatch(word)):
                kept.append(word)
            elif flag[2] and not flag[4]:
                next(words, None)
        variables[name] = shlex.join(kept)
    return replace(run, variables=variables)


def _flags(inputs: TerraformInputs) -> str:
    return f"-input=false -no-color {'-lock-timeout=20s' if inputs.locks_state else '-lock=false'}"


def _inside(name: str) -> str:
    if posixpath.normpath(name).split("/")[0] in ("", ".", ".."):
        raise InvalidInputError(f"the overlay {name!r} must be a file inside the module's folder")
    return name


def _mirror_settings(mirror: str) -> bytes:
    if "://" in mirror and not mirror.startswith(("https://", "file://")):
        raise InvalidInputError("a provider mirror is a folder or an https:// URL")
    if mirror.startswith("https://"):
        kind, field, place = "network_mirror", "url", f"{mirror.rstrip('/')}/"
    else:
        kind, field, place = "filesystem_mirror", "path", str(Path(mirror.removeprefix("file://")).absolute())
    return f"provider_installation {{\n  {kind} {{\n    {field} = {orjson.dumps(place).decode()}\n  }}\n}}\n".encode()
