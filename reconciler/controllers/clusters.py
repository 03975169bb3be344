"""Keeps each Cluster's status true: whether it can be reached, and its version."""

from collections.abc import Callable

import structlog

from reconciler.api.objects import Json, ObjectKey, Owner, dig
from reconciler.api.status import Condition
from reconciler.controllers.settings import Settings
from reconciler.engine.targets import TargetResolver
from reconciler.errors import ReconcilerError
from reconciler.kube.client import CLUSTERS
from reconciler.kube.remote import RemoteCluster
from reconciler.masking import Masker, printable_lines
from reconciler.runtime.controller import DONE, UNLIMITED, Controller, Result
from reconciler.runtime.manager import Manager
from reconciler.runtime.writer import ResourceWriter, next_condition

log = structlog.get_logger()

_PROBE_EVERY = 15
_LONGEST_MESSAGE = 1000


class ClusterController:
    """Every shard probes every Cluster for its own environments' sake, and one of them writes the status."""

    def __init__(
        self, manager: Manager, resolver: TargetResolver, settings: Settings, on_change: Callable[[str], None]
    ) -> None:
        """`on_change` gets the name of a Cluster whose spec, credentials or reachability have changed."""
        self._resolver, self._settings, self._on_change = resolver, settings, on_change
        self._writer = ResourceWriter(manager.cluster, CLUSTERS)
        self._probed: dict[str, tuple[RemoteCluster | None, bool]] = {}
        # A cluster that hangs must delay no other, nor get the daemon restarted.
        self._controller = manager.add(
            Controller("clusters", self.reconcile, workers=UNLIMITED, clock=manager.clock, affects_liveness=False)
        )
        self._clusters = manager.informer(CLUSTERS, optional=True)
        self._clusters.on_change(self._cluster_changed)

    def reconcile(self, name: str) -> Result:
        cluster = self._clusters.get("", name)
        if cluster is None:
            self._probed.pop(name, None)
            return DONE
        remote, error = self._probe(cluster)
        before, self._probed[name] = self._probed.get(name), (remote, error is None)
        if before not in (None, self._probed[name]):
            self._on_change(name)
        if self._settings.is_ours(Owner(CLUSTERS.kind, "", name)):
            try:
                self._writer.merge_status(cluster, _status(cluster, remote, error))
            except ReconcilerError as failure:  # It is no reason to probe sooner.
                log.warning("status not written", cluster=name, error=str(failure))
        return Result(after=_PROBE_EVERY)

    def _probe(self, cluster: Json) -> tuple[RemoteCluster | None, ReconcilerError | None]:
        try:
            remote = self._resolver.remote_of(cluster)
        except ReconcilerError as error:
            return None, error
        return remote, remote.probe()

    def _cluster_changed(self, key: ObjectKey, before: Json | None, after: Json | None) -> None:
        if any(dig(before, "metadata", field) != dig(after, "metadata", field) for field in ("generation", "uid")):
            self._controller.enqueue(key.name)
            self._on_change(key.name)


def _status(cluster: Json, remote: RemoteCluster | None, error: ReconcilerError | None) -> Json:
    """The fields that are ours. `operations` is the operation controller's."""
    generation, stored = cluster["metadata"]["generation"], dig(cluster, "status", "conditions")
    reachable = next_condition(
        Condition.model_validate(stored[0], extra="ignore") if stored else None,
        "Reachable",
        "True" if error is None else "False" if remote else "Unknown",
        error.reason if error else "Reachable",
        printable_lines(Masker().text(str(error or "")))[:_LONGEST_MESSAGE],
        generation,
    )
    version = {"version": remote.version} if remote and remote.version else {}
    return {"observedGeneration": generation, "conditions": [reachable.to_json()], **version}
