"""Keeps a store in step with one watch of our own resources."""

from typing import Protocol

import structlog

from reconciler.api.objects import Json, ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.client import Client
from reconciler.kube.transport import ApiError
from reconciler.kube.watch import Watch, WatchScope

log = structlog.get_logger()


class ReflectorStore(Protocol):
    def changed(self, key: ObjectKey, live: Json | None) -> None: ...

    def keys(self) -> set[ObjectKey]: ...


class Reflector:
    """An `optional` kind may lack its CRD, or the daemon the right to it, and the daemon is ready all the same."""

    def __init__(self, cluster: Client, scope: WatchScope, store: ReflectorStore, *, optional: bool = False) -> None:
        self._scope, self._store, self.optional = scope, store, optional
        self.problem: str | None = f"{scope.resource.plural} are not listed yet"
        self.watch = Watch(cluster, scope, self)

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        self._store.changed(key, live)

    def listed(self, present: set[ObjectKey]) -> None:
        for key in self._store.keys() - present:
            if key.group_kind == self._scope.resource.group_kind and self._scope.namespace in ("", key.namespace):
                self._store.changed(key, None)
        self.problem = None

    def broke(self, error: ClusterError) -> None:
        lacks_crds = isinstance(error, ApiError) and error.code == 404
        cause = "install the CRDs: reconciler crds | kubectl apply --server-side -f -" if lacks_crds else str(error)
        problem, before = f"cannot watch {self._scope.resource.plural}: {cause}", self.problem
        self.problem = problem
        if problem != before:
            (log.warning if self.optional else log.error)(problem)
