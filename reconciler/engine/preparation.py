"""What comes before a pass: the results of runs go on record, and the target is found, which may follow from them."""

from dataclasses import dataclass, replace

from reconciler.api.environment import SyncRequest
from reconciler.api.objects import Json
from reconciler.engine.context import Context
from reconciler.engine.runs import login, results, verdicts
from reconciler.engine.runs.attempts import age, alive_until, key_of
from reconciler.engine.runs.requests import answering
from reconciler.engine.targets import TargetChangedError, left_behind
from reconciler.errors import ReconcilerError
from reconciler.kube.kubeconfig import credentials_in
from reconciler.plan.model import Verdict
from reconciler.record.ledger import Ledger
from reconciler.record.model import Record
from reconciler.record.runs import Attempt, Runs
from reconciler.record.store import LOCK_SECONDS, THIS_PROCESS, Store
from reconciler.runners.model import Failed, Running, State
from reconciler.sync.labelled import claim_labelled

_LOST = "its run has gone without a result, and may have done some or all of its work"


@dataclass(frozen=True)
class Prepared:
    context: Context
    record: Record
    finished: list[Verdict]
    """What the runs that have just ended did."""


def prepare(context: Context, store: Store, request: SyncRequest | None) -> Prepared:
    """A `request` retries the runs that have failed, and looks for Terraform's drift."""
    finished: list[Verdict] = []
    if store.record.runs:
        store.refuse_if_locked()
        with Ledger(store, store.record) as ledger:
            for name in store.record.runs:
                finished += _collect(context, ledger, name)
            if request:
                ledger.update(lambda record: {"runs": answering(context, record, request).runs})
            context = located(context, ledger.record)
            if login.drop_if_refused(context, ledger):
                context = located(context, ledger.record)
            renewing = login.renew(context, ledger)
            _claim(context, ledger)
        if renewing:
            raise renewing
    else:
        context = located(context, store.record)
    return _after_any_move(context, store.record, finished)


def located(context: Context, record: Record) -> Context:
    """With the target that the spec names in place of the home cluster."""
    if context.atlas is None or context.target is None:
        return context
    at_home = context.at_home or context.target
    location = context.atlas.locate(context.owner, context.spec.target, record, at_home)
    if location.remote:
        context.masker.learn(*credentials_in(location.remote.kubeconfig))
    return replace(context, owner=location.owner, target=location.cluster, at_home=at_home, location=location)


def _after_any_move(context: Context, record: Record, finished: list[Verdict]) -> Prepared:
    move = context.location.move_from(record) if context.location else ""
    if move and context.spec.teardown:
        raise TargetChangedError(f"nothing is destroyed, because {move}. Put the old target back first.")
    return Prepared(replace(context, move=move), left_behind(record) if move else record, finished)


def _collect(context: Context, ledger: Ledger, name: str) -> list[Verdict]:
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
    ledger.note_runs(name, after)
    ledger.checkpoint()  # The run holds the only other copy of its result.
    context.runners.of(attempt).release(key_of(context, attempt))
    return done


def _state_of(context: Context, attempt: Attempt) -> State | None:
    if attempt.process in (None, THIS_PROCESS):
        return context.runners.of(attempt).state(key_of(context, attempt))
    return Running(f"running in {attempt.process}") if age(attempt.alive_until) < 0 else Failed(_LOST)


def _done_by(attempt: Attempt, runs: Runs, record: Record) -> list[Verdict]:
    name = attempt.recipe.component.name
    if attempt.action in ("apply", "heal", "destroy") and runs.plan:
        return verdicts.of_plan(name, runs.plan)
    if attempt.action == "destroy":
        return [replace(verdicts.of_removal(attempt.recipe), note="")]
    return [verdicts.of_run(attempt.recipe, is_first=name not in record.releases)] if attempt.action == "deploy" else []


def _claim(context: Context, ledger: Ledger) -> None:
    record, location = ledger.record, context.location
    if location and (location.error or location.move_from(record)):
        return
    for name, runs in record.runs.items():
        recipe = record.recipe_of(name)
        if runs.search_due and not runs.attempt and recipe and not context.spec.suspend:
            found: list[Json] = []
            try:
                namespaces = {recipe.namespace, context.owner.namespace}
                found = claim_labelled(context.cluster, context.owner, name, namespaces, record.objects)
            except ReconcilerError as error:
                if error.reason != "Forbidden":
                    raise
            ledger.note_runs(name, runs.but(found=found, search_due=False))
