"""Sends all owners' messages to one destination, on a thread that lives only while there is something to send."""

import math
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from reconciler.api.notify import NotifyTarget
from reconciler.api.objects import digest
from reconciler.errors import HaltedError, MissingReferenceError, ReconcilerError, unexpected
from reconciler.hosts import HostRule
from reconciler.kube.client import Client
from reconciler.kube.credentials import read_credentials
from reconciler.notify.notifier import DeliveryError, Endpoint
from reconciler.notify.notifiers import NOTIFIERS
from reconciler.notify.queues import NoticeQueue
from reconciler.report.notice import Notice

log = structlog.get_logger()

_LONGEST_BURST = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0

Batch = dict[NoticeQueue, list[Notice]]


@dataclass(frozen=True)
class NotifyDestination:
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
class DispatchContext:
    """What all dispatchers share."""

    cluster: Client
    hosts: HostRule
    on_result: Callable[[str, str], None]
    check_leading: Callable[[], None]
    record: Callable[[Notice, str], None]
    """As a Kubernetes Event of the owner with that UID."""
    lock: threading.RLock
    stopping: threading.Event


class Dispatcher:
    def __init__(self, destination: NotifyDestination, context: DispatchContext) -> None:
        self._destination, self._context = destination, context
        self.notifier = NOTIFIERS[destination.target.type]
        self._queues: dict[NoticeQueue, None] = {}
        """Those that have something to send, in the order of their turns."""
        self._changed = threading.Condition(context.lock)
        self._thread: threading.Thread | None = None
        self._not_before, self._last_notice_at, self._pause = 0.0, 0.0, 0.0

    def look_at(self, queue: NoticeQueue, *, has_new_notice: bool = False) -> None:
        with self._changed:
            self._last_notice_at = time.monotonic() if has_new_notice else self._last_notice_at
            if queue.due_at() < math.inf and not self._context.stopping.is_set():
                self._queues[queue] = None
                self._changed.notify()
                if self._thread is None:
                    self._thread = threading.Thread(target=self._work, name="notify", daemon=True)
                    self._thread.start()

    def abandon(self, queue: NoticeQueue) -> None:
        with self._changed:
            self._queues.pop(queue, None)
            self._changed.notify()
            self.count("dropped", len(queue.waiting))

    def count(self, result: str, times: int = 1) -> None:
        for _ in range(times):
            self._context.on_result(result, self._destination.target.type)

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
                self._context.check_leading()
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
            while not self._context.stopping.is_set():
                due = {queue: at for queue in self._queues if (at := queue.due_at()) < math.inf}
                self._queues, now = dict.fromkeys(due), time.monotonic()
                if not due:
                    break
                began = min(queue.waits_since for queue in due)
                burst_ends = min(self._last_notice_at + self.notifier.quiet, began + _LONGEST_BURST)
                if (start := max(min(due.values()), burst_ends, self._not_before)) > now:
                    self._changed.wait(start - now)
                    continue
                ready = [queue for queue, due_at in due.items() if due_at <= now]
                together = [queue for queue in ready if queue.batch_key == ready[0].batch_key][
                    : self.notifier.most_owners
                ]
                self._queues = dict.fromkeys([*(queue for queue in due if queue not in together), *together])
                return {queue: queue.take() for queue in together}, together[0].thread
            self._thread = None
            return None

    def _endpoint(self) -> Endpoint:
        """The Secret is read for each request, so that a new value counts at once."""
        target, context = self._destination.target, self._context
        try:
            secret = read_credentials(context.cluster, self._destination.namespace, target.secret_ref.name)
        except MissingReferenceError:
            raise DeliveryError("its Secret does not exist") from None
        values = {key: value.decode(errors="replace").strip() for key, value in secret.items()}
        return Endpoint(target, values, HostRule() if self._destination.is_default else context.hosts)

    def _sent(self, batch: Batch, ts: str | None) -> None:
        self.count("sent")
        with self._changed:
            self._pause, self._not_before = 0, time.monotonic() + self.notifier.pace
            for queue, notices in batch.items():
                queue.is_failing = False
                self._settle(queue, notices, ts)

    def _failed(self, batch: Batch, error: ReconcilerError) -> None:
        self.count("failed")
        owners = [str(queue.owner) for queue in batch]
        log.warning(
            "notification failed", environment=", ".join(owners), target=str(self._destination), error=str(error)
        )
        refused, asked = (not error.retryable, error.retry_after) if isinstance(error, DeliveryError) else (False, 0)
        with self._changed:
            self._pause = _FIRST_PAUSE if refused else min(max(self._pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._not_before = time.monotonic() + max(self._pause, asked)
            for queue, notices in batch.items():
                lost = notices if refused else queue.expired()
                if lost or not queue.is_failing:
                    what = "was not told, and the message is given up" if lost else "was not told yet"
                    text = f"{self._destination} {what}: {error}"
                    self._context.record(Notice("NotificationFailed", queue.owner, text), queue.uid)
                queue.is_failing = True
                self.count("dropped", len(lost))
                self._settle(queue, lost, None)

    def _settle(self, queue: NoticeQueue, notices: list[Notice], ts: str | None) -> None:
        queue.settle(notices, ts)
        if any(notice.id for notice in notices) and not queue.is_closed:
            queue.republish()
