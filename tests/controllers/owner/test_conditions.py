"""Which condition each situation gives."""

import pytest

from reconciler.api.objects import Origin, Owner
from reconciler.api.status import ComponentStatus
from reconciler.controllers.owner import conditions
from reconciler.controllers.owner.health import HealthReport
from reconciler.controllers.owner.resource import OwnerResource
from reconciler.controllers.owner.state import DriftSnapshot, SyncSnapshot
from reconciler.controllers.owner.tracker import DriftFindings
from reconciler.engine.desired import DesiredState
from reconciler.engine.outcome import Outcome
from reconciler.errors import ClusterError, InvalidInputError, RefusedError
from reconciler.plan.health import Health
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.plan import Plan
from reconciler.record.model import Record
from tests.support.manifests import config_map

OWNER = Owner("Environment", "shop", "app")
SETTINGS = Declared.of(config_map("settings", namespace="shop"), "main", Origin("settings.yaml"))
EDITED = {SETTINGS.key: Verdict(SETTINGS, "modified")}
WAITING = Outcome([ComponentStatus(name="main", state="Pending")], Plan(OWNER, id="abc"))


def reasons(spec=None, synced=None, drift=None, watch_error=None, **checked):
    """Of Ready, Synced, Drifted and Healthy. By default, one object is applied and all is well."""
    sync = SyncSnapshot(1, **{"desired": DesiredState({}), "outcome": Outcome()} | (synced or {}))
    resource, findings = OwnerResource(OWNER, {"spec": spec}), DriftFindings(drift or {}, {}, {}, watch_error)
    objects = checked.pop("objects", {SETTINGS.key: SETTINGS})
    snapshot = DriftSnapshot(resource, sync, Record(), objects, findings, **checked)
    of_sync = conditions.ready(snapshot, sync), conditions.synced(snapshot, sync)
    return " ".join(state.reason for state in (*of_sync, conditions.drifted(snapshot), conditions.healthy(snapshot)))


@pytest.mark.parametrize(
    ("situation", "expected"),
    [
        ({}, "Reconciled Applied InSync Healthy"),
        ({"objects": {}}, "Reconciled Applied NothingApplied NothingApplied"),
        ({"synced": {"outcome": WAITING}}, "Reconciled ApprovalNeeded InSync Healthy"),
        ({"synced": {"outcome": WAITING}, "spec": {"suspend": True}}, "Suspended Suspended InSync Healthy"),
        ({"synced": {"outcome": None}, "spec": {"drift": {"mode": "observe"}}}, "Reconciled Observing InSync Healthy"),
        ({"synced": {"error": InvalidInputError("a slip")}}, "InvalidInput InvalidInput InSync Healthy"),
        ({"drift": EDITED}, "Reconciled Applied DriftDetected Healthy"),
        ({"drift": EDITED, "fights": frozenset(EDITED)}, "Reconciled Applied HealFight Healthy"),
        (
            {"drift": EDITED, "heal_errors": {SETTINGS.key: RefusedError("no")}},
            "ValidationFailed Applied DriftDetected Healthy",
        ),
        ({"watch_error": ClusterError("down")}, "Reconciled Applied ClusterUnavailable ClusterUnavailable"),
        ({"error": ClusterError("down")}, "ClusterUnavailable Applied ClusterUnavailable ClusterUnavailable"),
        ({"health": HealthReport({SETTINGS.key: Health("Failed", "why")})}, "Reconciled Applied InSync Failed"),
    ],
)
def test_each_situation_has_its_reasons(situation, expected):
    assert reasons(**situation) == expected
