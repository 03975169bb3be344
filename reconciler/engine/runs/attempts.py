"""Starts a run at most once, and never beside another of its component."""

import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta

from reconciler.api import times
from reconciler.engine.context import Context
from reconciler.engine.runs import findings
from reconciler.engine.runs.launch import run_for
from reconciler.errors import InvalidInputError, RunError
from reconciler.record.ledger import Ledger
from reconciler.record.runs import Attempt, Recipe, RunAction, RunFailure, Runs
from reconciler.record.store import LOCK_SECONDS, THIS_PROCESS
from reconciler.runners.model import RunKey

# A plan changes nothing, so it alone is tried again unasked.
HARMLESS: tuple[RunAction, ...] = ("plan", "drift", "destroy-plan")
RETRY_PLAN_AFTER = 120


def key_of(context: Context, attempt: Attempt) -> RunKey:
    return RunKey(context.owner, attempt.recipe.component.name, attempt.action, attempt.token)


def alive_until() -> str:
    return times.stamp(times.now() + timedelta(seconds=LOCK_SECONDS))


def age(stamp: str | None) -> float:
    then = times.parse_stamp(stamp)
    return (times.now() - then).total_seconds() if then else float("inf")


def error_of(context: Context, name: str, failure: RunFailure) -> RunError:
    owner, is_local = context.owner, context.runners.local is not None
    again = (
        "Run this again to retry it." if is_local else f"To retry it: reconciler sync {owner.name} -n {owner.namespace}"
    )
    return RunError(f"the {failure.action} of {name} failed: {failure.message}\n{again}")


@dataclass(frozen=True)
class Attempts:
    context: Context
    ledger: Ledger

    def busy(self, name: str) -> str | None:
        """What the component's run is doing, if one has been started."""
        attempt = self.ledger.runs(name).attempt
        if attempt is None or not attempt.started:
            return None
        return f"{attempt.action}: {self.context.memory.run_progress.get(name, 'starting')}"

    def begin(self, recipe: Recipe, action: RunAction, purpose: str) -> str:
        """Gives what there is to wait for. Raises if this very run has failed before."""
        context, name = self.context, recipe.component.name
        if busy := self.busy(name):
            return busy
        runs = self.ledger.runs(name)
        failure = runs.failure
        if failure and _stands_in_the_way(failure, action, purpose):
            raise error_of(context, name, failure)
        is_local = context.runners.local is not None
        if not (is_local or context.runners.helper_image):
            raise InvalidInputError(f"{name} runs as a Job, for which the daemon needs --helper-image")
        attempt = self._attempt(runs, recipe, action, purpose, THIS_PROCESS if is_local else None)
        with ExitStack() as held:
            run = run_for(context, attempt.recipe, action, runs, held)
            runs = findings.before_run(context, runs, action)
            context.check_halt()
            self.ledger.note_runs(name, _begun(runs, attempt))
            self.ledger.checkpoint()
            context.runners.of(attempt).start(key_of(context, attempt), run)
        self.ledger.note_runs(name, _begun(runs, attempt.model_copy(update={"started": True})))
        context.memory.run_progress.pop(name, None)
        return f"{action}: starting"

    def withdraw(self, name: str) -> None:
        """Gives up a run that could not be started and is no longer wanted."""
        runs = self.ledger.runs(name)
        if (attempt := runs.attempt) is None or attempt.started:
            return
        runner, key = self.context.runners.of(attempt), key_of(self.context, attempt)
        if runner.state(key) is None:
            self.context.check_halt()
            runner.release(key)
            runs = runs.but(attempt=None, found_before=runs.found_before if runs.search_due else None)
        else:  # A request that timed out has got through after all.
            runs = runs.but(attempt=attempt.model_copy(update={"started": True}))
        self.ledger.note_runs(name, runs)

    def _attempt(self, runs: Runs, recipe: Recipe, action: RunAction, purpose: str, process: str | None) -> Attempt:
        """One whose start is unconfirmed keeps its token, so that starting it again cannot make a second run."""
        if unconfirmed := runs.attempt:
            if (unconfirmed.action, unconfirmed.purpose, unconfirmed.process) == (action, purpose, process):
                return unconfirmed
            self.context.runners.of(unconfirmed).release(key_of(self.context, unconfirmed))
        token, until = secrets.token_hex(6), alive_until() if process else None
        return Attempt(action=action, purpose=purpose, token=token, recipe=recipe, process=process, alive_until=until)


def _stands_in_the_way(failure: RunFailure, action: RunAction, purpose: str) -> bool:
    if failure.purpose != purpose or action == "drift":
        return False
    if failure.action in HARMLESS:
        return failure.action == action and age(failure.time) < RETRY_PLAN_AFTER
    return failure.action == action or (failure.action, action) in (("apply", "plan"), ("destroy", "destroy-plan"))


def _begun(runs: Runs, attempt: Attempt) -> Runs:
    runs = runs.but(attempt=attempt, failure=None)
    if attempt.action in ("deploy", "apply", "destroy"):
        # From here on, the last deploy no longer describes what exists.
        return runs.but(deployed="", touched=True, begun=attempt.recipe)
    if attempt.action == "drift":  # A request to heal holds for the check that it brought about, and no later one.
        return runs.but(heal_asked=runs.heal_asked and runs.checked_at is None)
    return runs.but(plan=None, checked_at=None) if attempt.action in ("plan", "destroy-plan") else runs
