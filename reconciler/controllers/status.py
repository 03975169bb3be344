"""Builds an Environment's status, masked and bounded, and writes it when it has changed."""

from dataclasses import replace

import orjson

from reconciler.api import times
from reconciler.api.model import seconds
from reconciler.api.objects import ObjectKey
from reconciler.api.status import (
    Acknowledged,
    ComponentStatus,
    Condition,
    EnvironmentStatus,
    PendingPlan,
    SnoozeStatus,
)
from reconciler.controllers import conditions
from reconciler.controllers.fights import writers_of
from reconciler.controllers.health import with_timeouts
from reconciler.controllers.health_transitions import history_with_health
from reconciler.controllers.managed import Managed, SyncResult
from reconciler.controllers.pauses import subject_of
from reconciler.controllers.tracker import DriftFindings
from reconciler.engine.proposal import lasting_notes
from reconciler.errors import ReconcilerError
from reconciler.kube.transport import ApiError
from reconciler.masking import Masker
from reconciler.plan.health import Health
from reconciler.plan.model import Change
from reconciler.plan.plan import Plan
from reconciler.report import resources
from reconciler.report.environment import CONDITIONS

_DRIFT_LISTED, _PLAN_LISTED, _NOTES_LISTED = 20, 50, 20
_MESSAGE_LENGTH, _COMPONENT_LENGTH = 2000, 500


def publish(managed: Managed, result: SyncResult | None, drift_error: ReconcilerError | None) -> None:
    """Until the first sync after a start has ended, what the last daemon said of Git stands."""
    before, findings = managed.status, managed.tracker.findings()
    unhealthy = _unhealthy(managed, findings)
    states = {
        "Drifted": conditions.drifted(managed, findings, drift_error),
        "Healthy": conditions.healthy(managed, unhealthy, drift_error or findings.watch_error),
    }
    changes = _drift_fields(managed, findings)
    if result is None and not (drift_error or managed.tracker.baseline.objects):
        return
    if result:
        states |= {
            "Ready": conditions.ready(managed, result, drift_error),
            "Synced": conditions.synced(managed, result),
        }
        changes |= _sync_fields(managed, result)
    status = before.model_copy(update=changes)
    generation = result.generation if result else before.observed_generation
    status = status.model_copy(
        update={
            "conditions": _conditions(managed, states, generation),
            "components": _with_health(managed, status.components, unhealthy),
        }
    )
    status = _cleared(managed.completed(status, findings), managed.masker)
    status = status.model_copy(update={"history": history_with_health(before, status, is_current=_is_current(managed))})
    objects = managed.tracker.baseline.objects
    failed = [objects[key] for key, health in unhealthy.items() if health.state == "Failed"]
    managed.status = status = managed.announcer.before_publishing(before, status, failed)
    if delay := managed.announcer.health.due_in:
        managed.services.wake_drift(managed.owner, delay)
    if status != managed.published and _write(managed, status):
        managed.announcer.published(managed.published, status)
        managed.published = status


def snoozes_in_force(managed: Managed, findings: DriftFindings) -> list[SnoozeStatus]:
    asked = managed.spec.requests.snoozes if managed.spec else []
    snoozes = [
        SnoozeStatus(
            subject=subject_of(snooze),
            until=times.stamp(end),
            reason=snooze.reason or None,
        )
        for snooze in asked
        if (end := times.parse_stamp(snooze.until)) and end > times.now()
    ]
    known = {snooze.until for snooze in snoozes}
    annotated = {
        key: times.stamp(verdict.snoozed_until)
        for key, verdict in sorted(findings.drift.items())
        if verdict.snoozed_until
    }
    snoozes += [SnoozeStatus(subject=str(key), until=end) for key, end in annotated.items() if end not in known]
    return snoozes[:_NOTES_LISTED]


def _is_current(managed: Managed) -> bool:
    """Whether what was checked is the last revision. A sync may have come since the check, or be half done."""
    record = managed.store.record
    is_checked = isinstance(managed.tracked, tuple) and managed.store.version in managed.tracked
    return is_checked and not (record.change_count or record.rollouts or managed.is_observing)


def _unhealthy(managed: Managed, findings: DriftFindings) -> dict[ObjectKey, Health]:
    spec, objects = managed.spec, managed.tracker.baseline.objects
    if spec is None:
        return {}
    timeouts, usual = (
        {component.name: seconds(component.timeout) for component in spec.components if component.timeout},
        seconds(spec.timeout),
    )

    def timeout_of(key: ObjectKey) -> float:
        return timeouts.get(objects[key].component, usual)

    found, next_timeout = with_timeouts(findings.unhealthy, timeout_of)
    next_look = managed.pod_causes.update(managed.target(spec), found, objects)
    for delay in filter(None, (next_timeout, next_look)):
        managed.services.wake_drift(managed.owner, delay)
    overdue = managed.crash_loops.overdue(managed.pod_causes.causes, objects, timeout_of)
    return {key: health if health.state == "Failed" else overdue.get(key, health) for key, health in found.items()}


def _drift_fields(managed: Managed, findings: DriftFindings) -> dict[str, object]:
    def noted(verdict: Change) -> Change:
        if verdict.key in managed.fights:
            writers = ", ".join(writers_of(verdict)) or "another writer"
            return replace(verdict, note=f"{writers} keeps undoing the heal, so heals are paused")
        error = managed.heal_errors.get(verdict.key)
        return replace(verdict, note=f"the heal failed: {error.message}") if error else verdict

    listed = sorted(findings.drift.values(), key=lambda verdict: (bool(verdict.snoozed_until), verdict.key))
    return {
        "drift": managed.described_drift.of(map(noted, listed[:_DRIFT_LISTED])),
        "drifted_resources": len(listed),
        "snoozes": snoozes_in_force(managed, findings),
    }


def _sync_fields(managed: Managed, result: SyncResult) -> dict[str, object]:
    desired, outcome, record = result.desired, result.outcome, managed.store.record
    fields: dict[str, object] = {
        "observed_generation": result.generation,
        "requests": Acknowledged(sync=result.request, rollback=desired.rollback_to if desired else None),
    }
    if desired and managed.is_observing:
        counted = [
            ComponentStatus(
                name=component.name,
                state="Observed" if component.release else "Failed" if component.error else "Waiting",
                depends_on=list(component.traits.depends_on),
                objects=len(component.release.objects) if component.release else 0,
            )
            for component in desired.components.values()
        ]
        return fields | {"components": counted, "pending_plan": None}
    if desired is None or outcome is None:
        return fields | {"components": list(map(_without_stale_state, managed.status.components))}
    notes = list(lasting_notes(desired, record, {}))
    notes += [f"{verdict.key} {verdict.note}." for verdict in outcome.postponed[:_NOTES_LISTED]]
    notes += [
        f"{verdict.key} is being deleted, held by {', '.join(verdict.finalizers)}." for verdict in outcome.finalizing
    ]
    kept = sorted(record.kept.keys() - outcome.pending_deletions)
    notes += [f"{key} is kept, though no longer declared." for key in kept[:_NOTES_LISTED]]
    fields |= {
        "components": list(map(_with_short_outputs, outcome.components)),
        "notes": notes[:_NOTES_LISTED],
        "unfinished_rollout": bool(record.change_count) or None,
    }
    if (
        outcome.pending or desired.releases or not desired.is_out_of_reach
    ):  # While Git is out of reach, the plan that waited still waits.
        fields["pending_plan"] = _pending(managed, outcome.pending, desired.revision) if outcome.pending else None
    if record.history or outcome.is_complete:  # A lost record leaves the old history, as the sign that it was lost.
        fields["history"] = [revision.summary for revision in record.history]
    return fields | ({"applied_revision": desired.revision} if outcome.is_complete else {})


def _pending(managed: Managed, plan: Plan, revision: str | None) -> PendingPlan:
    before, notes = managed.status.pending_plan, resources.notes_of(plan)[:_NOTES_LISTED]
    if before and before.id == plan.id:
        return before.model_copy(update={"revision": revision, "notes": notes})
    differences = sorted(plan.differences, key=lambda verdict: verdict.state != "orphaned")
    return PendingPlan(
        id=plan.id,
        revision=revision,
        reason=plan.approval_reason or "autoApprove is off",
        summary=resources.summary(plan.verdicts) or "hooks to run",
        since=times.stamp(),
        resources=[
            resources.bounded(resources.describe(verdict, managed.masker)) for verdict in differences[:_PLAN_LISTED]
        ],
        more_resources=len(differences[_PLAN_LISTED:]) or None,
        notes=notes,
    )


def _without_stale_state(component: ComponentStatus) -> ComponentStatus:
    """A pass that failed as a whole has looked at no component, so why one had failed or waited may no longer hold."""
    is_settled = component.state in ("Applied", "Observed", "Skipped", "Protected", "Destroyed")
    return (
        component
        if is_settled
        else component.model_copy(update={"state": "Unknown", "message": "see the Ready condition"})
    )


def _with_short_outputs(component: ComponentStatus) -> ComponentStatus:
    outputs = {
        name: value if len(orjson.dumps(value)) < _COMPONENT_LENGTH else "(too long to show)"
        for name, value in (component.outputs or {}).items()
    }
    return component.model_copy(update={"outputs": outputs or None})


def _cleared(status: EnvironmentStatus, masker: Masker) -> EnvironmentStatus:
    """Cut only after masking, or the start of a secret would show. The outbox was cleared as it was filled."""
    stored = status.model_copy(update={"outbox": None}).to_json()
    cleared = masker.document(stored)
    for listed, length in (("conditions", _MESSAGE_LENGTH), ("components", _COMPONENT_LENGTH)):
        for entry in (entry for entry in cleared.get(listed, ()) if "message" in entry):
            entry["message"] = entry["message"][:length]
    for holder in (part for part in (cleared, cleared.get("pendingPlan", {})) if "notes" in part):
        holder["notes"] = [note[:_MESSAGE_LENGTH] for note in holder["notes"]]
    return status if cleared == stored else status.read(cleared).model_copy(update={"outbox": status.outbox})


def _with_health(
    managed: Managed, components: list[ComponentStatus], unhealthy: dict[ObjectKey, Health]
) -> list[ComponentStatus]:
    objects, states = managed.tracker.baseline.objects, dict[str, str]()
    for key, health in unhealthy.items():
        if states.get(objects[key].component) != "Failed":
            states[objects[key].component] = health.state
    return [
        component.model_copy(update={"health": states.get(component.name, "Healthy") if component.objects else None})
        for component in components
    ]


def _conditions(
    managed: Managed, states: dict[str, conditions.ConditionState], generation: int | None
) -> list[Condition]:
    def condition(name: str) -> Condition | None:
        before, state = managed.status.condition(name), states.get(name)
        if state is None:
            return before
        return Condition(
            type=name,
            status=state.status,
            reason=state.reason,
            message=state.message,
            observed_generation=generation,
            last_transition_time=before.last_transition_time
            if before and before.status == state.status
            else times.stamp(),
        )

    return list(filter(None, map(condition, CONDITIONS)))


def _write(managed: Managed, status: EnvironmentStatus) -> bool:
    owner = managed.owner
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": managed.uid},
        {"op": "add", "path": "/status", "value": status.to_json()},
    ]
    try:
        managed.services.cluster.patch(
            managed.resource, owner.namespace, owner.name, orjson.dumps(patch), how="json", subresource="status"
        )
    except ApiError as error:
        if error.code != 404:
            raise
        return False
    return True
