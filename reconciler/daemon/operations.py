"""The watches, the queue and the workers for ClusterOperations and Manifests."""

from collections.abc import Callable
from dataclasses import dataclass, field

from reconciler.api.objects import Owner
from reconciler.controllers.operations.model import ARTIFACT_SETS, MANIFESTS, OPERATIONS
from reconciler.controllers.operations.queue import ClusterQueue
from reconciler.controllers.operations.registry import WATCHED, Registry
from reconciler.controllers.operations.status import Statuses
from reconciler.controllers.settings import Settings
from reconciler.daemon.metrics import Metrics
from reconciler.daemon.mirror import Mirror
from reconciler.daemon.queue import WorkQueue
from reconciler.daemon.workers import Workers
from reconciler.kube.cluster import CLUSTERS, Cluster
from reconciler.kube.discovery import Resource
from reconciler.masking import Masker

_WORKERS = 4
_UNTIL_LISTED = 0.25


@dataclass(frozen=True)
class _Subject:
    owner: Owner
    """A Cluster, for all of its operations, or a Manifest."""
    masker: Masker = field(default_factory=Masker)


class Operations:
    def __init__(self, cluster: Cluster, settings: Settings, metrics: Metrics) -> None:
        self._cluster, self._settings = cluster, settings
        self._queue = WorkQueue[Owner]()
        self._registry = Registry(self._wake)
        self._mirrors: dict[Resource, list[Mirror]] = {}
        self.workers = Workers("operations", _WORKERS, self._queue, _Subject, self._reconcile, metrics, "subject")

    def watch(self, mirrors_of: Callable[[Resource, Registry], list[Mirror]]) -> list[Mirror]:
        self._mirrors = {resource: mirrors_of(resource, self._registry) for resource in WATCHED}
        return [mirror for mirrors in self._mirrors.values() for mirror in mirrors]

    def stop(self) -> None:
        """A pass may be cut off anywhere, so none is waited for. The Jobs go on."""
        self._queue.close(drain=False)

    def _wake(self, owner: Owner) -> None:
        if self._settings.is_ours(owner):
            self._queue.add(owner)

    def _reconcile(self, subject: _Subject) -> None:
        owner, is_manifest = subject.owner, subject.owner.kind == MANIFESTS.kind
        needed = (MANIFESTS, ARTIFACT_SETS) if is_manifest else (OPERATIONS, CLUSTERS)
        # Half a list would let an operation jump the queue.
        if not self._mirrors or any(mirror.trouble for resource in needed for mirror in self._mirrors[resource]):
            self._queue.add(owner, _UNTIL_LISTED)
        elif is_manifest:
            Statuses(self._cluster, self._registry).merge_into_manifest(owner.name)
        elif pause := ClusterQueue(
            owner.name, self._cluster, self._settings, self._registry, subject.masker
        ).reconcile():
            self._queue.add(owner, pause)
