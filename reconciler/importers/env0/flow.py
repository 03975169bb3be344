"""The `deploy` or the `destroy` of an env0.yml, as shell steps."""

import re
import shlex
from dataclasses import dataclass

from reconciler.importers.env0.tools import Tool
from reconciler.importers.fields import InputField
from reconciler.importers.secrecy import warn_if_in_clear

_CHANGES_THE_SHELL = re.compile(r"\b(cd|exit|set|export|trap|source|umask)\b|#|\n")
_CHANGING_STAGES = ("Apply", "Destroy", "Up", "Upgrade", "Uninstall", "Deploy", "DeleteStack", "Delete")
_OPEN_VARIABLES = 'export ENV0_ENV="$(mktemp)"'
_LOAD_VARIABLES = 'set -a; . "$ENV0_ENV"; set +a'


@dataclass(frozen=True)
class Flow:
    steps: list[tuple[str, bool]]
    """Each command, and whether it is a hook rather than the tool's own."""
    change: int
    """The position of the step that changes things."""
    on_failure: list[str]

    @classmethod
    def read(cls, given: InputField, commands: dict[str, str], tool: Tool) -> "Flow":
        stages, change = given["steps"], 0
        steps = [(hook, True) for hook in _hooks(stages["setupVariables"]["after"])]
        for stage, command in commands.items():
            names = [stage] if stage == "storeState" else [f"{prefix}{stage}" for prefix in tool.prefixes]
            before, after = (
                [hook for name in names for hook in _hooks(stages[name][when])] for when in ("before", "after")
            )
            steps += [(hook, True) for hook in before]
            change = len(steps) if stage in _CHANGING_STAGES else change
            steps += [(command, False)] * bool(command) + [(hook, True) for hook in after]
        always = _hooks(given["onCompletion"])
        steps += [(hook, True) for hook in _hooks(given["onSuccess"]) + always]
        return cls(steps, change, _hooks(given["onFailure"]) + always)

    @property
    def before(self) -> list[str]:
        return [command for command, is_hook in self.steps[: self.change] if is_hook]

    @property
    def after(self) -> list[str]:
        return [command for command, is_hook in self.steps[self.change :] if is_hook]

    @property
    def hooks(self) -> list[str]:
        return self.before + self.after + self.on_failure

    def whole(self, *, shares_variables: bool) -> list[str]:
        """Hooks hand variables on through the file $ENV0_ENV."""
        steps = [_OPEN_VARIABLES] if shares_variables else []
        if self.on_failure:
            body = "\n".join(self.on_failure)
            steps.append(f"on_failure() {{\n{body}\n}}\ntrap '[ $? = 0 ] || on_failure' EXIT")
        for command, is_hook in self.steps:
            may_write = shares_variables and is_hook and ("ENV0_ENV" in command or "/" in command)
            steps += [command, _LOAD_VARIABLES] if may_write else [command]
        return steps


def _hooks(listed: InputField) -> list[str]:
    return [command for entry in listed.items() for command in _hook(entry)]


def _hook(hook: InputField) -> list[str]:
    """Steps share one shell, so a hook that could change it gets one of its own."""
    lines = []
    if not isinstance(hook.value, dict) or not ({"run", "use"} & hook.value.keys()):
        lines.append(hook.text())
    elif hook["use"]:
        hook.leave("a plugin cannot run here, so whatever it checked goes unchecked. Call its tool in a step.")
        return []
    else:
        title = " ".join(hook["name"].text().split())
        for name, value in hook["env"].entries().items():
            warn_if_in_clear(name, value, "Move it to a Secret under variablesFrom.")
            text = value.text()
            word = f'"{text}"' if re.fullmatch(r"\$\w+|\$\{\w+\}", text) else shlex.quote(text)
            lines.append(f"export {shlex.quote(name)}={word}")
        lines = [f"# {title}"] * bool(title) + lines + [hook["run"].required()]
    command = "\n".join(lines).strip()
    return [f"(\n{command}\n)" if _CHANGES_THE_SHELL.search(command) else command] if command else []
