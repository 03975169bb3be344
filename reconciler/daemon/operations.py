"""The watches, the queue and the workers for ClusterOperations and Manifests."""

from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from reconciler.api.objects import Owner
from reconciler.controllers.operations.cache import WATCHED, OperationCache
from reconciler.controllers.operations.operation import ARTIFACT_SETS, MANIFESTS, OPERATIONS
from reconciler.controllers.operations.queue import ClusterQueue
from reconciler.controllers.operations.status import Statuses
from reconciler.controllers.settings import Settings
from reconciler.daemon.metrics import Metrics
from reconciler.daemon.reflector import Reflector
from reconciler.kube.client import CLUSTERS, Client
from reconciler.kube.discovery import Resource
from reconciler.masking import Masker
from reconciler.runtime.controller import DONE, Controller, Result

_WORKERS = 4
_UNTIL_LISTED = 0.25


@dataclass(frozen=True)
class _Subject:
    owner: Owner
    """A Cluster, for all of its operations, or a Manifest."""
    masker: Masker = field(default_factory=Masker)


class Operations:
    def __init__(self, cluster: Client, settings: Settings, metrics: Metrics) -> None:
        self._cluster, self._settings = cluster, settings
        self._cache = OperationCache(self._wake)
        self._reflectors: dict[Resource, list[Reflector]] = {}
        self.workers = Controller("operations", self._reconcile, workers=_WORKERS, metrics=metrics)
        self.workers.start()

    def watch(self, reflectors_of: Callable[[Resource, OperationCache], list[Reflector]]) -> list[Reflector]:
        self._reflectors = {resource: reflectors_of(resource, self._cache) for resource in WATCHED}
        return [reflector for reflectors in self._reflectors.values() for reflector in reflectors]

    def stop(self) -> None:
        """A pass may be cut off anywhere, so none is waited for. The Jobs go on."""
        self.workers.close()

    def _wake(self, owner: Owner) -> None:
        if self._settings.is_ours(owner):
            self.workers.enqueue(owner)

    def _reconcile(self, owner: Owner) -> Result:
        subject = _Subject(owner)
        with structlog.contextvars.bound_contextvars(masker=subject.masker, subject=str(owner)):
            self._advance(subject)
        return DONE

    def _advance(self, subject: _Subject) -> None:
        owner, is_manifest = subject.owner, subject.owner.kind == MANIFESTS.kind
        needed = (MANIFESTS, ARTIFACT_SETS) if is_manifest else (OPERATIONS, CLUSTERS)
        # Half a list would let an operation jump the queue.
        if not self._reflectors or any(
            reflector.problem for resource in needed for reflector in self._reflectors[resource]
        ):
            self.workers.enqueue(owner, _UNTIL_LISTED)
        elif is_manifest:
            Statuses(self._cluster, self._cache).merge_into_manifest(owner.name)
        elif pause := ClusterQueue(owner.name, self._cluster, self._settings, self._cache, subject.masker).reconcile():
            self.workers.enqueue(owner, pause)
