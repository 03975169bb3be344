"""Delivers notices in the background, so that a slow target or API server never delays a reconcile."""

import threading
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

import orjson
import structlog

from reconciler.api.kinds import KINDS
from reconciler.api.names import API_VERSION
from reconciler.api.notify import NotifyTarget, Outbox
from reconciler.api.objects import Owner
from reconciler.controllers.notify.courier import Courier, Destination, Office
from reconciler.controllers.notify.events import Recorder
from reconciler.controllers.notify.outgoing import Outgoing
from reconciler.controllers.settings import Settings
from reconciler.errors import ReconcilerError
from reconciler.kube.cluster import Cluster
from reconciler.kube.discovery import Resource
from reconciler.kube.transport import ApiError
from reconciler.masking import Masker
from reconciler.report.notice import Notice

log = structlog.get_logger()

# Of the time for a flush. The rest is for noting what they have sent.
_SHARE_OF_REQUESTS = 2 / 3


class Delivery:
    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        on_result: Callable[[str, str], None],
        check_leading: Callable[[], None],
    ) -> None:
        self._settings, self._events = settings, Recorder(cluster)
        self._office = Office(
            cluster, settings.hosts.notify, on_result, check_leading, self.record, threading.RLock(), threading.Event()
        )
        self._couriers = WeakValueDictionary[str, Courier]()
        self._owners: dict[str, Outgoing] = {}

    def record(self, notice: Notice, uid: str) -> None:
        """Only as a Kubernetes Event."""
        outgoing = self._owners.get(uid)
        self._events.record(notice.cleared(outgoing.masker if outgoing else Masker()), uid)

    def open(
        self,
        owner: Owner,
        uid: str,
        stored: Outbox | None,
        targets: Callable[[], list[NotifyTarget]],
        republish: Callable[[], None],
        masker: Masker,
    ) -> Outgoing:
        outgoing = self._owners[uid] = Outgoing(
            owner,
            uid,
            stored,
            self._office,
            masker=masker,
            routes=lambda: self._routes(owner, targets()),
            republish=republish,
        )
        return outgoing

    def close(self, outgoing: Outgoing) -> None:
        self._owners.pop(outgoing.uid, None)
        outgoing.close()

    def flush(self, limit: float) -> None:
        """What waits is left to the next daemon. No worker writes a status any more, so note here what was sent."""
        began = time.monotonic()
        with self._office.lock:
            self._office.stopping.set()
            couriers = list(self._couriers.values())
        for courier in couriers:
            courier.stop(began + limit * _SHARE_OF_REQUESTS)
        saver = threading.Thread(target=self._save_all, args=(began + limit,), name="outbox", daemon=True)
        saver.start()
        saver.join(max(began + limit - time.monotonic(), 0))
        if saver.is_alive():
            log.warning("the outbox was not saved in time, so messages may be repeated")
        self._events.close(began + limit)

    def _save_all(self, deadline: float) -> None:
        try:
            for outgoing in list(self._owners.values()):
                if time.monotonic() < deadline and not outgoing.is_saved:
                    self._save(outgoing)
        except ReconcilerError as error:
            log.warning("the outbox was not saved, so messages may be repeated", error=str(error))

    def _routes(self, owner: Owner, own: list[NotifyTarget]) -> list[tuple[Destination, Courier]]:
        home = self._settings.namespace
        destinations = [Destination(target, owner.namespace or home, False) for target in own] or [
            Destination(target, home, True) for target in self._settings.default_notify
        ]
        return [(destination, self._courier(destination)) for destination in destinations]

    def _courier(self, destination: Destination) -> Courier:
        if (courier := self._couriers.get(destination.id)) is None:
            courier = self._couriers[destination.id] = Courier(destination, self._office)
        return courier

    def _save(self, outgoing: Outgoing) -> None:
        owner, outbox = outgoing.owner, outgoing.stored()
        kind = next(kind for kind in KINDS if kind.name == owner.kind)
        resource = Resource(API_VERSION, kind.name, kind.plural, kind.namespaced)
        patch = orjson.dumps({"metadata": {"uid": outgoing.uid}, "status": {"outbox": outbox and outbox.to_json()}})
        try:
            self._office.cluster.patch(resource, owner.namespace, owner.name, patch, subresource="status")
        except ApiError as error:  # It concerns this owner alone.
            log.warning("the outbox was not saved", environment=str(owner), error=str(error))
