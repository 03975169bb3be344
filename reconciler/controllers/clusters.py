"""Keeps each Cluster's status true: whether it can be reached, and its version."""

import threading
from collections.abc import Callable

import structlog

from reconciler.api import times
from reconciler.api.objects import Json, ObjectKey, Owner, canonical, dig
from reconciler.api.status import Condition
from reconciler.controllers.settings import Settings
from reconciler.engine.targets import TargetResolver
from reconciler.errors import ReconcilerError
from reconciler.kube.client import CLUSTERS
from reconciler.kube.remote import RemoteCluster
from reconciler.masking import Masker, printable_lines

log = structlog.get_logger()

_PROBE_EVERY = 15


class Clusters:
    """Each has a thread of its own, so that one that hangs delays no other."""

    def __init__(self, resolver: TargetResolver, settings: Settings, on_change: Callable[[str], None]) -> None:
        """`on_news` gets the name of one whose spec, credentials or reachability have changed."""
        self._resolver, self._settings, self._on_change = resolver, settings, on_change
        self._known: dict[ObjectKey, tuple[Json, threading.Event]] = {}

    def keys(self) -> set[ObjectKey]:
        return set(self._known)

    def stop(self) -> None:
        known, self._known = self._known, {}
        for _, wake in list(known.values()):
            wake.set()

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        before, wake = self._known.get(key) or (None, threading.Event())
        if live is None:
            self._known.pop(key, None)
        else:
            self._known[key] = live, wake
        if before is None and live is not None:
            threading.Thread(target=self._follow, args=(key, wake), name="cluster", daemon=True).start()
        if any(dig(before, "metadata", field) != dig(live, "metadata", field) for field in ("generation", "uid")):
            wake.set()
            self._on_change(key.name)

    def _follow(self, key: ObjectKey, wake: threading.Event) -> None:
        last: tuple[RemoteCluster | None, bool] | None = None
        while (known := self._known.get(key)) and known[1] is wake:
            wake.clear()
            remote, error = self._probe(known[0])
            if last not in (None, (remote, error is None)):
                self._on_change(key.name)
            last = remote, error is None
            try:
                if self._settings.is_ours(Owner(key.kind, "", key.name)):
                    self._publish(known[0], remote, error)
            except ReconcilerError as failure:
                log.warning("status not written", cluster=key.name, error=str(failure))
            wake.wait(_PROBE_EVERY)

    def _probe(self, cluster: Json) -> tuple[RemoteCluster | None, ReconcilerError | None]:
        try:
            remote = self._resolver.remote_of(cluster)
        except ReconcilerError as error:
            return None, error
        return remote, remote.probe()

    def _publish(self, cluster: Json, remote: RemoteCluster | None, error: ReconcilerError | None) -> None:
        before, generation = cluster.get("status") or {}, cluster["metadata"]["generation"]
        earlier: Json = next(iter(before.get("conditions") or ()), {})
        state = "True" if error is None else "False" if remote else "Unknown"
        condition = Condition.parse(
            {
                "type": "Reachable",
                "status": state,
                "reason": error.reason if error else "Reachable",
                "message": printable_lines(Masker().text(str(error or "")))[:1000],
                "observedGeneration": generation,
                "lastTransitionTime": earlier["lastTransitionTime"]
                if earlier.get("status") == state
                else times.stamp(),
            }
        )
        status = {"observedGeneration": generation, "conditions": [condition.to_json()]}
        status |= {"version": remote.version} if remote and remote.version else {}
        if before | status != before:
            name = cluster["metadata"]["name"]
            self._resolver.home.patch(CLUSTERS, "", name, canonical({"status": status}), subresource="status")
