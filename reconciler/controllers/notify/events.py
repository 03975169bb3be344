"""Records notices as Kubernetes Events, in the background."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog

from reconciler.api import times
from reconciler.api.names import API_VERSION
from reconciler.errors import ReconcilerError
from reconciler.kube.cluster import EVENTS, Cluster
from reconciler.report.notice import Notice, event_messages

log = structlog.get_logger()


class Recorder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._worker = cluster, ThreadPoolExecutor(1, "events")

    def record(self, notice: Notice, uid: str) -> None:
        with suppress(RuntimeError):  # The daemon is stopping.
            self._worker.submit(self._create, notice, uid)

    def close(self) -> None:
        self._worker.shutdown()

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
