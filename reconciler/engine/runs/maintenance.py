"""The runs of components that are deployed: a script's stop and start, and Terraform's drift checks and heals."""

from dataclasses import dataclass

from reconciler.api import times
from reconciler.api.model import seconds
from reconciler.api.objects import digest
from reconciler.engine import graph
from reconciler.engine.desired import DesiredState
from reconciler.engine.outcome import Outcome, failing
from reconciler.engine.runs import approval
from reconciler.engine.runs.attempts import Attempts, error_of
from reconciler.errors import RunError
from reconciler.record.model import Record
from reconciler.record.runs import HARMLESS, RETRY_PLAN_AFTER, Recipe, RunAction, Runs

_CHECK_MAY_TAKE = 600


@dataclass(frozen=True)
class Maintenance:
    attempts: Attempts
    desired: DesiredState
    outcome: Outcome

    def advance(self) -> None:
        """From the record, so that it goes on while a commit waits or cannot be rendered."""
        ledger, stopping = self.attempts.ledger, self.attempts.context.spec.stopped
        record, edges = ledger.record, self.desired.edges
        order = graph.dependents_first(edges)
        unswitched: set[str] = set()

        def must_wait(name: str, other: str) -> bool:
            """A dependent stops first, and starts last."""
            dependent, dependency = (other, name) if stopping else (name, other)
            return dependency in graph.with_dependencies([dependent], edges)

        for name in order if stopping else reversed(order):
            recipe = _deployed_recipe(record, name)
            if recipe is None or self.desired.components[name].action != "apply":
                continue
            with failing(name, self.outcome, ledger):
                if not recipe.is_script:
                    self._look_after(recipe, record)
                elif (ledger.runs(name).presence == "Stopped") != stopping:
                    is_turn = not any(must_wait(name, other) for other in unswitched)
                    unswitched.add(name)
                    if is_turn and self._switched(recipe, stopping=stopping):
                        unswitched.remove(name)
                else:
                    self.attempts.withdraw(name)
        self.outcome.runs_left = bool(unswitched)

    def _switched(self, recipe: Recipe, *, stopping: bool) -> bool:
        name, ledger = recipe.component.name, self.attempts.ledger
        action: RunAction = "stop" if stopping else "start"
        steps = recipe.component.stop if stopping else recipe.component.start
        if waiting := self.attempts.begin(recipe, action, digest(steps)) if steps else self.attempts.busy(name):
            self.outcome.waits[name] = waiting
            return False
        ledger.note_runs(name, ledger.runs(name).switched(stopped=stopping))
        return True

    def _look_after(self, recipe: Recipe, record: Record) -> None:
        context, name = self.attempts.context, recipe.component.name
        runs = self.attempts.ledger.runs(name)
        if self.attempts.busy(name):
            return
        if runs.heal_asked and runs.failure:
            raise error_of(context, name, runs.failure)
        if runs.is_plan_approved and approval.wants_heal(context, record, name, runs):
            self.attempts.begin(recipe, "heal", recipe.purpose)
        elif _check_due_in(recipe, runs) <= 0:
            self.attempts.begin(recipe, "drift", recipe.purpose)


def next_due_in(record: Record) -> float | None:
    """When a pass will have something to start, though nothing has changed."""
    delays = []
    for name, runs in record.runs.items():
        recipe = _deployed_recipe(record, name)
        if recipe and not recipe.is_script:
            delays.append(_check_due_in(recipe, runs))
        elif runs.failure and runs.failure.action in HARMLESS:
            delays.append(RETRY_PLAN_AFTER - times.age(runs.failure.time))
    return min(delays, default=None)


def unchecked(record: Record) -> list[str]:
    """The Terraform components of whose drift nothing is known: a plan waits, or their checks have been held up."""
    recipes = {name: record.recipe_of(name) for name, runs in record.runs.items() if runs.touched}
    return [
        name
        for name, recipe in recipes.items()
        if recipe and not recipe.is_script
        if not record.runs[name].deployed or _check_due_in(recipe, record.runs[name]) < -_CHECK_MAY_TAKE
    ]


def drift_check_error(record: Record) -> RunError | None:
    """Why it is not known whether what Terraform made has drifted, or why it stays so."""
    for name, runs in record.runs.items():
        if runs.failure and runs.failure.action in ("drift", "heal"):
            what = "drift check" if runs.failure.action == "drift" else "heal"
            return RunError(f"the {what} of {name} failed: {runs.failure.message}")
    return None


def _deployed_recipe(record: Record, name: str) -> Recipe | None:
    release, runs = record.releases.get(name), record.runs.get(name)
    if release and release.recipe and runs and runs.deployed == release.recipe.purpose and name not in record.rollouts:
        return release.recipe
    return None


def _check_due_in(recipe: Recipe, runs: Runs) -> float:
    interval = seconds(recipe.component.drift_interval)
    return (min(interval, RETRY_PLAN_AFTER) if runs.failure else interval) - times.age(runs.checked_at)
