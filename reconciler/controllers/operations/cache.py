"""The operations, Clusters, Manifests and artifact sets that the watches have seen, and whom a change of them wakes."""

import threading
from collections.abc import Callable

from reconciler.api.objects import Json, ObjectKey, Owner, dig
from reconciler.controllers.operations.operation import ARTIFACT_SETS, MANIFESTS, OPERATIONS, Operation
from reconciler.kube.client import CLUSTERS
from reconciler.kube.discovery import Resource

WATCHED = (OPERATIONS, CLUSTERS, MANIFESTS, ARTIFACT_SETS)


class OperationCache:
    def __init__(self, wake: Callable[[Owner], None]) -> None:
        self._wake = wake
        self._bodies: dict[ObjectKey, Json] = {}
        self._lock = threading.RLock()

    def keys(self) -> set[ObjectKey]:
        with self._lock:
            return set(self._bodies)

    def find(self, resource: Resource, name: str) -> Json | None:
        return self._bodies.get(ObjectKey(*resource.group_kind, "", name))

    def all_of(self, resource: Resource) -> list[Json]:
        with self._lock:
            return [body for key, body in self._bodies.items() if key.kind == resource.kind]

    def operations_on(self, cluster: str) -> list[Operation]:
        """In their order of creation."""
        found = (operation for operation in map(Operation, self.all_of(OPERATIONS)) if operation.cluster == cluster)
        return sorted(found, key=lambda operation: operation.turn)

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        with self._lock:
            before = self._bodies.get(key)
            if live is None:
                self._bodies.pop(key, None)
            elif not (before and _is_behind(live, before)):
                self._bodies[key] = _trimmed(live)
            after = self._bodies.get(key)
        if _relevant_fields(before) != _relevant_fields(after):
            for owner in {owner for body in (before, after) if body for owner in self._concerned(body)}:
                self._wake(owner)

    def wrote(self, stored: Json) -> None:
        """The next step must not act on what the watch last said, which is from before this write."""
        with self._lock:
            if dig(self._bodies.get(key := ObjectKey.of(stored)), "metadata", "uid") == stored["metadata"]["uid"]:
                self.changed(key, stored)

    def _concerned(self, body: Json) -> list[Owner]:
        name = body["metadata"]["name"]
        if body["kind"] == OPERATIONS.kind:
            return [Owner(CLUSTERS.kind, "", Operation(body).cluster)]
        if body["kind"] == CLUSTERS.kind:
            has_any = dig(body, "status", "operations") or self.operations_on(name)
            return [Owner(CLUSTERS.kind, "", name)] if has_any else []
        manifests = [body] if body["kind"] == MANIFESTS.kind else self.all_of(MANIFESTS)
        return [Owner(MANIFESTS.kind, "", manifest["metadata"]["name"]) for manifest in manifests]


def _trimmed(body: Json) -> Json:
    return body | {"metadata": {name: value for name, value in body["metadata"].items() if name != "managedFields"}}


def _is_behind(body: Json, known: Json) -> bool:
    metadata, other = body["metadata"], known["metadata"]
    return bool(metadata["uid"] == other["uid"]) and int(metadata["resourceVersion"]) < int(other["resourceVersion"])


def _relevant_fields(body: Json | None) -> object:
    """Without an operation's status, so that writing its log does not wake us to write it again."""
    if body is None:
        return None
    ours = [dig(body, "status", field) for field in ("operations", "localAvailable")]
    return [body["metadata"].get(field) for field in ("uid", "generation", "deletionTimestamp", "labels")], ours
