"""OpenTofu or Terraform as runs: one that saves a plan, and one that applies it."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

import orjson

from reconciler.errors import InvalidInputError
from reconciler.runners.model import Failed, Run
from reconciler.runners.terraform_module import OWN_FOLDER, RootModule, TerraformInputs
from reconciler.runners.terraform_outputs import OUTPUTS_FILE, TerraformOutput, read_outputs
from reconciler.runners.terraform_plan import LOCK_FILE, PLAN_FILE, SHOWN_FILE, TerraformPlan, open_saved, read_plan
from reconciler.runners.terraform_state import lacks_state, remove_state, resources_in_state, state_secret

__all__ = [
    "TerraformInputs",
    "TerraformOutput",
    "TerraformPlan",
    "apply_run",
    "explain",
    "is_stale",
    "lacks_state",
    "plan_run",
    "read_outputs",
    "read_plan",
    "remove_state",
    "resources_in_state",
]

_PROVIDER_LOCKS = ".terraform.lock.hcl"
_STALE = re.compile(
    "Saved plan is stale|Saved plan does not match the given state|plan files? cannot be transferred between"
)

# Terraform prints the values of attributes, ids and outputs, and does not know all that we hold secret. So only its
# progress and its errors reach the log. A provisioner's lines do not, since any may hold what becomes a secret output.
# The filter outlives a TERM, or Terraform would die before it saved its state.
_INIT = """\
tf=$(command -v tofu || command -v terraform) || {{ echo 'Neither tofu nor terraform is on PATH.'; exit 127; }}
quietly() {{
  {{ trap : TERM; "$tf" "$@" && echo 0 >{own}/code || echo $? >{own}/code; }} | {{
    trap '' TERM
    while IFS= read -r line; do
      case $line in
        *' (local-exec):'* | *' (remote-exec):'* | *' (file):'*) ;;
        {shown}) printf '%s\\n' "$line" ;;
        [!\\ ]*': '*'ing'*'...'* | [!\\ ]*': '*' complete after '*) printf '%s\\n' "${{line%% [[]id=*}}" ;;
      esac
    done
  }}
  read -r code <{own}/code
  return "$code"
}}
export KUBE_CONFIG_PATH="${{KUBE_CONFIG_PATH-$KUBECONFIG}}"
[ ! -f {own}/mirror.tfrc ] || export TF_CLI_CONFIG_FILE="$PWD/{own}/mirror.tfrc"
ln -s "$RECONCILER_RUN/home-kubeconfig" {own}/home-kubeconfig
"$tf" init {flags}"""
_SHOWN = (
    "'Plan: '*",
    "'No changes.'*",
    "'Warning: '*",
    "'Apply complete'*",
    "'  # '*' will be '*",
    "'  # '*' must be '*",
)


def plan_run(inputs: TerraformInputs, destroy: bool = False) -> Run:
    """For `read_plan`."""
    steps = {
        "plan": f"quietly plan {_flags(inputs)}{' -destroy' * destroy} -out={OWN_FOLDER}/{PLAN_FILE}",
        "show": f'"$tf" show -json {OWN_FOLDER}/{PLAN_FILE} >{OWN_FOLDER}/{SHOWN_FILE}\n'
        f"{{ [ ! -f {_PROVIDER_LOCKS} ] || cat {_PROVIDER_LOCKS}; }} >{OWN_FOLDER}/{LOCK_FILE}",
    }
    return _run(inputs, steps, {}, (PLAN_FILE, SHOWN_FILE, LOCK_FILE))


def apply_run(inputs: TerraformInputs, saved: bytes) -> Run:
    """For `read_outputs`. `saved` is a `TerraformPlan`'s, and `inputs` are those that it was planned with."""
    plan, locks = open_saved(saved)
    steps = {
        "apply": f"quietly apply {_flags(inputs)} {OWN_FOLDER}/{PLAN_FILE}",
        "output": f'"$tf" output -json >{OWN_FOLDER}/{OUTPUTS_FILE}',
    }
    files = {f"{OWN_FOLDER}/{PLAN_FILE}": plan} | ({_PROVIDER_LOCKS: locks} if locks else {})
    return _run(inputs, steps, files, (OUTPUTS_FILE,))


def is_stale(failure: Failed) -> bool:
    """The saved plan no longer fits the state or the program. Nothing was changed, and a new plan mends it."""
    return failure.step == 2 and bool(_STALE.search(" ".join(failure.message.split())))


def explain(failure: Failed, inputs: TerraformInputs) -> str:
    """The failure's message, with what to do where we know it."""
    text, namespace = " ".join(failure.message.split()), inputs.owner.namespace
    refusal = re.search(r'serviceaccount:[^:"]+:([^"]+)" cannot \w+ resource "(?:secrets|leases)"', text)
    if refusal and (failure.step == 1 or "state lock" in text):
        return (
            f"{failure.message}\nThe ServiceAccount {refusal[1]} needs rights to the state. Grant them with: "
            f"kubectl create role terraform-state -n {namespace} --verb=get,list,create,update,delete "
            f"--resource=secrets,leases && kubectl create rolebinding terraform-state-{refusal[1]} -n {namespace} "
            f"--role=terraform-state --serviceaccount={namespace}:{refusal[1]}"
        )
    if "state is already locked by another" in text:
        lease = f"lock-{state_secret(inputs.owner, inputs.component.name)}"
        return f"{failure.message}\nIf its holder is gone, free the state: kubectl delete lease -n {namespace} {lease}"
    return failure.message


def _run(
    inputs: TerraformInputs, steps: Mapping[str, str], files: Mapping[str, bytes], results: tuple[str, ...]
) -> Run:
    module = RootModule(inputs)
    steps = {"init": _INIT.format(own=OWN_FOLDER, shown=" | ".join(_SHOWN), flags=_flags(inputs)), **steps}
    # Files that exist keep their mode, so the helper can read them whichever user the image has.
    added = module.files() | {f"{OWN_FOLDER}/{name}": b"" for name in results} | dict(files)
    if inputs.provider_mirror:
        added[f"{OWN_FOLDER}/mirror.tfrc"] = _mirror_settings(inputs.provider_mirror)
    return Run(
        image=inputs.image,
        steps=tuple(steps.values()),
        titles=tuple(steps),
        timeout=inputs.timeout,
        checkout=module.checkout,
        working_dir=module.folder,
        variables={"TF_IN_AUTOMATION": "1", "CHECKPOINT_DISABLE": "1"} | module.environment(),
        secrets=inputs.secrets,
        files={posixpath.join(module.folder, _inside(name)): content for name, content in added.items()},
        artifacts=tuple(posixpath.join(module.folder, OWN_FOLDER, name) for name in results),
        kubeconfig=inputs.kubeconfig,
        target_namespace=inputs.target_namespace,
        only_local=module.why_only_local(),
    )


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
