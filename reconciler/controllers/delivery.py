"""Delivers notices in the background, so that a slow Slack or API server never delays a reconcile."""

import base64
import http.client
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor

import orjson
import structlog

from reconciler.api import times
from reconciler.api.names import API_VERSION
from reconciler.api.notify import NotifyTarget
from reconciler.api.objects import dig
from reconciler.controllers.settings import Settings
from reconciler.errors import ClusterError
from reconciler.kube.cluster import EVENTS, SECRETS, Cluster
from reconciler.report.notice import Notice, event_messages, slack_message

log = structlog.get_logger()

# Slack takes one message a second on each webhook. What arrives in between is joined.
_PACE = 1.0
_GIVE_UP_AFTER = 3600
_LONGEST_PAUSE = 60
_LONGEST_QUEUE = 50


class _DeliveryError(Exception):
    """Its message never holds the URL, which is a secret."""

    def __init__(self, message: str, *, final: bool = False, retry_after: float = 0) -> None:
        super().__init__(message)
        self.final, self.retry_after = final, retry_after


class Delivery:
    def __init__(
        self, cluster: Cluster, settings: Settings, on_result: Callable[[str], None], check_leading: Callable[[], None]
    ) -> None:
        self._cluster, self._on_result = cluster, on_result
        self._events = ThreadPoolExecutor(1, "events")
        self._waiting: dict[Hashable, list[Notice]] = {}
        self._changed = threading.Condition()
        self._busy = 0

    def send(self, notice: Notice, uid: str, targets: Iterable[NotifyTarget]) -> None:
        self._events.submit(self._emit_events, notice, uid)
        for secret in {target.secret_ref.name for target in targets} if notice.is_for_slack else ():
            with self._changed:
                if (notice.owner, secret) not in self._waiting:
                    threading.Thread(target=self._drain, args=(notice, secret, uid), name="slack", daemon=True).start()
                self._busy += enqueue(self._waiting.setdefault((notice.owner, secret), []), notice)

    def flush(self, limit: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy, limit)
        self._events.shutdown()

    def _drain(self, first: Notice, secret: str, uid: str) -> None:
        while True:
            with self._changed:
                if not (waiting := self._waiting[first.owner, secret]):
                    del self._waiting[first.owner, secret]
                    return
                notice = waiting.pop(0)
            self._deliver(notice, secret, uid)
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()
            time.sleep(_PACE)

    def _deliver(self, notice: Notice, secret: str, uid: str) -> None:
        deadline, pause = time.monotonic() + _GIVE_UP_AFTER, _PACE
        while True:
            try:
                _post(self._url(notice.owner.namespace, secret), orjson.dumps(slack_message(notice)))
            except _DeliveryError as error:
                self._on_result("failed")
                log.warning("notification failed", environment=str(notice.owner), secret=secret, error=str(error))
                if pause == _PACE:
                    self._emit_events(Notice("NotificationFailed", notice.owner, f"Slack was not told: {error}"), uid)
                if error.final or time.monotonic() > deadline:
                    return
                time.sleep(max(pause, error.retry_after))
                pause = min(pause * 2, _LONGEST_PAUSE)
            else:
                self._on_result("sent")
                return

    def _url(self, namespace: str, secret: str) -> str:
        try:
            encoded = dig(self._cluster.get(SECRETS, namespace, secret), "data", "url")
        except ClusterError as error:
            raise _DeliveryError(str(error)) from None
        url = base64.b64decode(encoded or "").decode(errors="replace").strip()
        if not url.startswith(("https://", "http://")):
            raise _DeliveryError(f"the Secret {namespace}/{secret} needs a key url that holds the webhook's URL")
        return url

    def _emit_events(self, notice: Notice, uid: str) -> None:
        owner, now = notice.owner, times.stamp()
        about = {"apiVersion": API_VERSION, "kind": owner.kind, "namespace": owner.namespace, "name": owner.name}
        event = {
            "metadata": {"generateName": f"{owner.name[:50].rstrip('.-')}-", "namespace": owner.namespace},
            "involvedObject": about | {"uid": uid},
            "reason": notice.topic,
            "type": "Warning" if notice.is_warning else "Normal",
            "source": {"component": "reconciler"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            for message in event_messages(notice):
                self._cluster.create(EVENTS, event | {"message": message})
        except ClusterError as error:
            log.warning("event not recorded", environment=str(owner), error=str(error))


def enqueue(waiting: list[Notice], notice: Notice) -> int:
    """Joins it with a waiting notice of its topic, unless that would change the last word on some object."""
    place = next((at for at in reversed(range(len(waiting))) if waiting[at].topic == notice.topic), None)
    if place is not None:
        overtaken = {subject for later in waiting[place + 1 :] for subject in later.subjects}
        if overtaken & waiting[place].subjects <= notice.subjects or len(waiting) >= _LONGEST_QUEUE:
            waiting.append(waiting.pop(place).joined(notice))
            return 0
    waiting.append(notice)
    return 1


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


def _post(url: str, body: bytes) -> None:
    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.build_opener(_NoRedirects).open(request, timeout=10).close()
    except urllib.error.HTTPError as error:
        with error:
            asked = error.headers.get("Retry-After", "")
        final = error.code < 500 and error.code != 429
        retry_after = min(float(asked), _GIVE_UP_AFTER) if asked.isdecimal() else 0
        raise _DeliveryError(f"the webhook answered {error.code}", final=final, retry_after=retry_after) from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise _DeliveryError(f"the webhook cannot be reached ({type(cause).__name__})") from None
