"""What a plan says besides its objects."""

from collections.abc import Iterator, Mapping

from reconciler.engine.desired import DesiredState
from reconciler.plan.rollout_order import HookTrigger, hooks_of, hooks_run_by
from reconciler.record.model import Record, Release


def lasting_notes(desired: DesiredState, record: Record, starts: Mapping[str, HookTrigger | None]) -> Iterator[str]:
    """Still worth reading once the plan has been applied."""
    for group in sorted(record.unsearched):
        yield (
            f"The API {group} does not answer, so any objects that a lost record listed there are unknown. "
            "The first apply or destroy after it answers searches it."
        )
    for name, component in desired.components.items():
        if component.search_gap and not component.is_leaving:
            yield f"Some objects of {name} may not be watched until a later search succeeds: {component.search_gap}"
        if component.resources_left:
            yield (
                f"The Terraform state of {name} is not destroyed, since the record has no apply of it to this target. "
                f"It lists {component.resources_left} resource{'s' * (component.resources_left > 1)}. "
                f"To be rid of them, apply {name}, then destroy it."
            )
        if component.is_leaving and (runs := record.runs.get(name)) and runs.may_have_run and not runs.touched:
            yield (
                f"The destroy steps of {name} are not run, since the record of its deploy and its outputs was lost. "
                f"To be rid of what it made, apply {name}, then destroy it."
            )
        if component.action == "protect":
            yield f"The component {name} is kept by destroyProtection."
        elif component.action == "skip" and component.is_unknown:
            yield f"Nothing is pruned while the skipped component {name} cannot be rendered."
        elif component.action == "apply" and component.release:
            yield from component.release.notes
            yield from _about_start(component.release, starts[name]) if name in starts else ()


def waiting_notes(desired: DesiredState) -> list[str]:
    waiting = (
        component for component in desired.components.values() if component.action == "apply" and component.waits_for
    )
    return [f"The component {component.name} {component.waits_for}" for component in waiting]


def _about_start(release: Release, trigger: HookTrigger | None) -> Iterator[str]:
    if release.takeover:
        yield release.takeover
    yield from release.remarks
    later = [hook.declared for phase in ("pre-delete", "post-delete") for hook in hooks_of(release.hooks, phase)]
    if trigger and later:
        names = ", ".join(dict.fromkeys(str(hook.key) for hook in later))
        yield f"Deleting {release.component} will run the hooks {names}."
    if hooks := hooks_run_by(trigger, release.hooks):
        yield f"The {trigger} of {release.component} runs the hooks {', '.join(str(hook.key) for hook in hooks)}."
