"""Restores drifted objects to what was last applied."""

import time

import structlog

from reconciler.api.objects import ObjectKey
from reconciler.controllers.fights import writers_of
from reconciler.controllers.managed import Managed
from reconciler.errors import HaltedError
from reconciler.plan.kinds import in_stages
from reconciler.plan.model import Verdict
from reconciler.plan.ownership import FieldManager
from reconciler.plan.paths import ABSENT
from reconciler.plan.snapshot import MADE_BY_A_SCRIPT
from reconciler.record.ledger import Ledger
from reconciler.sync.apply import Applier
from reconciler.sync.compare import Comparer

log = structlog.get_logger()


def wants_heal(managed: Managed, verdict: Verdict, *, asked: bool = False) -> bool:
    mode = managed.tracker.baseline.policy.mode_of(verdict.declared.body())
    allowed = managed.may_heal and verdict.declared.origin != MADE_BY_A_SCRIPT
    if verdict.state == "missing" and not asked and managed.tracker.completions.may_have_completed(verdict.key):
        return False
    if mode == "heal" and _was_no_drift_before_the_upgrade(managed, verdict):
        mode = "alert"
    return allowed and not verdict.snoozed_until and (mode == "heal" or (asked and mode == "alert"))


def _was_no_drift_before_the_upgrade(managed: Managed, verdict: Verdict) -> bool:
    """An upgrade is no cause for a write, so an addition that the release before left alone is only reported."""
    since, policy = managed.store.record.upgraded_at, managed.tracker.baseline.policy
    return bool(since and verdict.fields) and all(
        change.desired is ABSENT
        and (change.manager and change.time and change.time <= since)
        and not policy.is_manual(FieldManager(change.manager, change.time, applies=False))
        for change in verdict.fields
    )


def heal(
    managed: Managed, comparer: Comparer, verdicts: list[Verdict], new_uids: dict[ObjectKey, str], *, asked: bool
) -> bool:
    """Whether anything was restored. A heal takes no lock: on record, it changes only the server's answer."""
    due = [
        verdict
        for verdict in verdicts
        if verdict.writes and not verdict.problem and wants_heal(managed, verdict, asked=asked)
    ]
    due = [verdict for verdict in due if _fight_allows(managed, verdict) or asked]
    if not (due or new_uids) or managed.store.locked_by:
        return False
    with Ledger(managed.store, managed.store.record) as ledger:
        for key, uid in new_uids.items():
            ledger.note_applied(managed.tracker.baseline.objects[key], uid)
        applier = Applier(comparer, ledger, managed.check_halt)
        try:
            errors = {error.subject: error for stage in in_stages(due) for error in applier.apply_together(stage)}
        except HaltedError:
            errors = {}
    managed.heal_errors |= {
        verdict.key: errors[str(verdict.key)] for verdict in due if verdict.state and str(verdict.key) in errors
    }
    restored = [verdict for verdict in applier.written if verdict.state]
    for verdict in restored:
        managed.fights.note_heal(verdict, time.monotonic())
        managed.announcer.note_heal(verdict.key)
        managed.counts["heals"] += 1
        log.info("healed", object=str(verdict.key), managers=writers_of(verdict))
    managed.tracker.mark_dirty(verdict.key for verdict in restored)
    return bool(restored)


def announce_fights(managed: Managed, verdicts: list[Verdict]) -> None:
    for verdict in verdicts:
        if not wants_heal(managed, verdict):
            managed.fights.forget(verdict.key)
        elif managed.fights.breaks_out(verdict, time.monotonic()):
            writers = ", ".join(writers_of(verdict))
            log.warning("another writer keeps undoing a heal", object=str(verdict.key), managers=writers)
            who = f"The writer is {writers}." if writers else "The server has no manager on record for it."
            advice = "Heals of it now slow down. Stop that writer, or remove the field from Git."
            managed.announcer.about("HealFight", [verdict], f"{who} {advice}")


def _fight_allows(managed: Managed, verdict: Verdict) -> bool:
    return not managed.fights.pause_left(verdict.key, time.monotonic())
