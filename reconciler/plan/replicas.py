"""Whose the replica count is: Git's, an autoscaler's, nobody's, or zero while the environment is stopped."""

from dataclasses import dataclass
from typing import Any, Self

from reconciler.api.objects import Json, ObjectKey, dig, group_of
from reconciler.plan.case import Case
from reconciler.plan.ownership import Ownership
from reconciler.plan.paths import ABSENT, FieldPath, value_at, with_value

REPLICAS: FieldPath = ("spec", "replicas")
PARKED = "parked"
"""On record for an object whose declared count of zero we have written."""
_STOP_SWITCHES: dict[tuple[str, str], tuple[FieldPath, Any]] = {
    ("apps", "Deployment"): (REPLICAS, 0),
    ("apps", "StatefulSet"): (REPLICAS, 0),
    ("apps", "ReplicaSet"): (REPLICAS, 0),
    ("", "ReplicationController"): (REPLICAS, 0),
    ("argoproj.io", "Rollout"): (REPLICAS, 0),
    ("batch", "CronJob"): (("spec", "suspend"), True),
}


@dataclass(frozen=True)
class Autoscaler:
    target: ObjectKey
    min_replicas: int
    scales_to_zero: bool

    @classmethod
    def of(cls, hpa: Json) -> Self:
        reference = dig(hpa, "spec", "scaleTargetRef")
        group = group_of(str(dig(reference, "apiVersion") or "apps/v1"))
        namespace = hpa["metadata"].get("namespace", "")
        target = ObjectKey(group, str(dig(reference, "kind")), namespace, str(dig(reference, "name")))
        minimum = dig(hpa, "spec", "minReplicas")
        # KEDA takes an idle workload to zero itself, past the HPA that it made.
        by_keda = any(owner.get("kind") == "ScaledObject" for owner in hpa["metadata"].get("ownerReferences") or ())
        return cls(target, minimum if isinstance(minimum, int) else 1, minimum == 0 or by_keda)


def stop_switch(key: ObjectKey) -> tuple[FieldPath, Any] | None:
    """The field and the value that stop this object, if it can be stopped."""
    return _STOP_SWITCHES.get(key.group_kind)


def count_path(live: Json) -> FieldPath:
    """A custom kind may keep its count anywhere. A write through the scale subresource shows where."""
    for entry in live["metadata"].get("managedFields") or ():
        if entry.get("subresource") == "scale":
            return _only_path(entry.get("fieldsV1") or {}) or REPLICAS
    return REPLICAS


def depends_on_autoscaler(body: Json, live: Json) -> bool:
    path = count_path(live)
    declared, count = value_at(body, path), value_at(live, path)
    return isinstance(count, int) and declared != count and (declared is not ABSENT or count == 0)


def with_replicas(body: Json, live: Json, autoscaler: Autoscaler | None, case: Case) -> Json:
    """`body` with the count to send."""
    path = count_path(live)
    declared, count = value_at(body, path), value_at(live, path)
    if count is ABSENT or (declared is not ABSENT and (autoscaler is None or declared == count)):
        return body
    owners = Ownership.of(live).at(path)
    if autoscaler and 0 in (declared, count) and _is_gits_to_say(declared, path, autoscaler, owners, case):
        count = 0 if declared == 0 else declared or autoscaler.min_replicas
    elif owners.our_fields is None:
        count = ABSENT
    # A count that we own and stop sending would fall back to one.
    result: Json = with_value(body, path, count)
    return result


def _only_path(fields: Json) -> FieldPath:
    name = next((name for name in fields if name.startswith("f:")), None)
    return (name[2:], *_only_path(fields[name])) if name else ()


def _is_gits_to_say(declared: Any, path: FieldPath, autoscaler: Autoscaler, owners: Ownership, case: Case) -> bool:
    """An HPA neither chooses zero nor leaves it."""
    if case.applied and (value_at(case.applied.body(), path) == 0) != (declared == 0):
        return declared is not ABSENT or not autoscaler.scales_to_zero
    if autoscaler.scales_to_zero:
        return False
    if declared == 0:
        return case.applied is None or PARKED in case.policy.accepted.get(case.declared.key, ())
    # The scale subresource leaves no manager behind when it writes zero.
    return not owners.claims or owners.any(case.policy.is_manual) or case.is_by_a_person(path)
