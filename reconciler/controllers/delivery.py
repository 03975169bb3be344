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
from reconciler.controllers.settings import Settings
from reconciler.errors import ReconcilerError
from reconciler.kube.client import Client
from reconciler.kube.discovery import Resource
from reconciler.kube.transport import ApiError
from reconciler.masking import Masker
from reconciler.notify.dispatcher import DispatchContext, Dispatcher, NotifyDestination
from reconciler.notify.events import Recorder
from reconciler.notify.outbox import OwnerOutbox
from reconciler.report.notice import Notice

log = structlog.get_logger()

# Of the time for a flush. The rest is for noting what they have sent.
_SHARE_OF_REQUESTS = 2 / 3


class Delivery:
    def __init__(
        self,
        cluster: Client,
        settings: Settings,
        on_result: Callable[[str, str], None],
        check_leading: Callable[[], None],
    ) -> None:
        self._settings, self._events = settings, Recorder(cluster)
        self._context = DispatchContext(
            cluster, settings.hosts.notify, on_result, check_leading, self.record, threading.RLock(), threading.Event()
        )
        self._dispatchers = WeakValueDictionary[str, Dispatcher]()
        self._owners: dict[str, OwnerOutbox] = {}

    def record(self, notice: Notice, uid: str) -> None:
        """Only as a Kubernetes Event."""
        owner_outbox = self._owners.get(uid)
        self._events.record(notice.cleared(owner_outbox.masker if owner_outbox else Masker()), uid)

    def open(
        self,
        owner: Owner,
        uid: str,
        stored: Outbox | None,
        targets: Callable[[], list[NotifyTarget]],
        republish: Callable[[], None],
        masker: Masker,
    ) -> OwnerOutbox:
        owner_outbox = self._owners[uid] = OwnerOutbox(
            owner,
            uid,
            stored,
            self._context,
            masker=masker,
            routes=lambda: self._routes(owner, targets()),
            republish=republish,
        )
        return owner_outbox

    def close(self, owner_outbox: OwnerOutbox) -> None:
        self._owners.pop(owner_outbox.uid, None)
        owner_outbox.close()

    def flush(self, limit: float) -> None:
        """What waits is left to the next daemon. No worker writes a status any more, so note here what was sent."""
        began = time.monotonic()
        with self._context.lock:
            self._context.stopping.set()
            dispatchers = list(self._dispatchers.values())
        for dispatcher in dispatchers:
            dispatcher.stop(began + limit * _SHARE_OF_REQUESTS)
        saver = threading.Thread(target=self._save_all, args=(began + limit,), name="outbox", daemon=True)
        saver.start()
        saver.join(max(began + limit - time.monotonic(), 0))
        if saver.is_alive():
            log.warning("the outbox was not saved in time, so messages may be repeated")
        self._events.close(began + limit)

    def _save_all(self, deadline: float) -> None:
        try:
            for owner_outbox in list(self._owners.values()):
                if time.monotonic() < deadline and not owner_outbox.is_saved:
                    self._save(owner_outbox)
        except ReconcilerError as error:
            log.warning("the outbox was not saved, so messages may be repeated", error=str(error))

    def _routes(self, owner: Owner, own: list[NotifyTarget]) -> list[tuple[NotifyDestination, Dispatcher]]:
        home = self._settings.namespace
        destinations = [NotifyDestination(target, owner.namespace or home, False) for target in own] or [
            NotifyDestination(target, home, True) for target in self._settings.default_notify
        ]
        return [(destination, self._dispatcher(destination)) for destination in destinations]

    def _dispatcher(self, destination: NotifyDestination) -> Dispatcher:
        if (dispatcher := self._dispatchers.get(destination.id)) is None:
            dispatcher = self._dispatchers[destination.id] = Dispatcher(destination, self._context)
        return dispatcher

    def _save(self, owner_outbox: OwnerOutbox) -> None:
        owner, outbox = owner_outbox.owner, owner_outbox.stored()
        kind = next(kind for kind in KINDS if kind.name == owner.kind)
        resource = Resource(API_VERSION, kind.name, kind.plural, kind.namespaced)
        patch = orjson.dumps({"metadata": {"uid": owner_outbox.uid}, "status": {"outbox": outbox and outbox.to_json()}})
        try:
            self._context.cluster.patch(resource, owner.namespace, owner.name, patch, subresource="status")
        except ApiError as error:  # It concerns this owner alone.
            log.warning("the outbox was not saved", environment=str(owner), error=str(error))
