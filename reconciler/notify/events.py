"""Records notices as Kubernetes Events, in the background."""

import queue
import threading
import time
import traceback

import structlog

from reconciler.api import times
from reconciler.api.names import API_VERSION
from reconciler.errors import ReconcilerError
from reconciler.kube.client import EVENTS, Client
from reconciler.report.notice import Notice, event_messages

log = structlog.get_logger()

_LONGEST_QUEUE = 5000


class Recorder:
    def __init__(self, cluster: Client, room: int = _LONGEST_QUEUE) -> None:
        self._cluster, self._room = cluster, room
        self._waiting = queue.SimpleQueue[tuple[Notice, str] | None]()
        self._is_overrun = self._is_closed = False
        self._worker = threading.Thread(target=self._work, name="events", daemon=True)
        self._worker.start()

    def record(self, notice: Notice, uid: str) -> None:
        if self._waiting.qsize() < self._room:
            self._waiting.put((notice, uid))
        elif not self._is_overrun:
            self._is_overrun = True
            log.warning("events are dropped, since the API server does not take them fast enough")

    def close(self, deadline: float) -> None:
        """What still waits at that `time.monotonic()` is dropped."""
        self._waiting.put(None)
        self._worker.join(max(deadline - time.monotonic(), 0))
        self._is_closed = True

    def _work(self) -> None:
        while (taken := self._waiting.get()) and not self._is_closed:
            try:
                self._create(*taken)
            except Exception as bug:  # It must not end the only worker.
                log.error("unexpected failure", traceback="".join(traceback.format_tb(bug.__traceback__)))
            if self._waiting.empty():
                self._is_overrun = False

    def _create(self, notice: Notice, uid: str) -> None:
        owner, now = notice.owner, times.stamp()
        about = {"apiVersion": API_VERSION, "kind": owner.kind, "namespace": owner.namespace, "name": owner.name}
        event = {
            "metadata": {"generateName": f"{owner.name[:50].rstrip('.-')}-", "namespace": owner.namespace or "default"},
            "involvedObject": about | {"uid": uid},
            "reason": notice.topic,
            "type": "Warning" if notice.traits.is_warning else "Normal",
            "source": {"component": "reconciler"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            for message in event_messages(notice):
                self._cluster.create(EVENTS, event | {"message": message})
        except ReconcilerError as error:
            log.warning("event not recorded", environment=str(owner), error=str(error))
