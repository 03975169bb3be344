"""The shell side of a run. It uses only what dash, bash and busybox's ash have built in."""

import re
from shlex import quote

from reconciler.errors import InvalidInputError
from reconciler.runners.model import Run

REMAINS = ("exports", "salvage")
"""The files that say what a run has made. They outlive a watcher that dies."""
STEP_MARK = "\x1ereconciler-step "
# Linux starts no program whose environment holds a longer entry.
_LONGEST_VARIABLE = 128 * 1024 - 1
SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# It leads a process group, and is told on its standard input which signal to send to it. When that input ends, whoever
# watched the run has died. The output is opened for reading too, so that this does not end a step by SIGPIPE before
# it has tidied up. A signal would miss steps that have not started yet, so the file `stopped` goes before it.
# `true` makes the files, since a failed redirection of `:` would end the shell before it has sent the signal.
# While `delegate` names a process, TERM goes to it alone, and it stops its children. It is sent once: Terraform takes a
# second as an order to drop everything. A script may call Terraform too, so its providers are spared where /proc shows
# them. The first standard output stays open for as long as the steps may live.
_SUPERVISOR = """\
export RECONCILER_RUN="$1" RECONCILER_CHECKOUT="${{2:-$1/repo}}"
exec 3<&0 4>&1 </dev/null 1<>"$1/output" 2>&1
trap : HUP INT TERM
stop() {{
  [ ! -e "$1/stopped" ] || return 0
  true >"$1/stopped"
  read -r delegate <"$1/delegate"
  kill -s TERM ${{delegate:-$(all_but_providers)}}
}}
all_but_providers() {{
  others= spared=
  for stat in /proc/[0-9]*/stat; do
    read -r line <"$stat" && set -- ${{line##*) }} && [ "$3" = $$ ] || continue
    case $line in *"(terraform-provi)"*) spared=yes ;; *) others="$others ${{line%% *}}" ;; esac
  done
  [ -n "$spared" ] && echo $others || echo 0
}}
leave() {{
  for name in {remains}; do [ -s "$1/$name" ] && kept=yes; done
  [ -n "$kept" ] || rm -rf "$1"
  for path in "$1"/*; do case ${{path##*/}} in {any_remains}) ;; *) rm -rf "$path" ;; esac; done
}}
kept= delegate=
(
  trap '' HUP INT TERM
  while read -r signal; do case $signal in TERM) stop "$1" ;; KILL) kill -s KILL 0 ;; esac; done
  true >"$1/orphaned"
  while read -r _; do :; done <"$1/output" &
  stop "$1"
  sleep {grace}
  leave "$1"
  kill -s KILL 0
) <&3 >/dev/null 2>&1 &
exec 3<&-
shell=$(command -v bash || command -v sh || echo /bin/sh)
[ -w "${{HOME:-/nowhere}}" ] || export HOME="$1/home"
export KUBECONFIG="$1/kubeconfig"
([ ! -e "$1/stopped" ] || exit 143; . "$1/variables.sh" && exec "$shell" "$RECONCILER_RUN/steps.sh") 4>&-
echo $? >"$1/status"
[ ! -e "$1/orphaned" ] || leave "$1"
kill -s KILL 0
"""

# A trap waits for the running command, which lets that tidy up. Our own lines drop their standard error,
# where `set -x` would spell out the exports. These are saved after every step, since a step may replace the EXIT trap.
_STEPS = """\
_reconciler_note() {{
{saves}
  :
}} >>"$RECONCILER_RUN/exports"
_reconciler_save() {{ _reconciler_note; echo yes >|"$RECONCILER_RUN/saved"; }}
_reconciler_begin() {{
  : >|"$RECONCILER_RUN/saved"
  printf '%s%s\\n' {mark} "$1" >"$RECONCILER_RUN/output"
}}
_reconciler_end() {{ [ "$1" = 0 ] || exit "$1"; _reconciler_save; }}
trap '{{ _reconciler_save; }} 2>/dev/null' EXIT
trap '{{ _reconciler_note; }} 2>/dev/null; exit 143' TERM
[ -z "${{BASH_VERSION-}}" ] || trap '{{ _reconciler_note; }} 2>/dev/null' ERR
if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi
set -e
cd "$RECONCILER_CHECKOUT"
cd {working_dir} 2>/dev/null || {{ printf 'There is no folder %s.\\n' {working_dir}; exit 1; }}
"""
_STEP = """\
{{ _reconciler_begin {number}; }} 2>/dev/null
. "$RECONCILER_RUN/step-{number}"
{{ _reconciler_end $?; }} 2>/dev/null
"""


def scripts(run: Run) -> dict[str, str]:
    """By file name. A step has a file of its own, so that a syntax error is that step's alone."""
    for name in run.exports:
        if not SHELL_NAME.fullmatch(name):
            raise InvalidInputError(f"{name!r} cannot be exported: it is no name for a shell variable")
    saves = (f'  [ -z "${{{name}+set}}" ] || printf \'%s\\0%s\\0\' {name} "${name}"' for name in run.exports)
    start = _STEPS.format(saves="\n".join(saves), mark=quote(STEP_MARK), working_dir=quote(run.working_dir or "."))
    steps = dict(enumerate(run.steps, 1))
    return {
        "supervisor.sh": _SUPERVISOR.format(grace=run.grace, remains=" ".join(REMAINS), any_remains="|".join(REMAINS)),
        "variables.sh": "".join(_export(name, value) for name, value in run.variables.items()) + ":\n",
        "steps.sh": start + "".join(_STEP.format(number=number) for number in steps),
    } | {f"step-{number}": f"{step}\n" for number, step in steps.items()}


def read_exports(saved: bytes) -> list[tuple[str, str]]:
    """Each name with each value that it had after a step, oldest first."""
    words = saved.decode(errors="replace").split("\0")[:-1]
    return list(zip(words[::2], words[1::2], strict=False))


def _export(name: str, value: str) -> str:
    if not SHELL_NAME.fullmatch(name):  # It may well be meant for `{{ env.vars.NAME }}` alone.
        return f"echo {quote(f'The variable {name} is left out: a shell cannot hold that name.')}\n"
    if "\0" in value or len(f"{name}={value}".encode()) > _LONGEST_VARIABLE:
        raise InvalidInputError(f"the variable {name} holds a zero byte or over 128 KiB, which no process can be given")
    return f"export {name}={quote(value)}\n"
