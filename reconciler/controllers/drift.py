"""Reconciles an Environment's live objects with what was applied: detects, announces, heals, and publishes."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import structlog

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.objects import Json, ObjectKey
from reconciler.controllers import baseline, healing, rechecks, status
from reconciler.controllers.fights import writers_of
from reconciler.controllers.managed import Managed
from reconciler.engine.context import policy_of
from reconciler.engine.live_secrets import learn_live, learn_referred
from reconciler.engine.runs.maintenance import unchecked
from reconciler.engine.runs.verdicts import drift_on_record, is_about_a_run
from reconciler.errors import ClusterError, HaltedError, ReconcilerError, raise_any, unexpected
from reconciler.kube.transport import UnreachableError
from reconciler.plan.model import Change, Declared, Verdict
from reconciler.plan.paths import spell
from reconciler.plan.tracking import has_marks
from reconciler.record.ledger import Ledger
from reconciler.sync import results
from reconciler.sync.compare import Comparer

log = structlog.get_logger()

# A heal is checked at once, and a healed Namespace or CRD lets more be healed.
_ROUNDS = 4
_WAIT_FOR_SYNC, _WAIT_FOR_LOCK = 0.05, 5
_LOGGED = 10
# By kind, then by namespace, then by name.
_KEY_LENGTHS = (2, 3, 4)
_TRIED_ONE_BY_ONE = 20


def reconcile_drift(managed: Managed) -> None:
    if not managed.writing.acquire(timeout=_WAIT_FOR_SYNC):
        managed.services.wake_drift(managed.owner, 4 * _WAIT_FOR_SYNC)
        return
    result, error = managed.sync, None
    try:
        if managed.spec:
            _check_and_heal(managed, managed.spec)
    except ReconcilerError as failure:
        error = failure
        if failure.reason == "Unauthorized" and managed.other_cluster and result and not result.error:
            managed.services.wake_sync(managed.owner, 1)  # It gets new credentials.
        log.warning("drift check failed", reason=failure.reason, error=str(failure))
    except Exception as bug:
        error = unexpected(bug)
        raise
    finally:
        managed.writing.release()
        rechecks.plan_next(managed, failed=error is not None)
        status.publish(managed, result, error)


def _check_and_heal(managed: Managed, spec: EnvironmentSpec) -> None:
    tracker, requests = managed.tracker, managed.requests
    asked = requests.heal
    everything = requests.full_comparison
    rechecks.mark_due_as_dirty(managed, asked=asked)
    if spec.drift.mode != "observe" and (tracker.is_dirty or everything or managed.tracked is None):
        managed.store.load()  # The CLI may have applied something while we were suspended.
    _note_completions(managed)
    _note_terraform_drift(managed, spec)
    baseline.refresh(managed, spec, again=tracker.findings().watch_error is not None)
    managed.fights.forget_settled(set(tracker.findings().drift), time.monotonic())
    failures: list[ReconcilerError] = []
    for _ in range(_ROUNDS):
        if tracker.is_dirty or everything:
            healed, failures = _round(managed, spec, asked=asked, everything=everything)
            everything = False
            baseline.refresh(managed, spec)  # The server's answers to the heals are part of it.
            if healed:
                tracker.mark_dirty(key for key, verdict in tracker.findings().drift.items() if verdict.problem)
            elif failures:
                break
    _release_jobs(managed, spec)
    _note_completions(managed)
    _announce_endings(managed)
    baseline.follow_unlabelled(managed)
    # Not kept for what cannot be read: it could linger, and undo a later fix.
    requests.heal = asked and managed.store.locked_by is not None
    raise_any(failures)
    if not tracker.is_dirty:
        managed.announcer.pauses.saw_all(tracker.baseline.objects)


def _release_jobs(managed: Managed, spec: EnvironmentSpec) -> None:
    """Those that were kept from expiring, and have ended."""
    store, completions = managed.store, managed.tracker.completions
    if not (managed.may_heal and completions.held):
        return
    store.load()
    if store.locked_by:
        managed.services.wake_drift(managed.owner, _WAIT_FOR_LOCK)
        return
    with completions.releasing() as keys, suppress(HaltedError), Ledger(store, store.record) as ledger:
        jobs = [store.record.objects[key] for key in keys & store.record.objects.keys()]
        results.collect(managed.target(spec), ledger, managed.check_halt, managed.masker, jobs)
    managed.services.wake_drift(managed.owner, 0)


def _note_completions(managed: Managed) -> None:
    if not managed.is_observing and managed.tracker.completions.put_on_record(managed.store):
        managed.services.wake_drift(managed.owner, 0)


def _note_terraform_drift(managed: Managed, spec: EnvironmentSpec) -> None:
    record, tracker = managed.store.record, managed.tracker
    found = [] if managed.is_observing else drift_on_record(record, policy_of(spec, record))
    if found != list(tracker.outside.values()):
        tracker.outside = {verdict.key: verdict for verdict in found}
        managed.counts["drift"] += managed.announcer.drift(found, lambda _: False)
        _log_drift(found)


def _round(
    managed: Managed, spec: EnvironmentSpec, *, asked: bool, everything: bool
) -> tuple[bool, list[ReconcilerError]]:
    """Whether it healed anything, and why some objects could not be compared."""
    tracker, new_uids = managed.tracker, {}
    owner = tracker.baseline.owner or managed.owner
    uids = {} if managed.is_observing else managed.store.record.uids

    def saw(key: ObjectKey, live: Json | None) -> None:
        tracker.saw(key, live)
        managed.announcer.pauses.saw(key, live, spec.drift.max_snooze)
        learn_live(managed.masker, live)
        # It was restored from a backup, or a heal re-created it and the daemon stopped before it could note that.
        if live and uids.get(key) not in (None, live["metadata"]["uid"]) and has_marks(live, owner):
            new_uids[key] = live["metadata"]["uid"]

    comparer = Comparer(managed.target(spec), owner, tracker.baseline.policy, tracker.baseline.applied)
    if everything:  # No sooner, or a failure would skip it. From here on, what gets no verdict stays dirty.
        managed.requests.full_comparison = False
    objects, trusted = tracker.begin_check(everything=everything)
    verdicts: list[Verdict] = []
    try:
        verdicts, failures = _compare(replace(comparer, on_live=saw), objects)
        learn_referred(managed.masker, comparer.cluster, verdicts, tracker.baseline.objects.values())
    finally:
        heard_of = tracker.end_check(verdicts)
    drifted = {verdict.key: verdict for verdict in verdicts if verdict.state}
    managed.counts["missed"] += len(drifted.keys() & trusted - heard_of)
    still_wrong = tracker.findings().drift.keys() - drifted.keys()
    managed.heal_errors = {key: error for key, error in managed.heal_errors.items() if key in still_wrong}
    _announce(managed, list(drifted.values()))
    return healing.heal(managed, comparer, verdicts, new_uids, asked=asked), failures


def _compare(
    comparer: Comparer, objects: list[Declared], depth: int = 0
) -> tuple[list[Verdict], list[ReconcilerError]]:
    """What fails is split up, so that what cannot be read does not keep the rest from being healed."""
    groups: dict[object, list[Declared]] = {}
    for declared in objects:
        groups.setdefault(declared.key[: _KEY_LENGTHS[depth]], []).append(declared)
    verdicts: list[Verdict] = []
    failures: list[ReconcilerError] = []
    for group in groups.values():
        try:
            verdicts += comparer.compare(group)
        except UnreachableError:
            raise
        except ClusterError as failure:
            may_split = len(group) > 1 and (depth == 0 or (depth == 1 and len(group) <= _TRIED_ONE_BY_ONE))
            rest, errors = _compare(comparer, group, depth + 1) if may_split else ([], [failure])
            verdicts, failures = verdicts + rest, failures + errors
    return verdicts, failures


def _announce(managed: Managed, drifted: list[Verdict]) -> None:
    def is_already_reported(verdict: Verdict) -> bool:
        fights = managed.fights
        return fights.is_known_writer(verdict) or (healing.wants_heal(managed, verdict) and fights.is_repeat(verdict))

    healing.announce_fights(managed, drifted)
    managed.counts["drift"] += managed.announcer.drift(drifted, is_already_reported)
    _log_drift(drifted)


def _log_drift(drifted: Sequence[Change]) -> None:
    for verdict in drifted[:_LOGGED]:
        fields = [spell(change.path) for change in verdict.fields[:_LOGGED]]
        log.info("drift", object=str(verdict.key), state=verdict.state, fields=fields, managers=writers_of(verdict))


def _announce_endings(managed: Managed) -> None:
    """An object that is not being tracked has only ended its drift if it is known to have left Git."""
    tracker, result = managed.tracker, managed.sync
    git_is_known = (
        result is not None and result.error is None and (result.outcome is None or result.outcome.is_complete)
    )

    def is_over(key: ObjectKey) -> bool:
        if is_about_a_run(key):
            return key not in tracker.outside and key.namespace not in unchecked(managed.store.record)
        return (
            key not in managed.fights and tracker.is_in_sync(key) if key in tracker.baseline.objects else git_is_known
        )

    managed.announcer.ended(is_over)
