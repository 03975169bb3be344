"""The shell steps of Terraform's runs."""

import posixpath
from collections.abc import Iterable, Mapping
from shlex import quote

from reconciler.runners.model import Written
from reconciler.runners.terraform.module import LAST, OWN_FOLDER, SENSITIVE_FILE
from reconciler.runners.terraform.plan import LOCK_FILE, OUTPUTS_FILE, PLAN_FILE, PROGRAM_FILE, SHOWN_FILE

PROVIDER_LOCKS = ".terraform.lock.hcl"
PLANNING_MARK, UNSAVED_FILE = "planning", "errored.tfstate"
_SHOWN = (
    "'Plan: '*",
    "'No changes.'*",
    "'Warning: '*",
    "'Apply complete'*",
    "'Interrupt received.'",
    "'  # '*' will be '*",
    "'  # '*' must be '*",
)

# Terraform prints the values of attributes, ids and outputs, and does not know all that we hold secret. So only its
# progress and its errors reach the log. A provisioner's lines do not, since any may hold what becomes a secret output.
# A TERM goes to Terraform alone: it would kill a provider, which then never says what it was creating.
_FUNCTIONS = f"""\
tf=$(command -v tofu || command -v terraform) || {{ echo 'Neither tofu nor terraform is on PATH.'; exit 127; }}
alone() {{
  /bin/sh -c 'echo $$ >"$0/delegate"; [ ! -e "$0/stopped" ] || exit 143; exec "$@"' "$RECONCILER_RUN" "$tf" "$@" \\
    && code=0 || code=$?
  [ ! -f {UNSAVED_FILE} ] || cat {UNSAVED_FILE} >"$RECONCILER_RUN/salvage"
  : >"$RECONCILER_RUN/delegate"
  return "$code"
}}
quietly() {{
  {{ trap : TERM; alone "$@" && echo 0 >{OWN_FOLDER}/code || echo $? >{OWN_FOLDER}/code; }} | {{
    trap '' TERM
    while IFS= read -r line; do
      case $line in
        *' (local-exec):'* | *' (remote-exec):'* | *' (file):'*) ;;
        {" | ".join(_SHOWN)}) printf '%s\\n' "$line" ;;
        [!\\ ]*': '*'ing'*'...'* | [!\\ ]*': '*' complete after '*) printf '%s\\n' "${{line%% [[]id=*}}" ;;
      esac
    done
  }}
  read -r code <{OWN_FOLDER}/code
  return "$code"
}}
rm -f {UNSAVED_FILE} .terraform/environment
export KUBE_CONFIG_PATH="${{KUBE_CONFIG_PATH-$KUBECONFIG}}"
[ ! -f {OWN_FOLDER}/mirror.tfrc ] || export TF_CLI_CONFIG_FILE="$PWD/{OWN_FOLDER}/mirror.tfrc"
ln -s "$RECONCILER_RUN/home-kubeconfig" {OWN_FOLDER}/home-kubeconfig
"""

# Terraform refuses an output that a sensitive value reaches unless it is declared sensitive too, and only Terraform can
# tell which those are. Where it takes no sensitive value at all, as in `for_each`, the variables stay as declared.
_PLAN_WITH_SECRETS = """\
cat {own}/{declared} >{declared}
until {plan} 2>{own}/errors; do
  errors=$(cat {own}/errors) again=
  case $errors in
    *'Error: Output refers to sensitive values'*)
      for name in {outputs}; do
        file={last}_output_${{name}}_override.tf.json
        case $errors in *"output \\"$name\\""* | *"output $name "* | *" in output.$name:"*)
          [ -e "$file" ] || {{ echo '{{"output": {{"'"$name"'": {{"sensitive": true}}}}}}' >"$file"; again=yes; }} ;;
        esac
      done ;;
    *'Error: Invalid '*for_each*ensitive* | *'Error: Invalid '*' argument'*ensitive* | *'Error: '*' sensitive value'* \\
      | *'Error: Sensitive value'*)
      [ ! -e {declared} ] || {{ rm {last}_output_*_override.tf.json 2>/dev/null || :; rm {declared}; again=yes; }} ;;
  esac
  [ -n "$again" ] || {{ printf '%s\\n' "$errors"; return "$code"; }}
done
cat {own}/errors"""


def init(flags: str) -> str:
    return f'{_FUNCTIONS}"$tf" init {flags}'


def unlock(lock_id: str) -> str:
    """It fails if somebody has freed that lock meanwhile, and the plan then tells whether another holds the state."""
    return f'"$tf" force-unlock -force {quote(lock_id)} >/dev/null 2>&1 || :'


def push() -> str:
    """Terraform refuses it if the stored state is a later one, or an unrelated one."""
    return f"alone state push -lock-timeout=20s {OWN_FOLDER}/{UNSAVED_FILE}"


def plan(flags: str, outputs: Iterable[str], *, declares_secrets: bool) -> str:
    command = f"quietly plan {flags} -out={OWN_FOLDER}/{PLAN_FILE}"
    if declares_secrets:
        names = " ".join(map(quote, outputs))
        command = _PLAN_WITH_SECRETS.format(
            plan=command, own=OWN_FOLDER, declared=SENSITIVE_FILE, last=LAST, outputs=names
        )
    return f": >{OWN_FOLDER}/{PLANNING_MARK}\n{command}"


def show() -> str:
    return (
        f'"$tf" show -json {OWN_FOLDER}/{PLAN_FILE} >{OWN_FOLDER}/{SHOWN_FILE}\n'
        f"{{ [ ! -f {PROVIDER_LOCKS} ] || cat {PROVIDER_LOCKS}; }} >{OWN_FOLDER}/{LOCK_FILE}\n"
        f'echo "${{tf##*/}}" >{OWN_FOLDER}/{PROGRAM_FILE}'
    )


def plan_again(flags: str) -> str:
    """Only for the files that it writes."""
    return f"alone plan {flags} >/dev/null"


def restore(written: Mapping[str, Written]) -> str:
    """After `init`, which replaces the folders of modules. A file that was not carried must have come out the same."""
    lines = []
    for number, (name, file) in enumerate(written.items()):
        path = quote(name) if posixpath.isabs(name) else f'"$RECONCILER_RUN/repo"/{quote(name)}'
        if file.content is not None:
            mode = "755" if file.is_program else "644"
            lines.append(f'file={path}; mkdir -p "${{file%/*}}"; rm -f "$file"')
            lines.append(f'cat {carried(number)} >"$file"; chmod {mode} "$file"')
        elif file.sha256:
            problem = quote(f"{name} is not as the plan wrote it. Make it the same each time, or smaller than 2 MiB.")
            lines.append(
                f'! command -v sha256sum >/dev/null || [ "$(sha256sum <{path})" = "{file.sha256}  -" ] '
                f"|| {{ printf '%s\\n' {problem}; return 1; }}"
            )
    return "\n".join(lines)


def carried(number: int) -> str:
    return f"{OWN_FOLDER}/written-{number}"


def apply(flags: str) -> str:
    return f"quietly apply {flags} {OWN_FOLDER}/{PLAN_FILE}"


def output() -> str:
    return f'"$tf" output -json >{OWN_FOLDER}/{OUTPUTS_FILE}'
