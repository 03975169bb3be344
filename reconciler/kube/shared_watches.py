"""One watch for each scope, however many owners follow it. An event reaches only those that list its object."""

import threading
from collections.abc import Collection, Mapping
from typing import Protocol

from reconciler.api.objects import Json, ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.client import Client
from reconciler.kube.watch import Watch, WatchScope

Interest = ObjectKey | str
"""One object, or every object in a namespace."""


class Subscriber(Protocol):
    def changed(self, key: ObjectKey, live: Json | None) -> None: ...

    def listing(self, scope: WatchScope) -> None:
        """What comes until `listed` may be many versions on."""

    def listed(self, scope: WatchScope, present: set[ObjectKey]) -> None: ...

    def broke(self, scope: WatchScope, error: ClusterError) -> None: ...


class SharedWatches:
    def __init__(self, cluster: Client) -> None:
        self._cluster = cluster
        self._shared: dict[WatchScope, _SharedWatch] = {}
        self._lock = threading.Lock()

    def follow(self, subscriber: Subscriber, wanted: Mapping[WatchScope, Collection[Interest]]) -> None:
        """Replaces all that it followed. Whatever changes from now on reaches it; the present is its own to read."""
        with self._lock:
            for scope in wanted.keys() - self._shared.keys():
                self._shared[scope] = _SharedWatch(scope)
            for scope, shared in list(self._shared.items()):
                shared.set_interests(subscriber, frozenset(wanted.get(scope, ())))
                if not shared.subscribers:
                    self._shared.pop(scope).stop()
                elif shared.watch is None:
                    shared.watch = Watch(self._cluster, scope, shared, before_list=shared.listing)

    def __len__(self) -> int:
        return len(self._shared)

    def stop(self) -> None:
        with self._lock:
            while self._shared:
                self._shared.popitem()[1].stop()


class _SharedWatch:
    def __init__(self, scope: WatchScope) -> None:
        self.watch: Watch | None = None
        self.subscribers: dict[Subscriber, frozenset[Interest]] = {}
        self._scope = scope
        # Tuples, which the watch's thread can read while another thread replaces them.
        self._routes: dict[Interest, tuple[Subscriber, ...]] = {}
        self._error: ClusterError | None = None

    def set_interests(self, subscriber: Subscriber, interests: frozenset[Interest]) -> None:
        before = self.subscribers.get(subscriber, frozenset())
        for interest in interests - before:
            self._routes[interest] = (*self._routes.get(interest, ()), subscriber)
        for interest in before - interests:
            self._routes[interest] = tuple(
                other_route for other_route in self._routes[interest] if other_route is not subscriber
            )
            if not self._routes[interest]:
                del self._routes[interest]
        if not interests:
            self.subscribers.pop(subscriber, None)
            return
        self.subscribers[subscriber] = interests
        if not before and (error := self._error):
            subscriber.broke(self._scope, error)

    def stop(self) -> None:
        if self.watch:
            self.watch.stop()

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        for subscriber in {*self._routes.get(key, ()), *self._routes.get(key.namespace, ())}:
            subscriber.changed(key, live)

    def listing(self) -> None:
        for subscriber in list(self.subscribers):
            subscriber.listing(self._scope)

    def listed(self, present: set[ObjectKey]) -> None:
        self._error = None
        for subscriber in list(self.subscribers):
            subscriber.listed(self._scope, present)

    def broke(self, error: ClusterError) -> None:
        self._error = error
        for subscriber in list(self.subscribers):
            subscriber.broke(self._scope, error)
