"""The cluster's namespaces by name, from an informer that starts with the first owner that needs them."""

import threading
from collections.abc import Callable

from reconciler.api.objects import Json, ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.client import NAMESPACES, Client
from reconciler.render.templates.parameters import Namespace
from reconciler.runtime.informer import Informer, identity_only

NamespaceHandler = Callable[[Namespace | None, Namespace | None], None]
"""Takes a namespace as it was and as it is. With neither, any may have changed."""

_LISTED_WITHIN = 10


class Namespaces:
    def __init__(self, cluster: Client) -> None:
        self._informer = Informer(cluster, NAMESPACES, optional=True, transform=identity_only)
        self._informer.on_change(self._changed)
        self._informer.on_state(self._settle)
        self._known: dict[str, Namespace] = {}
        self._handlers: dict[NamespaceHandler, None] = {}
        self._answered, self._was_listed = threading.Event(), False
        self._error: ClusterError | None = ClusterError("the namespaces are not listed yet")

    def listen(self, handler: NamespaceHandler) -> None:
        self._handlers[handler] = None
        self._informer.start()

    def leave(self, handler: NamespaceHandler) -> None:
        self._handlers.pop(handler, None)

    def stop(self) -> None:
        self._informer.stop()

    def current(self) -> dict[str, Namespace]:
        """All of them. Half a list, or one that may be out of date, would read as namespaces that have left."""
        self._answered.wait(_LISTED_WITHIN)
        if error := self._error:
            raise ClusterError(f"which namespaces match is unknown: {error}")
        return self._known.copy()

    def find(self, name: str) -> Namespace | None:
        """None also while the list may be out of date, and for one that is too new to be in it."""
        return None if self._error else self._known.get(name)

    def last_known(self) -> dict[str, Namespace]:
        """Good enough to go on healing by."""
        return self._known.copy() if self._was_listed else self.current()

    def _changed(self, key: ObjectKey, _: Json | None, live: Json | None) -> None:
        before, after = self._known.get(key.name), Namespace.of(live)
        if after:
            self._known[key.name] = after
        elif before:
            del self._known[key.name]
        if before != after and self._was_listed:
            self._tell(before, after)

    def _settle(self, error: ClusterError | None) -> None:
        self._was_listed |= error is None
        before, self._error = self._error, error
        self._answered.set()
        if bool(before) != bool(error):
            self._tell(None, None)

    def _tell(self, before: Namespace | None, after: Namespace | None) -> None:
        for handler in self._handlers.copy():
            handler(before, after)
