"""Records notices as Kubernetes Events, in the background."""

from dataclasses import dataclass

import structlog

from reconciler.api import times
from reconciler.api.names import API_VERSION
from reconciler.api.objects import Json
from reconciler.errors import ReconcilerError
from reconciler.kube.client import EVENTS, Client
from reconciler.report.notice import Notice, event_messages
from reconciler.runtime.controller import DONE, Controller, Result

log = structlog.get_logger()

_LONGEST_QUEUE = 5000


@dataclass(frozen=True, eq=False)
class _Unrecorded:
    """Equal to no other, so that the queue keeps a notice that is repeated."""

    notice: Notice
    uid: str


class Recorder:
    def __init__(self, cluster: Client, room: int = _LONGEST_QUEUE) -> None:
        self._cluster, self._room, self._is_overrun = cluster, room, False
        self._controller = Controller("events", self._create, workers=1)
        self._controller.start()

    def record(self, notice: Notice, uid: str) -> None:
        waiting = self._controller.waiting
        if waiting < self._room:
            self._is_overrun &= waiting > 0
            self._controller.enqueue(_Unrecorded(notice, uid))
        elif not self._is_overrun:
            self._is_overrun = True
            log.warning("events are dropped, since the API server does not take them fast enough")

    def close(self, limit: float) -> None:
        """What still waits after so many seconds is dropped."""
        self._controller.drain(limit)

    def _create(self, unrecorded: _Unrecorded) -> Result:
        notice = unrecorded.notice
        event = _event(notice, unrecorded.uid)
        try:
            for message in event_messages(notice):
                self._cluster.create(EVENTS, event | {"message": message})
        except ReconcilerError as error:  # An Event is not worth a retry.
            log.warning("event not recorded", environment=str(notice.owner), error=str(error))
        return DONE


def _event(notice: Notice, uid: str) -> Json:
    owner, now = notice.owner, times.stamp()
    about = {"apiVersion": API_VERSION, "kind": owner.kind, "namespace": owner.namespace, "name": owner.name}
    return {
        "metadata": {"generateName": f"{owner.name[:50].rstrip('.-')}-", "namespace": owner.namespace or "default"},
        "involvedObject": about | {"uid": uid},
        "reason": notice.topic,
        "type": "Warning" if notice.traits.is_warning else "Normal",
        "source": {"component": "reconciler"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
