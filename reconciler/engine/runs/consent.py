"""What runs would do next, and which of that needs a person."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from reconciler.api.objects import ObjectKey
from reconciler.engine.context import Context
from reconciler.engine.goal import Aim, Goal
from reconciler.engine.runs import verdicts
from reconciler.engine.runs.secrecy import with_fresh_secrets
from reconciler.plan.model import Verdict
from reconciler.plan.prune import is_mass_deletion
from reconciler.record.model import Record
from reconciler.record.runs import Recipe, Runs, SavedPlan


@dataclass(frozen=True)
class Ask:
    """A script's new steps, or a Terraform plan."""

    verdicts: list[Verdict]
    is_manual: bool
    doubt: str = ""
    """Why even `autoApprove` does not approve it, to follow "because"."""
    plan: SavedPlan | None = None
    precedes_a_loss: bool = False
    """The doubt is that another component's destroy would undo this one's work."""

    @property
    def is_heal(self) -> bool:
        return self.plan is not None and self.plan.made_by == "drift"


def asks_of(context: Context, goal: Goal, record: Record, starting: Collection[str]) -> dict[str, Ask]:
    found = (
        (name, _ask(context, goal, aim, aim.release.recipe, record, name in starting))
        for name, aim in goal.aims.items()
        if aim.want == "apply" and aim.release and aim.release.recipe
    )
    return {name: _as_a_newcomer(ask, name, context, goal, record) for name, ask in found if ask}


def _as_a_newcomer(ask: Ask, name: str, context: Context, goal: Goal, record: Record) -> Ask:
    """Its first run waits even where the old name's removal is not planned yet, as while an output is unknown."""
    runs, release = record.runs.get(name) or Runs(), goal.aims[name].release
    if runs.touched or name in record.releases or not (release and release.recipe):
        return ask
    approved = approved_deletions(goal, record)
    for aim in (aim for aim in goal.aims.values() if aim.is_given_up and not approved & verdicts.keys_of(aim.name)):
        old = record.recipe_of(aim.name)
        if not (old and record.runs.get(aim.name, Runs()).touched and old.is_script == release.recipe.is_script):
            continue
        if (is_destroyed := bool(recipe_to_destroy(context, aim, record))) or _are_alike(old, release.recipe):
            return replace(
                ask, doubt=_maybe_renamed(name, aim.name, is_destroyed=is_destroyed), precedes_a_loss=is_destroyed
            )
    if runs.may_have_run:
        return replace(ask, doubt=f"the record was lost, and {name} may have run before")
    return ask


def _are_alike(old: Recipe, new: Recipe) -> bool:
    component, other = old.component, new.component
    if old.is_script:
        return component.deploy == other.deploy
    return (component.module, old.path, old.source) == (other.module, new.path, new.source)


def _maybe_renamed(new: str, old: str, *, is_destroyed: bool) -> str:
    harm = "whose destroy would then undo its work" if is_destroyed else "and would do its work a second time"
    return f"{new} may be a new name for {old}, {harm} (if so, give it renamedFrom: {old})"


def removals_of(context: Context, goal: Goal, record: Record) -> list[Verdict]:
    """None while any component is unknown, as for objects."""
    if any(aim.is_unknown for aim in goal.aims.values()):
        return []
    recipes = (recipe_to_destroy(context, aim, record) for aim in goal.aims.values())
    return [verdicts.of_removal(recipe) for recipe in recipes if recipe]


def recipe_to_destroy(context: Context, aim: Aim, record: Record) -> Recipe | None:
    """The latest that was begun, if the component is leaving and has something to run for that."""
    runs, recipe = record.runs.get(aim.name), record.recipe_of(aim.name)
    if not (aim.is_leaving and runs and runs.touched and recipe) or (aim.want == "prune" and not context.spec.prune):
        return None
    if aim.destroy_steps is not None and recipe.is_script:
        recipe = recipe.destroyed_by(aim.destroy_steps)
    return recipe if recipe.component.destroy or not recipe.is_script else None


def doubts_about_removal(deletions: list[Verdict], context: Context, goal: Goal, record: Record) -> Iterator[str]:
    for verdict in deletions:
        aim, recipe = goal.aims.get(verdict.declared.component), record.recipe_of(verdict.declared.component)
        if not (verdicts.is_about_a_run(verdict.key) and aim and recipe):
            continue
        for release in goal.releases if aim.want == "prune" and recipe.is_script else ():
            if release.recipe and release.recipe.component.deploy == recipe.component.deploy:
                yield (
                    f"{release.component} has the steps of {aim.name}, whose destroy steps may undo its work "
                    f"(for a rename, give it renamedFrom: {aim.name})"
                )
        if successors := _successors_of(aim, goal, record):
            yield _maybe_renamed(" or ".join(successors), aim.name, is_destroyed=True)
        if dependents := _live_dependents(aim.name, goal, record):
            yield f"it destroys {aim.name}, which is still needed by {', '.join(dependents)}"
        if aim.want == "prune" and not recipe.is_script:
            yield f"the component {aim.name} has left the list, and all in its Terraform state would be destroyed"
        fresh = with_fresh_secrets(context, recipe).variables
        for name, place in recipe.secret_keys.items():
            if fresh.get(name) != recipe.variables.get(name):
                yield f"the Secret {place} has changed since {aim.name} was deployed, and may misdirect its destroy"


def _live_dependents(name: str, goal: Goal, record: Record) -> list[str]:
    """One that is left as it is goes on using what it was deployed with."""
    deployed = record.releases.keys() | record.rollouts.keys()
    return [
        aim.name
        for aim in goal.aims.values()
        if aim.name in deployed and not aim.is_leaving
        if name in (aim.traits if aim.want == "apply" else record.traits.get(aim.name, aim.traits)).depends_on
    ]


def with_successors(goal: Goal, record: Record) -> dict[str, Runs]:
    """A removal may come to light only after the newcomer has run, when nothing else shows that it is new."""
    return {
        name: runs.but(successors=_successors_of(goal.aims[name], goal, record)) if name in goal.aims else runs
        for name, runs in record.runs.items()
    }


def approved_deletions(goal: Goal, record: Record) -> frozenset[ObjectKey]:
    """The approval of a destroy does not cover a successor that has arrived since."""
    succeeded = (
        name
        for name, runs in (record.runs.items() if record.deletions else ())
        if name in goal.aims and set(_successors_of(goal.aims[name], goal, record)) - set(runs.successors)
    )
    return record.deletions.difference(*map(verdicts.keys_of, succeeded))


def _successors_of(aim: Aim, goal: Goal, record: Record) -> list[str]:
    """Any newcomer of its type, since steps and variables that hold a component's name change with it."""
    recipe, runs = record.recipe_of(aim.name), record.runs.get(aim.name)
    if aim.want == "apply" or recipe is None or runs is None:
        return []
    arriving = (
        release.component
        for release in (goal.releases if aim.is_given_up else ())
        if release.recipe and release.recipe.is_script == recipe.is_script and release.component not in record.releases
    )
    known = (name for name in runs.successors if name in goal.aims and not goal.aims[name].is_leaving)
    return sorted({*known, *arriving})


def wants_heal(context: Context, record: Record, name: str, runs: Runs) -> bool:
    """A plan is applied whole, so one snoozed or ignored attribute holds back all of it."""
    if runs.plan is None or runs.plan.made_by != "drift" or runs.failure or runs.checked_at is None:
        return False
    drift = verdicts.drift_of(name, runs.plan, context.policy(record))
    return drift == verdicts.of_plan(name, runs.plan) and (context.spec.drift.mode == "heal" or runs.heal_asked)


def _ask(context: Context, goal: Goal, aim: Aim, recipe: Recipe, record: Record, is_starting: bool) -> Ask | None:
    assert aim.release is not None
    runs, done = record.runs.get(aim.name) or Runs(), record.releases.get(aim.name)
    if recipe.is_script:
        is_new = is_starting and (done is None or done.digest != aim.release.digest)
        return Ask([verdicts.of_release(aim.release, done)], not aim.auto_approve) if is_new else None
    plan = runs.plan
    if plan is None or plan.purpose != recipe.purpose or plan.digest == runs.approved:
        return None
    if runs.attempt and runs.attempt.action != "drift":  # A heal goes on waiting while the next check runs.
        return None
    shown, lost = verdicts.of_plan(aim.name, plan), plan.destroys
    if plan.made_by == "plan":
        # Whoever asked for a rollback could not yet see this plan.
        doubt = f"the rollback would delete or replace {lost[0]}" if goal.rollback_to and lost else ""
        return Ask(shown, bool(shown) and not aim.auto_approve, doubt or _doubt(context, aim, plan, record), plan)
    if not wants_heal(context, record, aim.name, runs):
        return None
    doubt = f"healing {aim.name} would delete or replace {', '.join(lost[:3])}" if lost else ""
    # A module at a moving ref, or a data source, can bring changes that nobody made by hand or approved.
    return Ask(shown, not aim.auto_approve and not all(change.drifted for change in plan.changes), doubt, plan)


def _doubt(context: Context, aim: Aim, plan: SavedPlan, record: Record) -> str:
    policy, lost = context.policy(record), plan.destroys
    if lost and aim.traits.protected:
        return f"it deletes or replaces {lost[0]} of the protected component {aim.name}"
    if lost and not record.runs[aim.name].touched:
        return f"it deletes or replaces {lost[0]}, from a state that may describe another cluster or Environment"
    if is_mass_deletion(len(lost), len(lost)):
        return f"it deletes or replaces {len(lost)} resources of {aim.name}"
    undone = verdicts.drift_of(aim.name, plan.model_copy(update={"made_by": "drift"}), policy)
    if snoozed := next((verdict for verdict in undone if verdict.snoozed_until), None):
        return f"it touches {snoozed.key}, which is snoozed"
    drifted = [change.address for change in plan.changes if change.drifted and change.address in lost]
    return f"undoing drift would delete or replace {drifted[0]}" if drifted else ""
