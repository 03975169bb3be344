"""What a plan says besides its objects."""

from collections.abc import Iterator, Mapping

from reconciler.engine.goal import Goal
from reconciler.plan.rollout_order import Event, hooks_of, hooks_run_by
from reconciler.record.model import Record, Release


def lasting_notes(goal: Goal, record: Record, starts: Mapping[str, Event | None]) -> Iterator[str]:
    """Still worth reading once the plan has been applied."""
    for group in sorted(record.unsearched):
        yield (
            f"The API {group} does not answer, so any objects that a lost record listed there are unknown. "
            "The first apply or destroy after it answers searches it."
        )
    for name, aim in goal.aims.items():
        if aim.search_gap and not aim.is_leaving:
            yield f"Some objects of {name} may not be watched until a later search succeeds: {aim.search_gap}"
        if aim.resources_left:
            yield (
                f"The Terraform state of {name} is not destroyed, since the record has no apply of it to this target. "
                f"It lists {aim.resources_left} resource{'s' * (aim.resources_left > 1)}. "
                f"To be rid of them, apply {name}, then destroy it."
            )
        if aim.is_leaving and (runs := record.runs.get(name)) and runs.may_have_run and not runs.touched:
            yield (
                f"The destroy steps of {name} are not run, since the record of its deploy and its outputs was lost. "
                f"To be rid of what it made, apply {name}, then destroy it."
            )
        if aim.want == "protect":
            yield f"The component {name} is kept by destroyProtection."
        elif aim.want == "skip" and aim.is_unknown:
            yield f"Nothing is pruned while the skipped component {name} cannot be rendered."
        elif aim.want == "apply" and aim.release:
            yield from aim.release.notes
            yield from _about_start(aim.release, starts[name]) if name in starts else ()


def waiting_notes(goal: Goal) -> list[str]:
    waiting = (aim for aim in goal.aims.values() if aim.want == "apply" and aim.waits_for)
    return [f"The component {aim.name} {aim.waits_for}" for aim in waiting]


def _about_start(release: Release, event: Event | None) -> Iterator[str]:
    if release.takeover:
        yield release.takeover
    yield from release.remarks
    later = [hook.declared for phase in ("pre-delete", "post-delete") for hook in hooks_of(release.hooks, phase)]
    if event and later:
        names = ", ".join(dict.fromkeys(str(hook.key) for hook in later))
        yield f"Deleting {release.component} will run the hooks {names}."
    if hooks := hooks_run_by(event, release.hooks):
        yield f"The {event} of {release.component} runs the hooks {', '.join(str(hook.key) for hook in hooks)}."
