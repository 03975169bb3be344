"""The one place where results and errors become conditions."""

from typing import Literal, NamedTuple

from reconciler.api.objects import ObjectKey
from reconciler.controllers.managed import Managed, SyncResult
from reconciler.controllers.tracker import DriftFindings
from reconciler.engine.runs.maintenance import drift_check_error, unchecked
from reconciler.errors import ClusterError, ReconcilerError, SourceError
from reconciler.plan.health import Health
from reconciler.record.model import Record
from reconciler.report.environment import approve_command, short
from reconciler.sync.health import describe


class ConditionState(NamedTuple):
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str = ""


_RENEWED = ("Unauthorized", "TargetPending")
_NOTHING_APPLIED = ConditionState("Unknown", "NothingApplied", "nothing is applied")


def ready(managed: Managed, result: SyncResult, drift_error: ReconcilerError | None) -> ConditionState:
    # Credentials that a script renews are bound to lapse. If renewing fails, the sync says so.
    renews = result.spec and result.spec.target.kubeconfig_from
    drift_error = None if renews and drift_error and drift_error.reason in _RENEWED else drift_error
    if (
        error := result.error
        or drift_error
        or _drift_check_error(managed)
        or next(iter(managed.heal_errors.values()), None)
    ):
        return ConditionState("False", error.reason, str(error))
    return (
        ConditionState("True", "Suspended", _suspension(managed))
        if managed.is_suspended
        else ConditionState("True", "Reconciled")
    )


def synced(managed: Managed, result: SyncResult) -> ConditionState:
    desired, outcome, error = result.desired, result.outcome, result.error
    if error or desired is None:
        unknown = desired is None or any(isinstance(error, SourceError | ClusterError) for error in desired.errors)
        return ConditionState(
            "Unknown" if unknown else "False", error.reason if error else "Unknown", "see the Ready condition"
        )
    if outcome is None:
        return ConditionState(
            "Unknown", "Observing", f"nothing is applied; the cluster is compared with {short(desired.revision)}"
        )
    if outcome.is_complete:
        return _complete(managed, result)
    if managed.is_suspended:
        return ConditionState("False", "Suspended", _suspension(managed))
    if outcome.pending:
        return ConditionState("False", "ApprovalNeeded", f"run: {approve_command(managed.owner, outcome.pending.id)}")
    waiting = [component for component in outcome.components if component.message and component.state != "Protected"]
    message = "; ".join(f"{component.name}: {component.message}" for component in waiting[:3])
    return ConditionState("False", "Blocked" if outcome.unhealthy else "Progressing", message)


def drifted(managed: Managed, findings: DriftFindings, error: ReconcilerError | None) -> ConditionState:
    if findings.drift:
        return _drift_found(managed, findings)
    cause = error or findings.watch_error or next((verdict.problem for verdict in findings.undecided.values()), None)
    if cause := cause or _drift_check_error(managed):
        return ConditionState("Unknown", cause.reason, f"changes may go unseen: {cause}")
    if managed.is_observing and managed.sync and managed.sync.error:
        return ConditionState("Unknown", managed.sync.error.reason, "not all that Git says is known")
    if managed.store.record.unsettled and not managed.is_observing:
        return ConditionState("Unknown", "Interrupted", "an apply is under way or was interrupted")
    if managed.is_observing and (gap := _unobserved(managed.sync)):
        return ConditionState("Unknown", "RunsNotObserved", gap)
    if not managed.is_observing and (gap := _unchecked(managed.store.record)):
        return ConditionState("Unknown", "NotChecked", gap)
    return ConditionState("False", "InSync") if _has_anything(managed) else _nothing_checked(managed)


def healthy(managed: Managed, unhealthy: dict[ObjectKey, Health], cause: ReconcilerError | None) -> ConditionState:
    if cause:
        return ConditionState("Unknown", cause.reason)
    if unhealthy:
        failed = any(health.state == "Failed" for health in unhealthy.values())
        return ConditionState(
            "False", "Failed" if failed else "Progressing", describe(unhealthy, managed.pod_causes.causes)
        )
    return ConditionState("True", "Healthy") if _has_anything(managed) else _nothing_checked(managed)


def _nothing_checked(managed: Managed) -> ConditionState:
    if managed.spec_error and (managed.status.history or managed.is_observing):
        return ConditionState("Unknown", managed.spec_error.reason, "nothing is checked until the spec is valid")
    return _NOTHING_APPLIED


def _unchecked(record: Record) -> str | None:
    if names := unchecked(record):
        return f"no recent plan has looked for drift in {', '.join(names)}"
    return next((f"objects of {name} may go unseen: {why}" for name, why in record.unwatched_scripts.items()), None)


def _unobserved(result: SyncResult | None) -> str | None:
    components = (
        (component for component in result.desired.components.values() if component.action == "apply")
        if result and result.desired
        else ()
    )
    names = [
        component.name
        for component in components
        if component.waits_for or (component.release and component.release.recipe)
    ]
    return f"observing runs nothing, so these are not compared: {', '.join(names)}" if names else None


def _has_anything(managed: Managed) -> bool:
    return bool(managed.tracker.baseline.objects) or any(runs.deployed for runs in managed.store.record.runs.values())


def _drift_check_error(managed: Managed) -> ReconcilerError | None:
    return None if managed.is_observing else drift_check_error(managed.store.record)


def _complete(managed: Managed, result: SyncResult) -> ConditionState:
    desired, spec, record = result.desired, result.spec, managed.store.record
    if desired and desired.rollback_to:
        message = (
            f"held at revision {desired.rollback_to} ({short(desired.revision)}) by a rollback, until reconciler resume"
        )
        return ConditionState("False", "RolledBack", message)
    if spec and spec.teardown and result.outcome and (postponed := result.outcome.postponed):
        return ConditionState(
            "False", "Progressing", "; ".join(f"{verdict.key} {verdict.note}" for verdict in postponed[:3])
        )
    if spec and spec.teardown:
        components = desired.components.values() if desired else ()
        states = (f"the Terraform state of {component.name}" for component in components if component.resources_left)
        kept = ", ".join((*record.traits, *states))
        return ConditionState("True", "TornDown", f"kept: {kept}" if kept else "all is destroyed")
    if spec and spec.stopped != (record.stopped is not None):
        return ConditionState("False", "Suspended", _suspension(managed))
    if record.stopped is not None:
        return ConditionState("True", "Stopped", "workloads are scaled to zero until reconciler start")
    if managed.is_suspended:
        return ConditionState("True", "Suspended", _suspension(managed))
    return ConditionState(
        "True", "Applied", f"applied {short(desired.revision)}" if desired and desired.revision else ""
    )


def _drift_found(managed: Managed, findings: DriftFindings) -> ConditionState:
    keys = sorted(findings.drift)
    message = ", ".join(map(str, keys[:3])) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
    if all(verdict.snoozed_until for verdict in findings.drift.values()):
        return ConditionState("True", "Snoozed", f"{message}, snoozed")
    if any(key in managed.fights for key in keys):
        return ConditionState("True", "HealFight", f"{message}; another writer keeps undoing the heal")
    return ConditionState("True", "DriftDetected", message)


def _suspension(managed: Managed) -> str:
    reason = managed.spec.suspend_reason if managed.spec else None
    return f"suspended: {reason}" if reason else "suspended"
