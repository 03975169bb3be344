"""One watch for each feed, however many owners follow it. An event reaches only those that list its object."""

import threading
from collections.abc import Collection, Mapping
from typing import Protocol

from reconciler.api.objects import Json, ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.cluster import Cluster
from reconciler.kube.watch import Feed, Watch

Interest = ObjectKey | str
"""One object, or every object in a namespace."""


class Follower(Protocol):
    def changed(self, key: ObjectKey, live: Json | None) -> None: ...

    def listed(self, feed: Feed, present: set[ObjectKey]) -> None: ...

    def broke(self, feed: Feed, error: ClusterError) -> None: ...


class Feeds:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._shared: dict[Feed, _SharedWatch] = {}
        self._lock = threading.Lock()

    def follow(self, follower: Follower, wanted: Mapping[Feed, Collection[Interest]]) -> None:
        """Replaces all that it followed. Whatever changes from now on reaches it; the present is its own to read."""
        with self._lock:
            for feed in wanted.keys() - self._shared.keys():
                self._shared[feed] = _SharedWatch(feed)
            for feed, shared in list(self._shared.items()):
                shared.set_interests(follower, frozenset(wanted.get(feed, ())))
                if not shared.followers:
                    self._shared.pop(feed).stop()
                elif shared.watch is None:
                    shared.watch = Watch(self._cluster, feed, shared)

    def __len__(self) -> int:
        return len(self._shared)

    def stop(self) -> None:
        with self._lock:
            while self._shared:
                self._shared.popitem()[1].stop()


class _SharedWatch:
    def __init__(self, feed: Feed) -> None:
        self.watch: Watch | None = None
        self.followers: dict[Follower, frozenset[Interest]] = {}
        self._feed = feed
        # Tuples, which the watch's thread can read while another thread replaces them.
        self._routes: dict[Interest, tuple[Follower, ...]] = {}
        self._error: ClusterError | None = None

    def set_interests(self, follower: Follower, interests: frozenset[Interest]) -> None:
        before = self.followers.get(follower, frozenset())
        for interest in interests - before:
            self._routes[interest] = (*self._routes.get(interest, ()), follower)
        for interest in before - interests:
            self._routes[interest] = tuple(
                other_route for other_route in self._routes[interest] if other_route is not follower
            )
            if not self._routes[interest]:
                del self._routes[interest]
        if not interests:
            self.followers.pop(follower, None)
            return
        self.followers[follower] = interests
        if not before and (error := self._error):
            follower.broke(self._feed, error)

    def stop(self) -> None:
        if self.watch:
            self.watch.stop()

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        for follower in {*self._routes.get(key, ()), *self._routes.get(key.namespace, ())}:
            follower.changed(key, live)

    def listed(self, present: set[ObjectKey]) -> None:
        self._error = None
        for follower in list(self.followers):
            follower.listed(self._feed, present)

    def broke(self, error: ClusterError) -> None:
        self._error = error
        for follower in list(self.followers):
            follower.broke(self._feed, error)
