"""Watches for a reader that has one thread: it is given all that there is, whenever any of it has changed."""

import threading
import time
from collections.abc import Iterator, Sequence

from reconciler.api.objects import Json, ObjectKey
from reconciler.errors import ClusterError
from reconciler.kube.client import Client
from reconciler.kube.transport import ApiError
from reconciler.kube.watch import Watch, WatchScope


def snapshots(
    cluster: Client, scopes: Sequence[WatchScope], timeout: float = threading.TIMEOUT_MAX
) -> Iterator[list[Json] | ClusterError]:
    """While a watch is broken it gives the cause, never what may be stale. A refusal is raised."""
    deadline, changed = time.monotonic() + timeout, threading.Event()
    mirrors = [_Mirror(changed) for _ in scopes]
    watches = [Watch(cluster, scope, mirror) for scope, mirror in zip(scopes, mirrors, strict=True)]
    try:
        while (left := deadline - time.monotonic()) > 0 and changed.wait(min(left, threading.TIMEOUT_MAX)):
            changed.clear()
            if error := next((mirror.error for mirror in mirrors if mirror.error), None):
                if isinstance(error, ApiError) and error.code in (400, 401, 403):
                    raise error
                yield error
            elif all(mirror.is_listed for mirror in mirrors):
                yield [live for mirror in mirrors for _, live in sorted(mirror.objects.copy().items())]
    finally:
        for watch in watches:
            watch.stop()


class _Mirror:
    def __init__(self, changed: threading.Event) -> None:
        self._changed = changed
        self.objects: dict[ObjectKey, Json] = {}
        self.error: ClusterError | None = None
        self.is_listed = False

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        if live is None:
            self.objects.pop(key, None)
        else:
            self.objects[key] = live
        self._changed.set()

    def listed(self, present: set[ObjectKey]) -> None:
        self.objects = {key: live for key, live in self.objects.items() if key in present}
        self.error, self.is_listed = None, True
        self._changed.set()

    def broke(self, error: ClusterError) -> None:
        self.error = error
        self._changed.set()
