"""What runs would do next, and which of that needs a person."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from reconciler.api.objects import ObjectKey
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredComponent, DesiredState
from reconciler.engine.runs import verdicts
from reconciler.engine.runs.recipes import with_fresh_secrets
from reconciler.plan.model import RunChange
from reconciler.plan.prune import is_mass_deletion
from reconciler.record.model import Record
from reconciler.record.runs import Recipe, Runs, SavedPlan


@dataclass(frozen=True)
class PendingRun:
    """A script's new steps, or a Terraform plan."""

    verdicts: list[RunChange]
    is_manual: bool
    approval_reason: str = ""
    """Why even `autoApprove` does not approve it, to follow "because"."""
    plan: SavedPlan | None = None
    precedes_a_loss: bool = False
    """The reason is that another component's destroy would undo this one's work."""

    @property
    def is_heal(self) -> bool:
        return self.plan is not None and self.plan.made_by == "drift"


def pending_runs_of(
    context: Context, desired: DesiredState, record: Record, starting: Collection[str]
) -> dict[str, PendingRun]:
    found = (
        (name, _pending_run(context, desired, component, component.release.recipe, record, name in starting))
        for name, component in desired.components.items()
        if component.action == "apply" and component.release and component.release.recipe
    )
    return {
        name: _as_a_newcomer(pending_run, name, context, desired, record) for name, pending_run in found if pending_run
    }


def _as_a_newcomer(
    pending_run: PendingRun, name: str, context: Context, desired: DesiredState, record: Record
) -> PendingRun:
    """Its first run waits even where the old name's removal is not planned yet, as while an output is unknown."""
    runs, release = record.runs.get(name) or Runs(), desired.components[name].release
    if runs.touched or name in record.releases or not (release and release.recipe):
        return pending_run
    approved = approved_deletions(desired, record)
    for component in (
        component
        for component in desired.components.values()
        if component.is_given_up and not approved & verdicts.keys_of(component.name)
    ):
        old = record.recipe_of(component.name)
        if not (old and record.runs.get(component.name, Runs()).touched and old.is_script == release.recipe.is_script):
            continue
        if (is_destroyed := bool(recipe_to_destroy(context, component, record))) or _are_alike(old, release.recipe):
            return replace(
                pending_run,
                approval_reason=_maybe_renamed(name, component.name, is_destroyed=is_destroyed),
                precedes_a_loss=is_destroyed,
            )
    if runs.presence == "Unknown":
        return replace(pending_run, approval_reason=f"the record was lost, and {name} may have run before")
    return pending_run


def _are_alike(old: Recipe, new: Recipe) -> bool:
    component, other = old.component, new.component
    if old.is_script:
        return component.deploy == other.deploy
    return (component.module, old.path, old.source) == (other.module, new.path, new.source)


def _maybe_renamed(new: str, old: str, *, is_destroyed: bool) -> str:
    harm = "whose destroy would then undo its work" if is_destroyed else "and would do its work a second time"
    return f"{new} may be a new name for {old}, {harm} (if so, give it renamedFrom: {old})"


def destroys_of(context: Context, desired: DesiredState, record: Record) -> list[RunChange]:
    """None while any component is unknown, as for objects."""
    if any(component.is_unknown for component in desired.components.values()):
        return []
    recipes = (recipe_to_destroy(context, component, record) for component in desired.components.values())
    return [verdicts.of_removal(recipe) for recipe in recipes if recipe]


def recipe_to_destroy(context: Context, component: DesiredComponent, record: Record) -> Recipe | None:
    """The latest that was begun, if the component is leaving and has something to run for that."""
    runs, recipe = record.runs.get(component.name), record.recipe_of(component.name)
    if not (component.is_leaving and runs and runs.touched and recipe) or (
        component.action == "prune" and not context.spec.prune
    ):
        return None
    if component.destroy_steps is not None and recipe.is_script:
        recipe = recipe.destroyed_by(component.destroy_steps)
    return recipe if recipe.component.destroy or not recipe.is_script else None


def destroy_risks(destroys: list[RunChange], context: Context, desired: DesiredState, record: Record) -> Iterator[str]:
    for verdict in destroys:
        component, recipe = (
            desired.components.get(verdict.declared.component),
            record.recipe_of(verdict.declared.component),
        )
        if not (component and recipe):
            continue
        for release in desired.releases if component.action == "prune" and recipe.is_script else ():
            if release.recipe and release.recipe.component.deploy == recipe.component.deploy:
                yield (
                    f"{release.component} has the steps of {component.name}, whose destroy steps may undo its work "
                    f"(for a rename, give it renamedFrom: {component.name})"
                )
        if successors := _successors_of(component, desired, record):
            yield _maybe_renamed(" or ".join(successors), component.name, is_destroyed=True)
        if dependents := _live_dependents(component.name, desired, record):
            yield f"it destroys {component.name}, which is still needed by {', '.join(dependents)}"
        if component.action == "prune" and not recipe.is_script:
            yield f"the component {component.name} has left the list, and all in its Terraform state would be destroyed"
        fresh = with_fresh_secrets(context, recipe).variables
        for name, place in recipe.secret_keys.items():
            if fresh.get(name) != recipe.variables.get(name):
                yield (
                    f"the Secret {place} has changed since {component.name} was deployed, and may misdirect its destroy"
                )


def _live_dependents(name: str, desired: DesiredState, record: Record) -> list[str]:
    """One that is left as it is goes on using what it was deployed with."""
    deployed = record.releases.keys() | record.rollouts.keys()
    return [
        component.name
        for component in desired.components.values()
        if component.name in deployed and not component.is_leaving
        if name
        in (
            component.traits if component.action == "apply" else record.traits.get(component.name, component.traits)
        ).depends_on
    ]


def with_successors(desired: DesiredState, record: Record) -> dict[str, Runs]:
    """A removal may come to light only after the newcomer has run, when nothing else shows that it is new."""
    return {
        name: runs.with_successors(_successors_of(desired.components[name], desired, record))
        if name in desired.components
        else runs
        for name, runs in record.runs.items()
    }


def approved_deletions(desired: DesiredState, record: Record) -> frozenset[ObjectKey]:
    """The approval of a destroy does not cover a successor that has arrived since."""
    succeeded = (
        name
        for name, runs in (record.runs.items() if record.deletions else ())
        if name in desired.components
        and set(_successors_of(desired.components[name], desired, record)) - set(runs.successors)
    )
    return record.deletions.difference(*map(verdicts.keys_of, succeeded))


def _successors_of(component: DesiredComponent, desired: DesiredState, record: Record) -> list[str]:
    """Any newcomer of its type, since steps and variables that hold a component's name change with it."""
    recipe, runs = record.recipe_of(component.name), record.runs.get(component.name)
    if component.action == "apply" or recipe is None or runs is None:
        return []
    arriving = (
        release.component
        for release in (desired.releases if component.is_given_up else ())
        if release.recipe and release.recipe.is_script == recipe.is_script and release.component not in record.releases
    )
    known = (name for name in runs.successors if name in desired.components and not desired.components[name].is_leaving)
    return sorted({*known, *arriving})


def wants_heal(context: Context, record: Record, name: str, runs: Runs) -> bool:
    """A plan is applied whole, so one snoozed or ignored attribute holds back all of it."""
    if runs.plan is None or runs.plan.made_by != "drift" or runs.failure or runs.checked_at is None:
        return False
    drift = verdicts.drift_of(name, runs.plan, context.policy(record))
    return drift == verdicts.of_plan(name, runs.plan) and (context.spec.drift.mode == "heal" or runs.heal_asked)


def _pending_run(
    context: Context,
    desired: DesiredState,
    component: DesiredComponent,
    recipe: Recipe,
    record: Record,
    is_starting: bool,
) -> PendingRun | None:
    assert component.release is not None
    runs, done = record.runs.get(component.name) or Runs(), record.releases.get(component.name)
    if recipe.is_script:
        is_new = is_starting and (done is None or done.digest != component.release.digest)
        return (
            PendingRun([verdicts.of_release(component.release, done)], not component.auto_approve) if is_new else None
        )
    plan = runs.plan
    if plan is None or plan.purpose != recipe.purpose or runs.is_plan_approved:
        return None
    if runs.attempt and runs.attempt.action != "drift":  # A heal goes on waiting while the next check runs.
        return None
    shown, lost = verdicts.of_plan(component.name, plan), plan.destroys
    if plan.made_by == "plan":
        # Whoever asked for a rollback could not yet see this plan.
        approval_reason = f"the rollback would delete or replace {lost[0]}" if desired.rollback_to and lost else ""
        return PendingRun(
            shown,
            bool(shown) and not component.auto_approve,
            approval_reason or _plan_risk(context, component, plan, record),
            plan,
        )
    if not wants_heal(context, record, component.name, runs):
        return None
    approval_reason = f"healing {component.name} would delete or replace {', '.join(lost[:3])}" if lost else ""
    # A module at a moving ref, or a data source, can bring changes that nobody made by hand or approved.
    return PendingRun(
        shown, not component.auto_approve and not all(change.drifted for change in plan.changes), approval_reason, plan
    )


def _plan_risk(context: Context, component: DesiredComponent, plan: SavedPlan, record: Record) -> str:
    policy, lost = context.policy(record), plan.destroys
    if lost and component.traits.protected:
        return f"it deletes or replaces {lost[0]} of the protected component {component.name}"
    if lost and not record.runs[component.name].touched:
        return f"it deletes or replaces {lost[0]}, from a state that may describe another cluster or Environment"
    if is_mass_deletion(len(lost), len(lost)):
        return f"it deletes or replaces {len(lost)} resources of {component.name}"
    undone = verdicts.drift_of(component.name, plan.model_copy(update={"made_by": "drift"}), policy)
    if snoozed := next((verdict for verdict in undone if verdict.snoozed_until), None):
        return f"it touches {snoozed.key}, which is snoozed"
    drifted = [change.address for change in plan.changes if change.drifted and change.address in lost]
    return f"undoing drift would delete or replace {drifted[0]}" if drifted else ""
