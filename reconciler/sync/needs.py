"""Asks the cluster whether something alive still needs an orphan, and whether it has claims that would go with it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from reconciler.api.objects import Json, ObjectKey, dig
from reconciler.kube.client import PODS, Client
from reconciler.kube.discovery import Resource
from reconciler.kube.transport import ApiError
from reconciler.plan import usage
from reconciler.plan.model import Declared
from reconciler.sync import live as reading

_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims", True)
_STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets", True)


@dataclass
class Needs:
    """For one pass: a namespace's Pods are listed once."""

    cluster: Client
    staying: Callable[[], Iterable[Declared]]
    _users: dict[str, dict[tuple[str, str], list[Json]] | None] = field(default_factory=dict)

    def reason_to_wait(self, orphan: Declared, deleted: Collection[ObjectKey]) -> str | None:
        if orphan.key.group_kind in usage.WORKLOADS:
            return self._unready_successor(orphan)
        return self._user(orphan.key, deleted) if orphan.key.group_kind in usage.NEEDED_BY_PODS else None

    def _user(self, key: ObjectKey, deleted: Collection[ObjectKey]) -> str | None:
        if key.namespace not in self._users:
            self._users[key.namespace] = self._users_in(key.namespace)
        users = self._users[key.namespace]
        if users is None:
            rolling = (declared for declared in self._workloads(key) if usage.has_old_pods(self._read(declared)))
            return next((f"{declared.key} still has old Pods, which may use it" for declared in rolling), None)
        for pod in users.get((key.kind, key.name), ()):
            if not any(parent.namespace == key.namespace and usage.goes_with(pod, parent) for parent in deleted):
                return f"Pod {pod['metadata']['name']} still uses it"
        return None

    def _users_in(self, namespace: str) -> dict[tuple[str, str], list[Json]] | None:
        """None if these rights do not allow listing Pods."""
        users: dict[tuple[str, str], list[Json]] = {}
        try:
            for pod in self.cluster.objects(PODS, namespace):
                for need in usage.needs_of(pod):
                    users.setdefault(need, []).append({"metadata": pod["metadata"]})
        except ApiError as error:
            if error.code != 403:
                raise
            return None
        return users

    def _unready_successor(self, orphan: Declared) -> str | None:
        successors = [
            declared for declared in self._workloads(orphan.key) if usage.may_succeed(declared.body(), orphan.body())
        ]
        if not successors or not usage.is_serving(old := self._read(orphan)):
            return None
        for successor in successors:
            new = self._read(successor)
            if new and _created(new) >= _created(old) and usage.has_yet_to_serve(new):
                return f"its successor {successor.key} has no ready Pod"
        return None

    def _workloads(self, beside: ObjectKey) -> list[Declared]:
        near = (declared for declared in self.staying() if declared.key.namespace == beside.namespace)
        return [declared for declared in near if declared.key.group_kind in usage.WORKLOADS]

    def _read(self, declared: Declared) -> Json:
        return reading.read_one(self.cluster, declared) or {}


def owners_of_claims(cluster: Client, namespace: str) -> set[str]:
    """Their UIDs, also through a StatefulSet. Where claims may not be listed, only the kind can tell of data."""
    try:
        direct = {uid for claim in cluster.objects(_CLAIMS, namespace, metadata_only=True) for uid in _owners(claim)}
        sets = cluster.objects(_STATEFUL_SETS, namespace, metadata_only=True) if direct else ()
        return direct | {
            uid for replica_set in sets if replica_set["metadata"]["uid"] in direct for uid in _owners(replica_set)
        }
    except ApiError as error:
        if error.code != 403:
            raise
        return set()


def claim_on(cluster: Client, volume: Declared) -> str | None:
    """The claim that is bound to a PersistentVolume and is not being deleted, or why we cannot tell."""
    reference = dig(reading.read_one(cluster, volume), "spec", "claimRef") or {}
    try:
        claim = cluster.get(_CLAIMS, reference["namespace"], reference["name"]) if reference.get("uid") else None
    except ApiError as error:
        return f"whether its claim still exists is unknown: {error}"
    if claim is None or claim["metadata"]["uid"] != reference["uid"] or "deletionTimestamp" in claim["metadata"]:
        return None
    return f"it holds the data of {ObjectKey.of(claim)}"


def _owners(live: Json) -> list[str]:
    return [owner["uid"] for owner in live["metadata"].get("ownerReferences") or ()]


def _created(live: Json) -> str:
    return str(live["metadata"]["creationTimestamp"])
