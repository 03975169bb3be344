"""Reconciles an Environment with Git: one pass of the engine, and when to come back."""

import time
from collections.abc import Hashable
from dataclasses import replace

import structlog

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.model import seconds
from reconciler.api.objects import ObjectKey, labels_of
from reconciler.controllers import finalizer
from reconciler.controllers.approvals import Approvals
from reconciler.controllers.managed import Managed, SyncResult
from reconciler.engine.context import Context, Runners
from reconciler.engine.execution import Consent, execute, preview
from reconciler.engine.files import Files
from reconciler.engine.goal import Goal, goal_of
from reconciler.engine.outcome import Outcome
from reconciler.engine.preparation import LoggingInError, located, prepare
from reconciler.engine.proposal import Scope, propose
from reconciler.engine.runs.upkeep import next_due_in
from reconciler.engine.targets import left_behind
from reconciler.errors import HaltedError, InvalidInputError, ReconcilerError, combine, unexpected
from reconciler.plan.model import Verdict
from reconciler.record.model import Record
from reconciler.report.resources import summary
from reconciler.runners.job import JobRunner
from reconciler.sync.settle import settled

log = structlog.get_logger()

# Retries slow down to the interval, kept between these.
_BACK_OFF_BOUNDS = (15, 300)
_LONGEST_WAIT, _LOGIN_POLL = 10, 1
_REREAD_RECORD_EVERY = 900


def reconcile_environment(managed: Managed, approvals: Approvals) -> None:
    generation, previous = managed.generation, managed.sync
    try:
        _reconcile(managed, approvals, generation)
    except ReconcilerError as error:
        managed.sync = SyncResult(generation, error=error, request=_acknowledged(managed))
    except Exception as bug:
        managed.sync = SyncResult(generation, error=unexpected(bug), request=_acknowledged(managed))
        raise
    finally:
        managed.services.wake_drift(managed.owner, 0)  # It checks what was written, and publishes the status.
    if managed.sync and managed.sync is not previous:
        _plan_next(managed, managed.sync, previous)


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
    else:
        finalizer.set_held(managed, destroys)
    _follow_git(managed, _context(managed, spec), approvals, generation)
    result = managed.sync
    if deleting and result and result.spec is spec and result.outcome and result.outcome.is_complete:
        finalizer.set_held(managed, False)


def _follow_git(managed: Managed, context: Context, approvals: Approvals, generation: int) -> None:
    spec, store = context.spec, managed.store
    request = spec.requests.sync.id if spec.requests.sync else None
    asked = request not in (None, _acknowledged(managed))
    given = approvals.of(managed.owner, managed.uid)
    if spec.drift.mode == "observe":
        goal = goal_of(_noted(managed, located(context, Record())), Record())
        managed.sync = SyncResult(generation, spec, goal, error=combine(goal.errors), request=request)
        return
    at_rest = _is_at_rest(managed, generation) and not asked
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
    goal = goal_of(context, prepared.record, store)
    _announce(managed, ran, goal)
    with managed.writing:
        if managed.generation != generation:
            return  # A snooze or a protection may have come meanwhile. The new spec has queued a pass of its own.
        last = managed.sync
        if last and not asked and _still_holds(managed, last, _inputs(managed, generation, goal, given)):
            managed.sync = replace(last, spec=spec, goal=goal)
            return
        if at_rest and _reload(managed):
            managed.services.wake_sync(managed.owner, 0)
            return
        outcome, held_id = _one_pass(managed, context, goal, set(given.values()), retry=asked)
        managed.requests.heal |= asked
        inputs = _inputs(managed, generation, goal, given)
        error = combine(one for one in [outcome.error] if one and one.reason != HaltedError.reason)
        lean = replace(outcome, written=[], removed=[])
        managed.sync = SyncResult(generation, spec, goal, lean, error, inputs, request)
    _announce(managed, [*outcome.written, *outcome.removed], goal)
    for key, plan_id in given.items():
        if _is_spent(plan_id, held_id, outcome, goal):
            approvals.discard(key)


def _is_at_rest(managed: Managed, generation: int) -> bool:
    """Nobody else has a reason to write its record, so a poll that finds nothing new need not read it."""
    last = managed.sync
    is_done = last and last.generation == generation and not last.error and last.outcome and last.outcome.is_complete
    is_fresh = time.monotonic() < managed.loaded_at + _REREAD_RECORD_EVERY
    return bool(is_done and is_fresh) and not (managed.is_suspended or managed.store.record.runs)


def _reload(managed: Managed) -> bool:
    """Whether the record has changed."""
    version = managed.store.version
    managed.store.load()
    managed.loaded_at = time.monotonic()
    return managed.store.version != version


def _one_pass(
    managed: Managed, context: Context, goal: Goal, approved_ids: set[str], *, retry: bool
) -> tuple[Outcome, str | None]:
    """Also gives the id of the plan that needed approval, whether or not it had it."""
    store, deleting = managed.store, managed.is_being_deleted and context.spec.teardown
    record = left_behind(store.record) if context.move else store.record
    record = settled(record, context.cluster, context.owner, context.policy(record))
    was_applied = bool(managed.status.history) or deleting
    proposal = propose(context, goal, record, Scope(record_may_be_lost=was_applied))
    held_id = proposal.held.plan.id if proposal.held.plan else None
    if managed.is_suspended:
        outcome = preview(proposal)
    else:
        outcome = execute(
            context, store, proposal, Consent(deleting or held_id in approved_ids, retry, forget=deleting)
        )
    if outcome.pending and not store.exists:
        store.save(store.record)  # It holds the key of the plan's id, which has to outlast a restart.
    return outcome, held_id


def _is_spent(approved_id: str, held_id: str | None, outcome: Outcome, goal: Goal) -> bool:
    """Used, or void. While Git is out of reach, nobody knows which plan there is."""
    if approved_id == held_id:
        return outcome.pending is None
    return not (held_id is None and goal.is_out_of_reach)


def _acknowledged(managed: Managed) -> str | None:
    return managed.sync.request if managed.sync else managed.status.requests.sync


def _context(managed: Managed, spec: EnvironmentSpec) -> Context:
    services = managed.services
    return Context(
        managed.owner,
        spec,
        spec.all_components,
        Files(lambda: services.repositories, managed.requests.fetched_since),
        services.settings.cache_dir,
        home=services.cluster,
        target=managed.at_home(spec),
        masker=managed.masker,
        memory=managed.memory,
        read_only=spec.drift.mode == "observe",
        check_halt=managed.check_halt,
        hosts=services.settings.hosts,
        labels=labels_of(managed.body),
        can_run=_runners(managed, spec),
        atlas=services.atlas,
    )


def _runners(managed: Managed, spec: EnvironmentSpec) -> Runners:
    settings, account = managed.services.settings, spec.target.service_account_name
    image, policy = settings.helper_image or "", settings.helper_pull_policy or "IfNotPresent"
    jobs = JobRunner(managed.services.cluster, managed.owner.namespace, account, image, policy, managed.masker)
    return Runners(jobs, None, image, settings.terraform_image or image, settings.provider_mirror or "")


def _inputs(managed: Managed, generation: int, goal: Goal, approvals: dict[ObjectKey, str]) -> Hashable:
    aims = tuple(
        (
            aim.name,
            aim.traits.depends_on,
            aim.release and aim.release.inputs,
            str(aim.error),
            aim.waits_for,
            str(aim.outputs),
            str(aim.destroy_steps),
        )
        for aim in goal.aims.values()
    )
    return generation, managed.store.version, aims, managed.located and managed.located[1].site, frozenset(approvals)


def _still_holds(managed: Managed, last: SyncResult, inputs: Hashable) -> bool:
    """A poll that finds nothing new plans nothing, also while a plan waits or a failure is backing off."""
    outcome = last.outcome
    if outcome is None or inputs != last.inputs or _is_under_way(outcome):
        return False
    if managed.tracker.outside or ((due := next_due_in(managed.store.record)) is not None and due <= 0):
        return False
    if last.error and last.error.retryable:
        return time.monotonic() < managed.retry_at
    waits_for_a_snooze = outcome.pending and outcome.pending.approval_reason and not outcome.pending.doubtful_deletion
    return not waits_for_a_snooze


def _is_under_way(outcome: Outcome) -> bool:
    return bool(outcome.again or outcome.waits or outcome.unhealthy or outcome.running)


def _noted(managed: Managed, context: Context) -> Context:
    """The drift check then works with the same credentials."""
    managed.located = (context.spec.target, context.location) if context.location else None
    return context


def _note_heals(managed: Managed, finished: list[Verdict]) -> list[Verdict]:
    """Gives the rest."""
    healed = [verdict for verdict in finished if verdict.key in managed.tracker.outside]
    for verdict in healed:
        managed.announcer.note_heal(verdict.key)
        managed.counts["heals"] += 1
        log.info("healed", object=str(verdict.key))
    return [verdict for verdict in finished if verdict not in healed]


def _announce(managed: Managed, changes: list[Verdict], goal: Goal) -> None:
    if done := summary(changes, done=True):
        log.info("applied", revision=goal.revision, changes=done)
        managed.announcer.applied(done, goal.revision, goal.subject and managed.masker.text(goal.subject))


def _plan_next(managed: Managed, result: SyncResult, previous: SyncResult | None) -> None:
    error, outcome, now = result.error, result.outcome, time.monotonic()
    wake, unfetched = managed.services.wake_sync, result.goal is not None and result.goal.is_out_of_reach
    if error is None:
        managed.sync_failures, managed.retry_at, managed.succeeded_at = 0, 0.0, time.time()
    elif not (previous and str(previous.error) == str(error)):
        log.warning("reconcile failed", reason=error.reason, error=managed.masker.text(str(error)))
    if error and error.retryable:
        if now >= managed.retry_at:
            managed.sync_failures += 1
            managed.retry_at = now + min(2 ** min(managed.sync_failures - 1, 10), _longest_back_off(managed))
            managed.requests.fetched_since = now if unfetched else managed.requests.fetched_since
        wake(managed.owner, managed.retry_at - now)
    # What is overdue has been passed over for a reason, such as a suspension, and waits for the next poll.
    if (due := next_due_in(managed.store.record)) is not None and due > 0:
        wake(managed.owner, due)
    if outcome and outcome.again:
        wake(managed.owner, 0)
    elif outcome and (_is_under_way(outcome) or any(aim.waits_for for aim in (result.goal or Goal({})).aims.values())):
        # Health wakes it sooner. This is for hooks and outputs, which no watch of ours need cover.
        waited = managed.memory.waited(("pass", tuple(outcome.waits), result.goal and result.goal.revision))
        wake(managed.owner, min(0.5 + waited / 10, _LONGEST_WAIT))
    elif outcome and not error:
        managed.memory.waits.clear()


def is_backing_off_git(managed: Managed) -> bool:
    return (
        bool(managed.sync and managed.sync.goal and managed.sync.goal.is_out_of_reach)
        and time.monotonic() < managed.retry_at
    )


def _longest_back_off(managed: Managed) -> float:
    interval = seconds(managed.spec.interval) if managed.spec else 0
    return min(max(interval, _BACK_OFF_BOUNDS[0]), _BACK_OFF_BOUNDS[1])
