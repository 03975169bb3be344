"""Keeps a registry in step with one watch of our own resources."""

from typing import Protocol

import structlog

from reconciler.api.objects import Json, ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.cluster import Cluster
from reconciler.kube.transport import ApiError
from reconciler.kube.watch import Feed, Watch

log = structlog.get_logger()


class Registry(Protocol):
    def changed(self, key: ObjectKey, live: Json | None) -> None: ...

    def keys(self) -> set[ObjectKey]: ...


class Mirror:
    """An `optional` kind may lack its CRD, or the daemon the right to it, and the daemon is ready all the same."""

    def __init__(self, cluster: Cluster, feed: Feed, registry: Registry, *, optional: bool = False) -> None:
        self._feed, self._registry, self.optional = feed, registry, optional
        self.trouble: str | None = f"{feed.resource.plural} are not listed yet"
        self.watch = Watch(cluster, feed, self)

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        self._registry.changed(key, live)

    def listed(self, present: set[ObjectKey]) -> None:
        for key in self._registry.keys() - present:
            if key.group_kind == self._feed.resource.group_kind and self._feed.namespace in ("", key.namespace):
                self._registry.changed(key, None)
        self.trouble = None

    def broke(self, error: ClusterError) -> None:
        lacks_crds = isinstance(error, ApiError) and error.code == 404
        cause = "install the CRDs: reconciler crds | kubectl apply --server-side -f -" if lacks_crds else str(error)
        trouble, before = f"cannot watch {self._feed.resource.plural}: {cause}", self.trouble
        self.trouble = trouble
        if trouble != before:
            (log.warning if self.optional else log.error)(trouble)
