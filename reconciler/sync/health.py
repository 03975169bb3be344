"""Reads the health of live objects, down to the Pod that explains it."""

from collections.abc import Container, Iterable

from reconciler.api.objects import Json, ObjectKey, Owner, dig
from reconciler.errors import ClusterError
from reconciler.kube.cluster import PODS, Cluster
from reconciler.plan import one_offs
from reconciler.plan.health import HEALTHY, Health, has_health, health_of, pod_trouble
from reconciler.plan.model import Declared
from reconciler.sync import live as reading

_EXPLAINED = 3


def unhealthy(
    cluster: Cluster, owner: Owner, objects: Iterable[Declared], completed: Container[ObjectKey] = ()
) -> dict[ObjectKey, Health]:
    def check(declared: Declared, live: Json | None) -> tuple[ObjectKey, Health]:
        return declared.key, _of_missing(declared, completed) if live is None else health_of(declared.key, live)

    checked = reading.scan(cluster, owner, (one for one in objects if has_health(one.key)), check)
    return {key: health for key, health in checked if health != HEALTHY}


def _of_missing(declared: Declared, completed: Container[ObjectKey]) -> Health:
    if one_offs.has_had_its_run(declared, completed):
        return HEALTHY
    if one_offs.stays_gone(declared, completed):
        return Health("Failed", "it was deleted, and is not known to have succeeded. Remove it from Git, or rename it")
    return Health("Progressing", "it does not exist")


def worst_first(found: dict[ObjectKey, Health]) -> list[ObjectKey]:
    return sorted(found, key=lambda key: (found[key].state != "Failed", key))


def describe(found: dict[ObjectKey, Health], causes: dict[ObjectKey, str]) -> str:
    shown = worst_first(found)[:_EXPLAINED]
    lines = [f"{key}: {found[key].message}" + (f" ({causes[key]})" if key in causes else "") for key in shown]
    return "; ".join(lines) + (f"; and {len(found) - len(shown)} more" if len(found) > len(shown) else "")


def causes_in_pods(
    cluster: Cluster, found: dict[ObjectKey, Health], objects: Iterable[Declared]
) -> dict[ObjectKey, str]:
    """For the objects that `describe` shows. A workload's own status never says ImagePullBackOff."""
    shown = set(worst_first(found)[:_EXPLAINED])
    causes = {declared.key: _cause(cluster, declared) for declared in objects if declared.key in shown}
    return {key: cause for key, cause in causes.items() if cause}


def _cause(cluster: Cluster, declared: Declared) -> str | None:
    body, key = declared.body(), declared.key
    labels = {"job-name": key.name} if key.kind == "Job" else dig(body, "spec", "selector", "matchLabels")
    if not isinstance(labels, dict) or not labels:
        return None
    selector = ",".join(f"{name}={value}" for name, value in labels.items())
    try:
        return next(filter(None, map(pod_trouble, cluster.objects(PODS, key.namespace, selector))), None)
    except ClusterError:  # The cause is a courtesy; the owner may not even list Pods.
        return None
