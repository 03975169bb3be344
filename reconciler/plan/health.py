"""Whether an object has become what its spec asks for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from reconciler.api.objects import Json, ObjectKey, dig
from reconciler.plan.kinds import is_built_in
from reconciler.plan.one_offs import OPERATION


@dataclass(frozen=True, slots=True)
class Health:
    state: Literal["Healthy", "Progressing", "Failed"]
    message: str = ""


HEALTHY = Health("Healthy")
UNSEEN = Health("Progressing", "its controller has not seen it yet")
HARMLESS_WAITS = ("ContainerCreating", "PodInitializing")


def has_health(key: ObjectKey) -> bool:
    """False for kinds that are as healthy as they can be once they exist."""
    return key.group_kind in _RULES or not is_built_in(key.group)


def health_of(key: ObjectKey, live: Json) -> Health:
    if not has_health(key):
        return HEALTHY
    status = _map(live.get("status"))
    observed, generation = status.get("observedGeneration"), live["metadata"].get("generation")
    if isinstance(observed, int) and isinstance(generation, int) and observed < generation:
        return _progressing("its controller has not seen the latest change")
    return _RULES.get(key.group_kind, _custom)(live, status)


def has_completed(key: ObjectKey, live: Json) -> bool:
    """For a Job or a cluster operation. One that has failed has not."""
    status = _map(live.get("status"))
    if key.group_kind == OPERATION:
        return status.get("phase") == "Succeeded"
    return _condition(status, "Complete").get("status") == "True"


def pod_trouble(pod: Json) -> str | None:
    """Why a Pod does not run, such as `container app: ImagePullBackOff`."""
    status = _map(pod.get("status"))
    for container in [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]:
        waiting, ended = dig(container, "state", "waiting"), dig(container, "state", "terminated")
        if waiting and waiting.get("reason") not in HARMLESS_WAITS:
            return _worded(f"container {container['name']}: {waiting.get('reason')}", waiting.get("message"))
        if ended and ended.get("exitCode"):
            return f"container {container['name']}: {ended.get('reason', 'Error')}, exit code {ended['exitCode']}"
    scheduled = _condition(status, "PodScheduled")
    return _reason(scheduled) if scheduled.get("status") == "False" else None


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _progressing(message: str) -> Health:
    return Health("Progressing", message)


def _condition(status: Json, name: str) -> Json:
    conditions = status.get("conditions")
    return next((one for one in conditions if dig(one, "type") == name), {}) if isinstance(conditions, list) else {}


def _worded(*parts: Any) -> str:
    return ": ".join(str(part) for part in parts if part)


def _reason(condition: Json) -> str:
    return _worded(condition.get("reason") or condition.get("type"), condition.get("message"))


def _counted(status: Json, wanted: int, *counts: tuple[str, str]) -> Health:
    for name, adjective in counts:
        if status.get(name, 0) < wanted:
            return _progressing(f"{status.get(name, 0)} of {wanted} Pods are {adjective}")
    return HEALTHY


def _replicas(live: Json) -> int:
    count = dig(live, "spec", "replicas")
    return count if isinstance(count, int) else 1


def _deployment(live: Json, status: Json) -> Health:
    if not status and _replicas(live):
        return UNSEEN
    if (progress := _condition(status, "Progressing")).get("reason") == "ProgressDeadlineExceeded":
        return Health("Failed", _reason(progress))
    if (failure := _condition(status, "ReplicaFailure")).get("status") == "True":
        return _progressing(_reason(failure))
    if status.get("replicas", 0) > status.get("updatedReplicas", 0):
        return _progressing("old Pods are still running")
    return _counted(status, _replicas(live), ("updatedReplicas", "updated"), ("availableReplicas", "available"))


def _stateful_set(live: Json, status: Json) -> Health:
    ready = _counted(status, _replicas(live), ("readyReplicas", "ready"))
    if ready != HEALTHY or dig(live, "spec", "updateStrategy", "type") == "OnDelete":
        return ready
    held_back = dig(live, "spec", "updateStrategy", "rollingUpdate", "partition") or 0
    return _counted(status, _replicas(live) - held_back, ("updatedReplicas", "updated"))


def _daemon_set(live: Json, status: Json) -> Health:
    if "observedGeneration" not in status:
        return UNSEEN
    on_delete = dig(live, "spec", "updateStrategy", "type") == "OnDelete"
    updated = () if on_delete else (("updatedNumberScheduled", "updated"),)
    return _counted(status, status.get("desiredNumberScheduled", 0), *updated, ("numberAvailable", "available"))


def _replica_set(live: Json, status: Json) -> Health:
    return _counted(status, _replicas(live), ("availableReplicas", "available"))


def _job(live: Json, status: Json) -> Health:
    if (failed := _condition(status, "Failed")).get("status") == "True":
        return Health("Failed", _reason(failed))
    done = _condition(status, "Complete").get("status") == "True"
    return HEALTHY if done or dig(live, "spec", "suspend") else _progressing("it has not finished")


def _pod(live: Json, status: Json) -> Health:
    if status.get("phase") == "Failed":
        return Health("Failed", pod_trouble(live) or _worded("Failed", status.get("reason")))
    runs_on = dig(live, "spec", "restartPolicy") == "Always" and _condition(status, "Ready").get("status") == "True"
    if runs_on or status.get("phase") == "Succeeded":
        return HEALTHY
    return _progressing(pod_trouble(live) or f"it is {status.get('phase', 'Pending')}")


def _claim(_: Json, status: Json) -> Health:
    if status.get("phase") == "Lost":
        return Health("Failed", "its volume is lost")
    return HEALTHY if status.get("phase") == "Bound" else _progressing("it is not bound")


def _service(live: Json, status: Json) -> Health:
    waits = dig(live, "spec", "type") == "LoadBalancer" and not dig(status, "loadBalancer", "ingress")
    return _progressing("its load balancer has no address") if waits else HEALTHY


def _definition(_: Json, status: Json) -> Health:
    if (names := _condition(status, "NamesAccepted")).get("status") == "False":
        return Health("Failed", _reason(names))
    return HEALTHY if _condition(status, "Established").get("status") == "True" else _progressing("not established")


def _environment(live: Json, status: Json) -> Health:
    for name in ("Ready", "Synced", "Healthy"):
        condition = _condition(status, name)
        if condition.get("status") != "True" and condition.get("reason") != "Observing":
            return _progressing(_reason(condition) or "it has not been reconciled")
    return HEALTHY


def _operation(_: Json, status: Json) -> Health:
    message = str(status.get("message") or "it has not started").partition("\n")[0].rstrip(":")
    if status.get("phase") == "Failed":
        return Health("Failed", message)
    return HEALTHY if status.get("phase") == "Succeeded" else _progressing(message)


def _custom(live: Json, status: Json) -> Health:
    """By the conventions for conditions. A kind that reports none has nothing to wait for."""
    for name, state in (("Stalled", "Failed"), ("Failed", "Failed"), ("Degraded", "Failed"), ("Reconciling", "")):
        if (condition := _condition(status, name)).get("status") == "True":
            return Health("Failed", _reason(condition)) if state else _progressing(_reason(condition))
    condition = _condition(status, "Ready") or _condition(status, "Available") or _condition(status, "Healthy")
    observed = condition.get("observedGeneration")
    if isinstance(observed, int) and observed < live["metadata"].get("generation", 0):
        return _progressing("its controller has not seen the latest change")
    return HEALTHY if condition.get("status", "True") == "True" else _progressing(_reason(condition))


_RULES: dict[tuple[str, str], Callable[[Json, Json], Health]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("batch", "Job"): _job,
    ("", "ReplicationController"): _replica_set,
    ("", "Pod"): _pod,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
    ("apiregistration.k8s.io", "APIService"): _custom,
    ("reconciler.dev", "Environment"): _environment,
    OPERATION: _operation,
}
