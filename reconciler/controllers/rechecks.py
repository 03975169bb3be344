"""When drift has to be looked at again with no event: a snooze or a fight's pause ends, or a failure is retried."""

import time
from datetime import timedelta

from reconciler.api import times
from reconciler.controllers import status
from reconciler.controllers.healing import wants_heal
from reconciler.controllers.managed import Managed
from reconciler.controllers.tracker import DriftFindings
from reconciler.plan.model import Change, Verdict

_SNOOZE_WARNING = timedelta(minutes=15)
_LONGEST_RETRY = 30


def mark_due_as_dirty(managed: Managed, *, asked: bool) -> None:
    findings, now = managed.tracker.findings(), times.now()
    retry = asked or time.monotonic() >= managed.recheck_at

    def is_due(verdict: Change) -> bool:
        if verdict.snoozed_until:
            return verdict.snoozed_until <= now
        if not (isinstance(verdict, Verdict) and wants_heal(managed, verdict, asked=asked)):
            return False
        if verdict.problem or verdict.key in managed.heal_errors:
            return retry
        return bool(verdict.writes) and (asked or not managed.fights.pause_left(verdict.key, time.monotonic()))

    managed.tracker.mark_dirty(key for key, verdict in findings.drift.items() if is_due(verdict))
    managed.tracker.mark_dirty(findings.undecided if retry else ())


def plan_next(managed: Managed, *, failed: bool) -> None:
    findings, clock = managed.tracker.findings(), time.monotonic()
    delays = [
        *_snooze_delays(managed, findings, announce=not failed),
        *(managed.fights.pause_left(key, clock) for key in findings.drift),
        managed.fights.forget_settled(set(findings.drift), clock) or 0,
        _retry_delay(managed, findings, failed),
        0.01 if managed.tracker.is_dirty and not failed else 0,
    ]
    if delay := min((delay for delay in delays if delay > 0), default=None):
        managed.services.wake_drift(managed.owner, delay)
    outcome = managed.sync.outcome if managed.sync else None
    if outcome and (outcome.waits or outcome.unhealthy) and findings.unhealthy.keys() != managed.was_unhealthy:
        managed.services.wake_sync(managed.owner, 0)
    managed.was_unhealthy = set(findings.unhealthy)
    if outcome and outcome.pending:  # The plan has to name an edit that is made while it waits.
        planned = (findings.drift.get(verdict.key) for verdict in outcome.pending.verdicts)
        edits = frozenset((verdict.key, *(change.path for change in verdict.fields)) for verdict in planned if verdict)
        if edits != managed.was_drifted:
            managed.was_drifted = edits
            managed.services.wake_sync(managed.owner, 0)


def _snooze_delays(managed: Managed, findings: DriftFindings, *, announce: bool) -> list[float]:
    snoozes, now = status.snoozes_in_force(managed, findings), times.now()
    ends = {snooze.until: times.parse_stamp(snooze.until) or now for snooze in snoozes}
    if announce:
        managed.announcer.snoozes_ending(snooze for snooze in snoozes if ends[snooze.until] - _SNOOZE_WARNING <= now)
    moments = [end - _SNOOZE_WARNING for end in ends.values()] + list(ends.values())
    # One that has ended during this very check is due at once.
    ended = [0.01 for verdict in findings.drift.values() if verdict.snoozed_until and verdict.snoozed_until <= now]
    exact = [verdict.snoozed_until for verdict in findings.drift.values() if verdict.snoozed_until]
    return [(moment - now).total_seconds() for moment in (*moments, *exact)] + (ended if announce else [])


def _retry_delay(managed: Managed, findings: DriftFindings, failed: bool) -> float:
    unhealed = any(
        (verdict.problem or key in managed.heal_errors or managed.store.locked_by) and wants_heal(managed, verdict)
        for key, verdict in findings.drift.items()
        if isinstance(verdict, Verdict)
    )
    if not (failed or unhealed or findings.undecided or findings.watch_error):
        managed.drift_failures = 0
        return 0
    if time.monotonic() >= managed.recheck_at:
        managed.drift_failures += 1
        managed.recheck_at = time.monotonic() + min(2 ** min(managed.drift_failures, 10) / 4, _LONGEST_RETRY)
    return max(managed.recheck_at - time.monotonic(), 0.01)
