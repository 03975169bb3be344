"""Carries all owners' messages to one destination, on a thread that lives only while there is something to send."""

import math
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from reconciler.api.notify import NotifyTarget
from reconciler.api.objects import digest
from reconciler.controllers.notify.endpoint import DeliveryError, Endpoint
from reconciler.controllers.notify.mailbox import Mailbox
from reconciler.controllers.notify.notifiers import NOTIFIERS
from reconciler.errors import HaltedError, MissingReferenceError, ReconcilerError, unexpected
from reconciler.hosts import HostRule
from reconciler.kube.cluster import Cluster
from reconciler.kube.credentials import read_credentials
from reconciler.report.notice import Notice

log = structlog.get_logger()

_LONGEST_BURST = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0

Batch = dict[Mailbox, list[Notice]]


@dataclass(frozen=True)
class Destination:
    target: NotifyTarget
    namespace: str
    """Of its Secret."""
    is_default: bool

    @property
    def id(self) -> str:
        """The filter is no part of it, so that changing the filter loses nothing."""
        target = self.target
        place = digest(self.is_default, self.namespace, target.secret_ref.name, target.channel, target.labels or {})
        return f"{target.type}-{place[:16]}"

    def __str__(self) -> str:
        kind, secret = self.target.type, f"{self.namespace}/{self.target.secret_ref.name}"
        return f"The default {kind} target" if self.is_default else f"The {kind} target with the Secret {secret}"


@dataclass(frozen=True)
class Office:
    """What all couriers share."""

    cluster: Cluster
    hosts: HostRule
    on_result: Callable[[str, str], None]
    check_leading: Callable[[], None]
    record: Callable[[Notice, str], None]
    """As a Kubernetes Event of the owner with that UID."""
    lock: threading.RLock
    stopping: threading.Event


class Courier:
    def __init__(self, destination: Destination, office: Office) -> None:
        self._destination, self._office = destination, office
        self.notifier = NOTIFIERS[destination.target.type]
        self._boxes: dict[Mailbox, None] = {}
        """Those that have something to send, in the order of their turns."""
        self._changed = threading.Condition(office.lock)
        self._thread: threading.Thread | None = None
        self._not_before, self._last_news, self._pause = 0.0, 0.0, 0.0

    def look_at(self, box: Mailbox, *, has_news: bool = False) -> None:
        with self._changed:
            self._last_news = time.monotonic() if has_news else self._last_news
            if box.due_at() < math.inf and not self._office.stopping.is_set():
                self._boxes[box] = None
                self._changed.notify()
                if self._thread is None:
                    self._thread = threading.Thread(target=self._work, name="notify", daemon=True)
                    self._thread.start()

    def abandon(self, box: Mailbox) -> None:
        with self._changed:
            self._boxes.pop(box, None)
            self._changed.notify()
            self.count("dropped", len(box.waiting))

    def count(self, result: str, times: int = 1) -> None:
        for _ in range(times):
            self._office.on_result(result, self._destination.target.type)

    def stop(self, deadline: float) -> None:
        """Waits for a request under way, so that its result is known."""
        with self._changed:
            self._changed.notify()
            thread = self._thread
        if thread:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while turn := self._next_turn():
            batch, thread = turn
            try:
                endpoint = self._endpoint()
                self._office.check_leading()
                ts = self.notifier.send(endpoint, [notice for notices in batch.values() for notice in notices], thread)
            except HaltedError:
                self._not_before = time.monotonic() + _FIRST_PAUSE  # It is the next leader's to send.
            except ReconcilerError as error:
                self._failed(batch, error)
            except Exception as bug:  # The bug's own words could hold the Secret.
                log.error("unexpected failure", traceback="".join(traceback.format_tb(bug.__traceback__)))
                self._failed(batch, unexpected(bug))
            else:
                self._sent(batch, ts)

    def _next_turn(self) -> tuple[Batch, str | None] | None:
        with self._changed:
            while not self._office.stopping.is_set():
                due = {box: at for box in self._boxes if (at := box.due_at()) < math.inf}
                self._boxes, now = dict.fromkeys(due), time.monotonic()
                if not due:
                    break
                began = min(box.waits_since for box in due)
                burst_ends = min(self._last_news + self.notifier.quiet, began + _LONGEST_BURST)
                if (start := max(min(due.values()), burst_ends, self._not_before)) > now:
                    self._changed.wait(start - now)
                    continue
                ready = [box for box, due_at in due.items() if due_at <= now]
                together = [box for box in ready if box.sort == ready[0].sort][: self.notifier.most_owners]
                self._boxes = dict.fromkeys([*(box for box in due if box not in together), *together])
                return {box: box.take() for box in together}, together[0].thread
            self._thread = None
            return None

    def _endpoint(self) -> Endpoint:
        """The Secret is read for each request, so that a new value counts at once."""
        target, office = self._destination.target, self._office
        try:
            secret = read_credentials(office.cluster, self._destination.namespace, target.secret_ref.name)
        except MissingReferenceError:
            raise DeliveryError("its Secret does not exist") from None
        values = {key: value.decode(errors="replace").strip() for key, value in secret.items()}
        return Endpoint(target, values, HostRule() if self._destination.is_default else office.hosts)

    def _sent(self, batch: Batch, ts: str | None) -> None:
        self.count("sent")
        with self._changed:
            self._pause, self._not_before = 0, time.monotonic() + self.notifier.pace
            for box, notices in batch.items():
                box.is_failing = False
                self._settle(box, notices, ts)

    def _failed(self, batch: Batch, error: ReconcilerError) -> None:
        self.count("failed")
        owners = [str(box.owner) for box in batch]
        log.warning(
            "notification failed", environment=", ".join(owners), target=str(self._destination), error=str(error)
        )
        refused, asked = (not error.retryable, error.retry_after) if isinstance(error, DeliveryError) else (False, 0)
        with self._changed:
            self._pause = _FIRST_PAUSE if refused else min(max(self._pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._not_before = time.monotonic() + max(self._pause, asked)
            for box, notices in batch.items():
                lost = notices if refused else box.hopeless()
                if lost or not box.is_failing:
                    what = "was not told, and the message is given up" if lost else "was not told yet"
                    text = f"{self._destination} {what}: {error}"
                    self._office.record(Notice("NotificationFailed", box.owner, text), box.uid)
                box.is_failing = True
                self.count("dropped", len(lost))
                self._settle(box, lost, None)

    def _settle(self, box: Mailbox, notices: list[Notice], ts: str | None) -> None:
        box.settle(notices, ts)
        if any(notice.id for notice in notices) and not box.is_closed:
            box.republish()
