"""The cluster's namespaces, from one watch that starts with the first instance."""

import threading
from collections.abc import Callable

from reconciler.api.objects import Json, ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.client import NAMESPACES, Client
from reconciler.kube.watch import Watch, WatchScope
from reconciler.render.templates.parameters import Namespace

NamespaceHandler = Callable[[Namespace | None, Namespace | None], None]
"""Takes a namespace as it was and as it is. With neither, any may have changed."""

_LISTED_WITHIN = 10


class Namespaces:
    def __init__(self, cluster: Client) -> None:
        self._cluster, self._known = cluster, dict[str, Namespace]()
        self._listeners: tuple[NamespaceHandler, ...] = ()
        self._watch: Watch | None = None
        self._answered, self._was_listed = threading.Event(), False
        self._error: ClusterError | None = ClusterError("the namespaces are not listed yet")
        self._lock = threading.Lock()

    def listen(self, listener: NamespaceHandler) -> None:
        with self._lock:
            self._listeners += (listener,)
            self._watch = self._watch or Watch(self._cluster, WatchScope(NAMESPACES), self)

    def leave(self, listener: NamespaceHandler) -> None:
        with self._lock:
            self._listeners = tuple(other_listener for other_listener in self._listeners if other_listener != listener)

    def stop(self) -> None:
        if self._watch:
            self._watch.stop()

    def current(self) -> dict[str, Namespace]:
        """All of them. Half a list, or one that may be out of date, would read as namespaces that have left."""
        self._answered.wait(_LISTED_WITHIN)
        with self._lock:
            if self._error:
                raise ClusterError(f"which namespaces match is unknown: {self._error}")
            return dict(self._known)

    def last_known(self) -> dict[str, Namespace]:
        """Good enough to go on healing by."""
        return dict(self._known) if self._was_listed else self.current()

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        after = Namespace.of(live)
        with self._lock:
            before = self._known.get(key.name)
            if after:
                self._known[key.name] = after
            elif before:
                del self._known[key.name]
        if before != after and self._was_listed:
            self._tell(before, after)

    def listed(self, present: set[ObjectKey]) -> None:
        for name in self._known.keys() - {key.name for key in present}:
            self.changed(ObjectKey(*NAMESPACES.group_kind, "", name), None)
        self._was_listed = True
        self._settle(None)

    def broke(self, error: ClusterError) -> None:
        self._settle(error)

    def _settle(self, error: ClusterError | None) -> None:
        with self._lock:
            before, self._error = self._error, error
        self._answered.set()
        if bool(before) != bool(error):
            self._tell(None, None)

    def _tell(self, before: Namespace | None, after: Namespace | None) -> None:
        for listener in self._listeners:
            listener(before, after)
