"""What comes before a pass: the results of runs go on record, and the target is found, which may follow from them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from reconciler.api.environment import SyncRequest
from reconciler.engine.context import Context
from reconciler.engine.runs import findings, login, renames, results, verdicts
from reconciler.engine.runs.attempts import age, alive_until, key_of
from reconciler.engine.runs.requests import answering
from reconciler.engine.runs.secrecy import with_secret_outputs
from reconciler.engine.targets import TargetChangedError, left_behind
from reconciler.errors import ClusterError
from reconciler.plan.model import RunChange
from reconciler.record.ledger import Ledger
from reconciler.record.model import Record
from reconciler.record.runs import Attempt, Leftover, Runs
from reconciler.record.store import LOCK_SECONDS, THIS_PROCESS, Store
from reconciler.runners.model import Failed, RunKey, Running, RunState

_LOST = "its run has gone without a result, and may have done some or all of its work"
_SEARCH_AGAIN_AFTER = 120


@dataclass(frozen=True)
class PreparedPass:
    context: Context
    record: Record
    finished: list[RunChange]
    """What the runs that have just ended did."""


def prepare(
    context: Context,
    store: Store,
    request: SyncRequest | None,
    confirm_rename: Callable[[str, str], None] = lambda old, new: None,
) -> PreparedPass:
    """A `request` retries the runs that have failed, and looks for Terraform's drift."""
    finished: list[RunChange] = []
    if store.record.runs or any(component.renamed_from for component in context.components):
        store.refuse_if_locked()
        with Ledger(store, store.record) as ledger:
            for name in store.record.runs:
                _tidy_up(context, ledger, name)
                finished += _collect(context, ledger, name)
            renamed = [] if context.spec.suspend else renames.carry_out(context, ledger, confirm_rename)
            finished += renamed
            ledger.update(lambda record: {"runs": with_secret_outputs(context, record).runs})
            if request:
                ledger.update(lambda record: {"runs": answering(context, record, request).runs})
            context = context.located(ledger.record)
            if login.drop_if_refused(context, ledger):
                context = context.located(ledger.record)
            renewing = login.renew(context, ledger)
            _search(context, ledger, {verdict.key.name for verdict in renamed}, asked=request is not None)
        if renewing:
            raise renewing
    else:
        context = context.located(store.record)
    return _after_any_move(context, store.record, finished)


def _after_any_move(context: Context, record: Record, finished: list[RunChange]) -> PreparedPass:
    move = context.move_from(record)
    if move and context.spec.teardown:
        raise TargetChangedError(f"nothing is destroyed, because {move}. Put the old target back first.")
    return PreparedPass(context, left_behind(record) if move else record, finished)


def _collect(context: Context, ledger: Ledger, name: str) -> list[RunChange]:
    runs = ledger.runs(name)
    if (attempt := runs.attempt) is None:
        return []
    state = _state_of(context, attempt)
    if state is None and not attempt.started:
        return []
    if isinstance(state, Running):
        context.memory.run_progress[name] = state.message
        is_ours = attempt.process == THIS_PROCESS and age(attempt.alive_until) > -LOCK_SECONDS / 2
        update = {"started": True} | ({"alive_until": alive_until()} if is_ours else {})
        ledger.note_runs(name, runs.but(attempt=attempt.model_copy(update=update)))
        return []
    after = results.concluded(context, runs, attempt, state or Failed(_LOST))
    context.masker.learn(*after.secrets)
    done = [] if after.failure or isinstance(state, Failed) else _done_by(attempt, runs, ledger.record)
    for verdict in done if attempt.action != "heal" else ():
        ledger.note_change("ran" if attempt.recipe.is_script else "applied", verdict.key)
    is_job = attempt.process is None
    ledger.note_runs(
        name, after.but(leftover=Leftover(action=attempt.action, token=attempt.token)) if is_job else after
    )
    ledger.checkpoint()  # The run holds the only other copy of its result.
    if is_job:
        _tidy_up(context, ledger, name)
    else:
        context.runners.of(attempt).release(key_of(context, attempt))
    return done


def _tidy_up(context: Context, ledger: Ledger, name: str) -> None:
    """What a crash or a refusal leaves undone stays on record for the next pass."""
    runs = ledger.runs(name)
    if left := runs.leftover:
        with suppress(ClusterError):
            context.runners.jobs.release(RunKey(context.owner, name, left.action, left.token))
            ledger.note_runs(name, runs.but(leftover=None))


def _state_of(context: Context, attempt: Attempt) -> RunState | None:
    if attempt.process in (None, THIS_PROCESS):
        return context.runners.of(attempt).state(key_of(context, attempt))
    if age(attempt.alive_until) < 0:
        return Running(f"running in {attempt.process}")
    local = context.runners.local  # A command that was killed on this machine has left what its run exported.
    return (local and local.state(key_of(context, attempt))) or Failed(_LOST)


def _done_by(attempt: Attempt, runs: Runs, record: Record) -> list[RunChange]:
    name = attempt.recipe.component.name
    if attempt.action in ("apply", "heal", "destroy") and runs.plan:
        return verdicts.of_plan(name, runs.plan)
    if attempt.action == "destroy":
        return [replace(verdicts.of_removal(attempt.recipe), note="")]
    return [verdicts.of_run(attempt.recipe, is_first=name not in record.releases)] if attempt.action == "deploy" else []


def _search(context: Context, ledger: Ledger, renamed: set[str], *, asked: bool) -> None:
    record, location = ledger.record, context.location
    if context.spec.suspend or (location and (location.error or location.move_from(record))):
        return
    for name, runs in record.runs.items():
        recipe, gap = record.recipe_of(name), runs.search_gap
        is_due = (asked or age(gap.time) >= _SEARCH_AGAIN_AFTER) if gap else runs.search_due
        if name in renamed and runs.found:  # They get its new name, by which its own steps may look for them.
            runs, is_due = findings.before_run(context, runs, "destroy").but(search_due=True), True
        if is_due and recipe and not runs.attempt:
            ledger.note_runs(name, findings.searched(context, record, recipe, runs))
