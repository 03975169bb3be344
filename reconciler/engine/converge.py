"""Loops over passes until an environment is applied, for a caller that may wait. The daemon is woken instead."""

import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from reconciler.api.environment import SyncRequest
from reconciler.api.model import seconds
from reconciler.engine import stopping
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState, desired_state_of
from reconciler.engine.outcome import WHOLE_PLAN, Outcome
from reconciler.engine.passes import ComponentPlanner, PassOptions, run_pass, starting_record
from reconciler.engine.preparation import PreparedPass, answering, prepare
from reconciler.engine.proposal import Proposal, lasting_notes
from reconciler.engine.rollout import await_health
from reconciler.engine.runs.attempts import is_under_way_here
from reconciler.engine.runs.login import LoggingInError
from reconciler.engine.supersede import SupersedeCheck
from reconciler.errors import ClusterError, LockedError, UnhealthyError
from reconciler.plan.plan import Plan
from reconciler.record.ledger import Ledger
from reconciler.record.model import Record
from reconciler.record.store import LOCK_SECONDS, Store
from reconciler.sync import results

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Prompter:
    """The person, or the script, that asked."""

    confirm: Callable[[Plan, bool], None]
    """Raises unless the plan may be applied. It is also told whether hooks would run."""
    confirm_rename: Callable[[str, str], None]
    """A rename is recorded before there can be a plan."""
    note: Callable[[Iterable[str]], None]
    report: Callable[[Outcome], None]
    waiting: Callable[[str], None]


def converge(
    context: Context, store: Store, prompter: Prompter, options: PassOptions, *, force: bool = False
) -> tuple[DesiredState, Outcome]:
    """Returns the last pass, which has an error if the environment could not be completed."""
    try:
        return _passes(context, store, prompter, replace(options, confirm=partial(_confirm, prompter)), force=force)
    except KeyboardInterrupt:
        if context.can_run and (local := context.can_run.local) and local.interrupt():
            why = "Stopping. The runs under way finish and record what they have begun, which can take minutes."
            _await_own_runs(context, store, prompter, why)
        raise


def _passes(
    context: Context, store: Store, prompter: Prompter, options: PassOptions, *, force: bool
) -> tuple[DesiredState, Outcome]:
    request: SyncRequest | None = SyncRequest(id=secrets.token_hex(6))
    left: Record | None = None
    while True:
        _await_lock(store, prompter)
        supersede_check = SupersedeCheck(left, store.record) if left else None
        try:
            prepared = _prepared(context, store, prompter, request, force=force)
            prompter.report(Outcome(ran=prepared.finished))
            desired = desired_state_of(prepared.context, prepared.record, store)
            if supersede_check and (superseded := supersede_check.error(prepared.context, desired)):
                why = "Another command has taken over. This one stops once its runs have ended."
                _await_own_runs(context, store, prompter, why)
                return desired, Outcome(errors={WHOLE_PLAN: superseded})
            first = replace(options, everything=True, retry=True, record_may_be_lost=options.deleting)
            try:
                planner = ComponentPlanner(desired)
                outcome = run_pass(
                    prepared.context, store, planner, first if request else options, prepared.record
                ).outcome
                prompter.report(outcome)
            finally:
                left = store.record
        except (LoggingInError, LockedError) as pending:
            if not store.record.runs:  # Nobody holds the lock while a run goes on, so others may write meanwhile.
                raise
            prompter.waiting(str(pending))
            time.sleep(_POLL_SECONDS)
            continue
        context = prepared.context
        if context.spec.teardown or not stopping.needs_switch(context, prepared.record):
            request = None
        if outcome.running:
            for name, message in outcome.waits.items():
                prompter.waiting(f"{name} {message}")
            time.sleep(0 if outcome.again else _POLL_SECONDS)
        elif outcome.is_complete or not _may_go_on(context, outcome, prompter):
            return desired, outcome


def _prepared(
    context: Context, store: Store, prompter: Prompter, request: SyncRequest | None, *, force: bool
) -> PreparedPass:
    prepared = prepare(context, store, request, prompter.confirm_rename)
    context, record = prepared.context, prepared.record
    if request and force:  # Not stored before the pass, which the user may yet refuse.
        record = answering(context, record, SyncRequest(id=f"{request.id}-force", force=True))
    return replace(prepared, record=starting_record(context, record))


def _confirm(prompter: Prompter, proposal: Proposal) -> None:
    prompter.confirm(proposal.plan, proposal.runs_hooks)
    prompter.note(lasting_notes(proposal.desired, proposal.record, proposal.starts))
    prompter.note([f"Take care: {proposal.move}."] if proposal.move else [])


def _await_own_runs(context: Context, store: Store, prompter: Prompter, why: str) -> None:
    """They would end with this process, half done and with no result on record."""
    context = replace(context, components=[], spec=context.spec.model_copy(update={"suspend": True}))
    while any(is_under_way_here(context, runs) for runs in store.record.runs.values()):
        prompter.waiting(why)
        time.sleep(_POLL_SECONDS)
        _await_lock(store, prompter)
        with suppress(LockedError):
            prompter.report(Outcome(ran=prepare(context, store, None).finished))


def await_healthy(context: Context, store: Store, desired: DesiredState, prompter: Prompter) -> None:
    context = context.located(store.record)
    try:
        _await_components(context, store, desired, prompter)
    finally:
        if jobs := results.unknown(store.record):
            with (
                suppress(ClusterError, LockedError),
                Ledger(store, store.load()) as ledger,
            ):  # Or the next apply does it.
                results.collect(context.cluster, ledger, context.check_halt, context.masker, jobs)


def _await_components(context: Context, store: Store, desired: DesiredState, prompter: Prompter) -> None:
    components = [
        component for component in desired.components.values() if component.action == "apply" and component.release
    ]
    while components:
        waits = {
            component.name: await_health(
                context, component, component.release.objects if component.release else (), store.record
            )
            for component in components
        }
        components = [component for component in components if waits[component.name]]
        for component in components:
            prompter.waiting(f"{component.name} waits for {waits[component.name]}")
        time.sleep(_POLL_SECONDS if components else 0)


def _may_go_on(context: Context, outcome: Outcome, prompter: Prompter) -> bool:
    if WHOLE_PLAN in outcome.errors or outcome.again:
        return WHOLE_PLAN not in outcome.errors
    if not outcome.waits and (outcome.errors or outcome.unhealthy):
        outcome.errors |= outcome.unhealthy
        return False
    stalled = [
        f"{component.name} {component.message}"
        for component in outcome.components
        if component.state in ("Progressing", "Waiting")
    ]
    if not outcome.waits and context.memory.waited(tuple(stalled)) > seconds(context.spec.timeout):
        outcome.errors[WHOLE_PLAN] = UnhealthyError(f"after {context.spec.timeout}, {'; '.join(stalled)}")
        return False
    for message in stalled:
        prompter.waiting(message)
    time.sleep(_POLL_SECONDS)
    return True


def _await_lock(store: Store, prompter: Prompter) -> None:
    """Long enough for the lock of a killed process to lapse. One that is still renewed is then an error."""
    deadline = time.monotonic() + LOCK_SECONDS + 2
    store.load()
    while (holder := store.locked_by) and time.monotonic() < deadline:
        prompter.waiting(f"{store.owner} is locked by {holder}")
        time.sleep(_POLL_SECONDS)
        store.load()
    store.refuse_if_locked()
