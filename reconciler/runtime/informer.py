"""Watches one kind, keeps its objects in a cache, and tells handlers what has changed."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import structlog

from reconciler.api.objects import Json, ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.client import Client
from reconciler.kube.discovery import Resource
from reconciler.kube.transport import ApiError
from reconciler.kube.watch import Watch, WatchScope, log_handler_failure

log = structlog.get_logger()

Handler = Callable[[ObjectKey, Json | None, Json | None], None]
"""Takes an object as it was cached, and as the server now has it. It only enqueues: it makes no request."""


def without_managed_fields(body: Json) -> Json:
    return body | {"metadata": {name: value for name, value in body["metadata"].items() if name != "managedFields"}}


def identity_only(body: Json) -> Json:
    """For an informer whose handler keeps what it needs in a form of its own."""
    return {"metadata": {name: body["metadata"][name] for name in ("uid", "resourceVersion")}}


class Informer:
    """An `optional` kind may lack its CRD, or the daemon the right to it, and the daemon is ready all the same."""

    def __init__(
        self,
        cluster: Client,
        resource: Resource,
        namespaces: Sequence[str] = ("",),
        *,
        selector: str = "",
        optional: bool = False,
        transform: Callable[[Json], Json] = without_managed_fields,
    ) -> None:
        self._cluster, self.resource, self.optional, self._transform = cluster, resource, optional, transform
        self._selector = selector
        self._cache: dict[ObjectKey, Json] = {}
        self._ahead = set[ObjectKey]()
        """Those cached from the answer to our own write, which the watch has yet to report."""
        self._problems: dict[str, str | None] = dict.fromkeys(namespaces, f"{resource.plural} are not listed yet")
        self._handlers: list[Handler] = []
        self._state_handlers: list[Callable[[ClusterError | None], None]] = []
        self._watches: list[Watch] = []
        self._lock = threading.Lock()

    @property
    def problem(self) -> str | None:
        """Why the cache may be incomplete or out of date."""
        return next(filter(None, self._problems.values()), None)

    def get(self, namespace: str, name: str) -> Json | None:
        return self._cache.get(ObjectKey(*self.resource.group_kind, namespace, name))

    def all(self) -> list[Json]:
        with self._lock:
            return list(self._cache.values())

    def on_change(self, handler: Handler) -> None:
        self._handlers.append(handler)

    def on_state(self, handler: Callable[[ClusterError | None], None]) -> None:
        """It is told why the watch has broken, and None after each whole list."""
        self._state_handlers.append(handler)

    def start(self) -> None:
        with self._lock:
            self._watches = self._watches or [
                Watch(self._cluster, WatchScope(self.resource, namespace, self._selector), _Reflector(self, namespace))
                for namespace in self._problems
            ]

    def stop(self) -> None:
        for watch in self._watches:
            watch.stop()

    def wrote(self, stored: Json) -> None:
        """Takes the answer to our own write, so that the next reconcile does not act on what came before it."""
        key = ObjectKey.of(stored)
        with self._lock:
            before = self._cache.get(key)
            if before is None or not _is_behind(before, stored):
                return
            self._cache[key] = self._transform(stored)
            self._ahead.add(key)
        self._tell(key, before, stored)

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        """None: it is gone."""
        with self._lock:
            before = self._cache.get(key)
            if before and live and key in self._ahead and _is_behind(live, before):
                return
            self._ahead.discard(key)
            if live is None:
                self._cache.pop(key, None)
            else:
                self._cache[key] = self._transform(live)
        if before or live:
            self._tell(key, before, live)

    def listed(self, namespace: str, present: set[ObjectKey]) -> None:
        with self._lock:
            gone = [key for key in self._cache if namespace in ("", key.namespace) and key not in present]
        for key in gone:
            self.changed(key, None)
        self._problems[namespace] = None
        for handler in self._state_handlers:
            handler(None)

    def broke(self, namespace: str, error: ClusterError) -> None:
        lacks_crds = isinstance(error, ApiError) and error.code == 404
        cause = "install the CRDs: reconciler crds | kubectl apply --server-side -f -" if lacks_crds else str(error)
        problem, before = f"cannot watch {self.resource.plural}: {cause}", self._problems[namespace]
        self._problems[namespace] = problem
        self._ahead.clear()  # The server may come back from a backup, with older versions.
        if problem != before:
            (log.warning if self.optional else log.error)(problem)
        for handler in self._state_handlers:
            handler(error)

    def _tell(self, key: ObjectKey, before: Json | None, after: Json | None) -> None:
        for handler in self._handlers:
            try:
                handler(key, before, after)
            except Exception as bug:  # The other handlers must still hear of it.
                log_handler_failure(key, bug)


@dataclass(frozen=True)
class _Reflector:
    """Passes one namespace's watch on to the informer."""

    informer: Informer
    namespace: str

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        self.informer.changed(key, live)

    def listed(self, present: set[ObjectKey]) -> None:
        self.informer.listed(self.namespace, present)

    def broke(self, error: ClusterError) -> None:
        self.informer.broke(self.namespace, error)


def _is_behind(body: Json, other: Json) -> bool:
    ours, theirs = body["metadata"], other["metadata"]
    return bool(ours["uid"] == theirs["uid"]) and int(ours["resourceVersion"]) < int(theirs["resourceVersion"])
