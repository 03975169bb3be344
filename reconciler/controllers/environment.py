"""Reconciles an Environment with Git: one pass of the engine."""

import time
from collections.abc import Sequence
from dataclasses import replace

import structlog

from reconciler.controllers import finalizer, pacing
from reconciler.controllers.approvals import Approvals
from reconciler.controllers.contexts import context_of
from reconciler.controllers.dependencies import after_dependencies
from reconciler.controllers.managed import Managed, SyncResult
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState, desired_state_of
from reconciler.engine.history import attributed_commit
from reconciler.engine.passes import ComponentPlanner, PassOptions, run_pass
from reconciler.engine.preparation import prepare
from reconciler.engine.runs.login import LoggingInError
from reconciler.errors import HaltedError, InvalidInputError, combine
from reconciler.plan.model import Change, RunChange
from reconciler.record.model import Record
from reconciler.report.resources import summary

log = structlog.get_logger()

_LOGIN_POLL = 1


def reconcile_environment(managed: Managed, approvals: Approvals) -> None:
    generation, previous = managed.generation, managed.sync
    try:
        with managed.syncing(generation):
            _reconcile(managed, approvals, generation)
    finally:
        if pacing.has_changed(managed, previous):
            managed.services.wake_drift(managed.owner, 0)  # It checks what was written, and publishes the status.
    if managed.sync and managed.sync is not previous:
        pacing.plan_next(managed, managed.sync, previous)


def _reconcile(managed: Managed, approvals: Approvals, generation: int) -> None:
    spec, deleting = managed.spec, managed.is_being_deleted
    destroys = spec is not None and spec.deletion_policy == "destroy" and not managed.is_observing
    if deleting:
        if finalizer.is_held(managed) and ((spec and not destroys) or finalizer.namespace_is_terminating(managed)):
            finalizer.set_held(managed, False)
            return
        if not finalizer.is_held(managed):
            return
    if managed.spec_error or spec is None:
        raise managed.spec_error or InvalidInputError("the spec is not valid")
    if deleting:
        spec = spec.model_copy(update={"teardown": True, "selective_reconcile": None})
    elif not managed.services.settings.read_only:  # Such a daemon has no right to, and may be so only for a while.
        finalizer.set_held(managed, destroys)
    _follow_git(managed, context_of(managed, spec), approvals, generation)
    result = managed.sync
    if deleting and result and result.spec is spec and result.outcome and result.outcome.is_complete:
        finalizer.set_held(managed, False)


def _follow_git(managed: Managed, context: Context, approvals: Approvals, generation: int) -> None:
    spec, store = context.spec, managed.store
    request = spec.requests.sync.id if spec.requests.sync else None
    asked = request not in (None, managed.acknowledged)
    given = approvals.of(managed.owner, managed.uid)
    if spec.drift.mode == "observe":
        desired = desired_state_of(_noted(managed, context.located(Record())), Record())
        managed.sync = SyncResult(generation, spec, desired, error=combine(desired.errors), request=request)
        return
    at_rest = pacing.is_at_rest(managed, generation) and not asked
    with managed.writing:
        if not at_rest:
            _reload(managed)
        try:
            prepared = prepare(context, store, spec.requests.sync if asked else None)
        except LoggingInError:
            managed.services.wake_sync(managed.owner, _LOGIN_POLL)
            return
        context = _noted(managed, prepared.context)
        ran = _note_heals(managed, prepared.finished)
    # Fetching and rendering are slow, and heals must not wait for them.
    desired = after_dependencies(managed, context, desired_state_of(context, prepared.record, store), prepared.record)
    _announce(managed, ran, context, desired, prepared.record)
    with managed.writing:
        if managed.generation != generation:
            return  # A snooze or a protection may have come meanwhile. The new spec has queued a pass of its own.
        last = managed.sync
        if (
            last
            and not asked
            and pacing.still_holds(managed, last, pacing.inputs_of(managed, generation, desired, given))
        ):
            managed.sync = replace(last, spec=spec, desired=desired)
            return
        if at_rest and _reload(managed):
            managed.services.wake_sync(managed.owner, 0)
            return
        applied = store.record.objects
        deleting = managed.is_being_deleted and spec.teardown
        options = PassOptions(
            set(given.values()),
            writes=not managed.is_suspended,
            retry=asked,
            deleting=deleting,
            record_may_be_lost=bool(managed.status.history) or deleting,
            follows_health=True,
        )
        result = run_pass(context, store, ComponentPlanner(desired), options)
        outcome = result.outcome
        managed.announce_overwritten(outcome, applied, desired.revision)
        managed.requests.heal |= asked
        for verdict in outcome.written:  # It may be the fix for what had failed before this process began.
            managed.tracker.failed_since.pop(verdict.declared.component, None)
        inputs = pacing.inputs_of(managed, generation, desired, given)
        error = combine(error for error in [outcome.error] if error and error.reason != HaltedError.reason)
        lean = replace(outcome, written=[], removed=[])
        managed.sync = SyncResult(generation, spec, desired, lean, error, inputs, request)
    _announce(managed, [*outcome.written, *outcome.removed], context, desired, prepared.record)
    approvals.discard_spent(given, result)


def _reload(managed: Managed) -> bool:
    """Whether the record has changed."""
    version = managed.store.version
    managed.store.load()
    managed.loaded_at = time.monotonic()
    return managed.store.version != version


def _noted(managed: Managed, context: Context) -> Context:
    """The drift check then works with the same credentials."""
    managed.located = (context.spec.target, context.location) if context.location else None
    return context


def _note_heals(managed: Managed, finished: list[RunChange]) -> list[RunChange]:
    """Gives the rest."""
    healed = [verdict for verdict in finished if verdict.key in managed.tracker.outside]
    for verdict in healed:
        managed.announcer.note_heal(verdict.key)
        managed.counts["heals"] += 1
        log.info("healed", object=str(verdict.key))
    return [verdict for verdict in finished if verdict not in healed]


def _announce(
    managed: Managed, changes: Sequence[Change], context: Context, desired: DesiredState, before: Record
) -> None:
    if done := summary(changes, done=True):
        log.info("applied", revision=desired.revision, changes=done)
        managed.announcer.applied(
            done, *attributed_commit(context, desired, before, {verdict.declared.component for verdict in changes})
        )
