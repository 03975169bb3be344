"""What runs would do next, and which of that needs a person."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from reconciler.api.objects import ObjectKey
from reconciler.engine.context import Context
from reconciler.engine.goal import Aim, Goal
from reconciler.engine.runs import verdicts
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

    @property
    def is_heal(self) -> bool:
        return self.plan is not None and self.plan.made_by == "drift"


def asks_of(context: Context, goal: Goal, record: Record, starting: Collection[str]) -> dict[str, Ask]:
    found = (
        (name, _ask(context, goal, aim, aim.release.recipe, record, name in starting))
        for name, aim in goal.aims.items()
        if aim.want == "apply" and aim.release and aim.release.recipe
    )
    return {name: ask for name, ask in found if ask}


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


def doubts_about_removal(deletions: list[Verdict], goal: Goal, record: Record) -> Iterator[str]:
    for verdict in deletions:
        aim, recipe = goal.aims.get(verdict.declared.component), record.recipe_of(verdict.declared.component)
        if not (verdicts.is_about_a_run(verdict.key) and aim and recipe):
            continue
        if aim.want == "prune" and not recipe.is_script:
            yield f"the component {aim.name} has left the list, and all in its Terraform state would be destroyed"
        for release in goal.releases if aim.want == "prune" and recipe.is_script else ():
            if release.recipe and release.recipe.component.deploy == recipe.component.deploy:
                yield f"{release.component} has the steps of {aim.name}, whose destroy steps may undo its work"
        if successors := _successors_of(aim, goal, record):
            yield f"{' or '.join(successors)} may be a new name for {aim.name}, whose destroy would then undo its work"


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
        one.component
        for one in (goal.releases if aim.is_given_up else ())
        if one.recipe and one.recipe.is_script == recipe.is_script and one.component not in record.releases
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
    if snoozed := next((one for one in undone if one.snoozed_until), None):
        return f"it touches {snoozed.key}, which is snoozed"
    drifted = [change.address for change in plan.changes if change.drifted and change.address in lost]
    return f"undoing drift would delete or replace {drifted[0]}" if drifted else ""
