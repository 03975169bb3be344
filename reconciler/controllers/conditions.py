"""The one place where results and errors become conditions."""

from typing import Literal, NamedTuple

from reconciler.api.objects import ObjectKey
from reconciler.controllers.managed import Managed, SyncResult
from reconciler.controllers.tracker import Findings
from reconciler.engine.runs.upkeep import drift_doubt, unchecked
from reconciler.errors import ClusterError, ReconcilerError, SourceError
from reconciler.plan.health import Health
from reconciler.record.model import Record
from reconciler.report.environment import approve_command, short
from reconciler.sync.health import describe


class State(NamedTuple):
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str = ""


_RENEWED = ("Unauthorized", "TargetPending")
_NOTHING_APPLIED = State("Unknown", "NothingApplied", "nothing is applied")


def ready(managed: Managed, result: SyncResult, drift_error: ReconcilerError | None) -> State:
    # Credentials that a script renews are bound to lapse. If renewing fails, the sync says so.
    renews = result.spec and result.spec.target.kubeconfig_from
    drift_error = None if renews and drift_error and drift_error.reason in _RENEWED else drift_error
    if error := result.error or drift_error or _run_doubt(managed) or next(iter(managed.heal_errors.values()), None):
        return State("False", error.reason, str(error))
    return State("True", "Suspended", _suspension(managed)) if managed.is_suspended else State("True", "Reconciled")


def synced(managed: Managed, result: SyncResult) -> State:
    goal, outcome, error = result.goal, result.outcome, result.error
    if error or goal is None:
        unknown = goal is None or any(isinstance(error, SourceError | ClusterError) for error in goal.errors)
        return State("Unknown" if unknown else "False", error.reason if error else "Unknown", "see the Ready condition")
    if outcome is None:
        return State("Unknown", "Observing", f"nothing is applied; the cluster is compared with {short(goal.revision)}")
    if outcome.is_complete:
        return _complete(managed, result)
    if managed.is_suspended:
        return State("False", "Suspended", _suspension(managed))
    if outcome.pending:
        return State("False", "ApprovalNeeded", f"run: {approve_command(managed.owner, outcome.pending.id)}")
    waiting = [component for component in outcome.components if component.message and component.state != "Protected"]
    message = "; ".join(f"{component.name}: {component.message}" for component in waiting[:3])
    return State("False", "Blocked" if outcome.unhealthy else "Progressing", message)


def drifted(managed: Managed, findings: Findings, error: ReconcilerError | None) -> State:
    if findings.drift:
        return _drift_found(managed, findings)
    doubt = error or findings.blind or next((verdict.problem for verdict in findings.undecided.values()), None)
    if doubt := doubt or _run_doubt(managed):
        return State("Unknown", doubt.reason, f"changes may go unseen: {doubt}")
    if managed.is_observing and managed.sync and managed.sync.error:
        return State("Unknown", managed.sync.error.reason, "not all that Git says is known")
    if managed.store.record.unsettled and not managed.is_observing:
        return State("Unknown", "Interrupted", "an apply is under way or was interrupted")
    if managed.is_observing and (gap := _unobserved(managed.sync)):
        return State("Unknown", "RunsNotObserved", gap)
    if not managed.is_observing and (gap := _unchecked(managed.store.record)):
        return State("Unknown", "NotChecked", gap)
    return State("False", "InSync") if _has_anything(managed) else _nothing_checked(managed)


def healthy(managed: Managed, unhealthy: dict[ObjectKey, Health], doubt: ReconcilerError | None) -> State:
    if doubt:
        return State("Unknown", doubt.reason)
    if unhealthy:
        failed = any(health.state == "Failed" for health in unhealthy.values())
        return State("False", "Failed" if failed else "Progressing", describe(unhealthy, managed.pod_causes.causes))
    return State("True", "Healthy") if _has_anything(managed) else _nothing_checked(managed)


def _nothing_checked(managed: Managed) -> State:
    if managed.spec_error and (managed.status.history or managed.is_observing):
        return State("Unknown", managed.spec_error.reason, "nothing is checked until the spec is valid")
    return _NOTHING_APPLIED


def _unchecked(record: Record) -> str | None:
    if names := unchecked(record):
        return f"no recent plan has looked for drift in {', '.join(names)}"
    return next((f"objects of {name} may go unseen: {why}" for name, why in record.unwatched_scripts.items()), None)


def _unobserved(result: SyncResult | None) -> str | None:
    aims = (aim for aim in result.goal.aims.values() if aim.want == "apply") if result and result.goal else ()
    names = [aim.name for aim in aims if aim.waits_for or (aim.release and aim.release.recipe)]
    return f"observing runs nothing, so these are not compared: {', '.join(names)}" if names else None


def _has_anything(managed: Managed) -> bool:
    return bool(managed.tracker.baseline.objects) or any(runs.deployed for runs in managed.store.record.runs.values())


def _run_doubt(managed: Managed) -> ReconcilerError | None:
    return None if managed.is_observing else drift_doubt(managed.store.record)


def _complete(managed: Managed, result: SyncResult) -> State:
    goal, spec, record = result.goal, result.spec, managed.store.record
    if goal and goal.rollback_to:
        message = f"held at revision {goal.rollback_to} ({short(goal.revision)}) by a rollback, until reconciler resume"
        return State("False", "RolledBack", message)
    if spec and spec.teardown and result.outcome and (put_off := result.outcome.put_off):
        return State("False", "Progressing", "; ".join(f"{verdict.key} {verdict.note}" for verdict in put_off[:3]))
    if spec and spec.teardown:
        aims = goal.aims.values() if goal else ()
        states = (f"the Terraform state of {aim.name}" for aim in aims if aim.resources_left)
        kept = ", ".join((*record.traits, *states))
        return State("True", "TornDown", f"kept: {kept}" if kept else "all is destroyed")
    if spec and spec.stopped != (record.stopped is not None):
        return State("False", "Suspended", _suspension(managed))
    if record.stopped is not None:
        return State("True", "Stopped", "workloads are scaled to zero until reconciler start")
    if managed.is_suspended:
        return State("True", "Suspended", _suspension(managed))
    return State("True", "Applied", f"applied {short(goal.revision)}" if goal and goal.revision else "")


def _drift_found(managed: Managed, findings: Findings) -> State:
    keys = sorted(findings.drift)
    message = ", ".join(map(str, keys[:3])) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
    if all(verdict.snoozed_until for verdict in findings.drift.values()):
        return State("True", "Snoozed", f"{message}, snoozed")
    if any(key in managed.fights for key in keys):
        return State("True", "HealFight", f"{message}; another writer keeps undoing the heal")
    return State("True", "DriftDetected", message)


def _suspension(managed: Managed) -> str:
    reason = managed.spec.suspend_reason if managed.spec else None
    return f"suspended: {reason}" if reason else "suspended"
