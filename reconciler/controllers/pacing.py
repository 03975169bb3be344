"""When an Environment needs a pass, and when to come back to it."""

import time
from collections.abc import Hashable

import structlog

from reconciler.api.model import seconds
from reconciler.api.objects import ObjectKey
from reconciler.controllers.managed import Managed, SyncResult
from reconciler.engine.desired import DesiredState
from reconciler.engine.outcome import Outcome
from reconciler.engine.runs.maintenance import next_due_in

log = structlog.get_logger()

# The longest wait between retries is kept between these.
_BACK_OFF_BOUNDS = (15, 300)
_LONGEST_WAIT = 10
_REREAD_RECORD_EVERY = 900


def is_at_rest(managed: Managed, generation: int) -> bool:
    """Nobody else has a reason to write its record, so a poll that finds nothing new need not read it."""
    last = managed.sync
    outcome = last.outcome if last and last.generation == generation and not last.error else None
    is_done = outcome and outcome.is_complete and not outcome.pending_deletions
    is_fresh = time.monotonic() < managed.loaded_at + _REREAD_RECORD_EVERY
    return bool(is_done and is_fresh) and not (managed.is_suspended or managed.store.record.runs)


def inputs_of(managed: Managed, generation: int, desired: DesiredState, approvals: dict[ObjectKey, str]) -> Hashable:
    components = tuple(
        (
            component.name,
            component.traits.depends_on,
            component.release and component.release.inputs,
            str(component.error),
            component.waits_for,
            str(component.outputs),
            str(component.destroy_steps),
            component.resources_left,
        )
        for component in desired.components.values()
    )
    site = managed.located and managed.located[1].site
    return generation, managed.store.version, components, site, frozenset(approvals), managed.was_drifted


def still_holds(managed: Managed, last: SyncResult, inputs: Hashable) -> bool:
    """A poll that finds nothing new plans nothing, also while a plan waits or a failure is backing off."""
    outcome = last.outcome
    if outcome is None or inputs != last.inputs or _is_under_way(outcome) or managed.store.record.unsearched:
        return False
    if (
        outcome.pending_deletions
        or managed.tracker.outside
        or ((due := next_due_in(managed.store.record)) is not None and due <= 0)
    ):
        return False
    if last.error and last.error.retryable:
        return time.monotonic() < managed.retry_at
    plan = outcome.pending
    return not (
        plan
        and plan.approval_reason
        and not plan.risky_deletion
        and plan.approval_reason not in _approval_reasons(last)
    )


def has_changed(managed: Managed, previous: SyncResult | None) -> bool:
    """For the drift check and the status. A poll that planned nothing and saw no new commit has none."""
    result = managed.sync
    if (
        not (result and previous and result.outcome and result.desired and previous.desired)
        or managed.store.record.runs
    ):
        return True
    return result.outcome is not previous.outcome or result.desired.revision != previous.desired.revision


def plan_next(managed: Managed, result: SyncResult, previous: SyncResult | None) -> None:
    error, outcome, now = result.error, result.outcome, time.monotonic()
    wake, unfetched = managed.services.wake_sync, result.desired is not None and result.desired.is_out_of_reach
    note_result(managed, result, previous)
    if error is None:
        managed.sync_failures, managed.retry_at = 0, 0.0
    elif error.retryable:
        if unfetched and now >= managed.retry_at:
            managed.requests.fetched_since = now
        back_off(managed, now, seconds(managed.spec.interval) if managed.spec else 0)
    # What is overdue has been passed over for a reason, such as a suspension, and waits for the next poll.
    if (due := next_due_in(managed.store.record)) is not None and due > 0:
        wake(managed.owner, due)
    if outcome and outcome.again:
        wake(managed.owner, 0)
    elif outcome and (
        _is_under_way(outcome)
        or any(component.waits_for for component in (result.desired or DesiredState({})).components.values())
    ):
        # Health wakes it sooner. This is for hooks and outputs, which no watch of ours need cover.
        waited = managed.memory.waited(("pass", tuple(outcome.waits), result.desired and result.desired.revision))
        wake(managed.owner, min(0.5 + waited / 10, _LONGEST_WAIT))
    elif outcome and outcome.pending_deletions:
        return_to_deletions(managed, outcome)
    elif outcome and not error:
        managed.memory.waits.clear()


def return_to_deletions(managed: Managed, outcome: Outcome) -> None:
    """Neither Pods nor what is being deleted are watched, and either may stay for good."""
    waited = managed.memory.waited(("put off", outcome.pending_deletions))
    managed.services.wake_sync(managed.owner, min(1 + waited / 5, _BACK_OFF_BOUNDS[1]))


def note_result(managed: Managed, result: SyncResult, previous: SyncResult | None) -> None:
    """An error is logged once, however often it recurs."""
    if (error := result.error) is None:
        managed.succeeded_at = time.time()
    elif not (previous and str(previous.error) == str(error)):
        log.warning("reconcile failed", reason=error.reason, error=str(error))


def back_off(managed: Managed, now: float, up_to: float) -> None:
    """Wakes it for a retry. A pass that came before its time does not lengthen the wait."""
    if now >= managed.retry_at:
        managed.sync_failures += 1
        longest = min(max(up_to, _BACK_OFF_BOUNDS[0]), _BACK_OFF_BOUNDS[1])
        managed.retry_at = now + min(2 ** min(managed.sync_failures - 1, 10), longest)
    managed.services.wake_sync(managed.owner, managed.retry_at - now)


def is_backing_off_git(managed: Managed) -> bool:
    return (
        bool(managed.sync and managed.sync.desired and managed.sync.desired.is_out_of_reach)
        and time.monotonic() < managed.retry_at
    )


def _approval_reasons(result: SyncResult) -> set[str]:
    """Unlike a snooze, these do not end by themselves."""
    return {release.approval_reason for release in (result.desired.releases if result.desired else ())}


def _is_under_way(outcome: Outcome) -> bool:
    return bool(outcome.again or outcome.waits or outcome.unhealthy or outcome.running)
