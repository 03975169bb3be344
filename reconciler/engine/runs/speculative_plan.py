"""Terraform's part of a diff: a plan that is shown and not saved."""

import secrets
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState
from reconciler.engine.runs import results, state_checks, verdicts
from reconciler.engine.runs.attempts import key_of
from reconciler.engine.runs.launch import speculative_plan_run
from reconciler.errors import ReconcilerError, RunError
from reconciler.plan.model import RunChange
from reconciler.plan.plan import Plan
from reconciler.record.model import Record
from reconciler.record.runs import Attempt, Recipe, Runs
from reconciler.record.store import THIS_PROCESS
from reconciler.runners.model import Failed, Running

_POLL_SECONDS = 0.1


def with_terraform(
    context: Context, desired: DesiredState, record: Record, plan: Plan, renamed: Mapping[str, str]
) -> Plan:
    """A module that has yet to be renamed has its state under the former name."""
    for recipe in (release.recipe for release in desired.releases if release.recipe and not release.recipe.is_script):
        name = recipe.component.name
        others = [verdict for verdict in plan.verdicts if verdict.declared.component != name]
        try:
            plan = replace(plan, verdicts=(*others, *_planned(context, recipe, record, renamed.get(name, name))))
        except ReconcilerError as error:
            plan = replace(plan, errors=(*plan.errors, error))
    return plan


def _planned(context: Context, recipe: Recipe, record: Record, state_of: str) -> list[RunChange]:
    name = recipe.component.name
    runs = record.runs.get(name) or Runs()
    state_checks.refuse_if_unsaved(context.owner, name, runs)
    is_deployed = runs.deployed == recipe.purpose
    attempt = Attempt(
        action="drift" if is_deployed else "plan",
        purpose=recipe.purpose,
        token=secrets.token_hex(6),
        recipe=recipe,
        process=THIS_PROCESS,
    )
    runner, key = context.runners.of(attempt), key_of(context, attempt)
    with ExitStack() as held:
        runner.start(key, speculative_plan_run(context, recipe, runs, held, state_of))
        held.callback(runner.release, key)
        while isinstance(state := runner.state(key), Running):
            time.sleep(_POLL_SECONDS)
    if state is None or isinstance(state, Failed):
        raise RunError(f"the plan of {name} failed: {state.message if state else 'it left no result'}")
    try:
        saved, _ = results.saved_plan(context, runs, attempt, state)
    except RunError as error:
        raise RunError(f"the plan of {name} failed: {error}") from None
    return verdicts.drift_of(name, saved, context.policy(record)) if is_deployed else verdicts.of_plan(name, saved)
