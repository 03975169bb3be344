"""A run's steps and overlays in the form in which the values of their references are text."""

from collections.abc import Container, Mapping

from reconciler.api.component import Component
from reconciler.engine.variables import Variables
from reconciler.errors import InvalidInputError
from reconciler.record.runs import ScriptStep
from reconciler.render import hcl_text, shell_text
from reconciler.render.interpolate import REFERENCE, references


def steps_with_values(variables: Variables, component: Component) -> dict[str, list[ScriptStep]]:
    found = {action: steps_for(variables, component, action) for action in ("deploy", "start", "stop", "destroy")}
    return {action: steps for action, steps in found.items() if any(step.values for step in steps)}


def unsafe_later(steps: Mapping[str, list[ScriptStep]]) -> list[str]:
    """The steps after a deploy that must not run from an older record, which has their values pasted in."""
    later = (step for action, action_steps in steps.items() if action != "deploy" for step in action_steps)
    return [step.code for step in later if not shell_text.can_be_pasted(step.title, step.values.values())]


def steps_for(variables: Variables, component: Component, action: str) -> list[ScriptStep]:
    """The references to its own outputs stay, since those are known only once it has run."""
    written, steps = getattr(component, action), []
    for number, text in enumerate(written if isinstance(written, list) else ()):
        try:
            values = _values_in(text, variables, component)
            code = shell_text.as_code(text, values)
        except InvalidInputError as error:
            raise InvalidInputError(error.message, place=f"component {component.name}: {action}[{number}]") from None
        title = REFERENCE.sub(lambda found: values.get(found[1], found[0]), text)  # noqa: B023
        steps.append(
            ScriptStep(
                title=title,
                code=code,
                values={shell_text.variable_for(reference): value for reference, value in values.items()},
            )
        )
    return steps


def overlays_for(variables: Variables, listed: Component, resolved: Component) -> dict[str, str]:
    """Those of `overlayData` that hold a reference, by name."""
    return {
        named.name: hcl_text.filled(named.name, overlay.data, _values_in(overlay.data, variables, listed))
        for overlay, named in zip(listed.overlay_data, resolved.overlay_data, strict=True)
        if references(overlay.data)
    }


def with_own_outputs(code: str, names: Container[str]) -> str:
    """Each is in the variable of its name, whether this run has set it or an earlier one."""
    parts = {reference: reference.split(".", 3) for reference in references(code)}
    own = {reference: part[3] for reference, part in parts.items() if part[2:-1] == ["exported"] and part[1] in names}
    return shell_text.as_code(code, {}, own)


def _values_in(text: str, variables: Variables, component: Component) -> dict[str, str]:
    scope, own = variables.scope(component), f"components.{component.name}.exported."
    return {reference: scope.text(reference) for reference in references(text) if not reference.startswith(own)}
