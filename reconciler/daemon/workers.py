"""The threads that run one reconcile function, with its timing, its log context and its last line of defence."""

import threading
import time
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import structlog

from reconciler.api.objects import Owner
from reconciler.daemon.metrics import Metrics
from reconciler.daemon.queue import WorkQueue
from reconciler.errors import ReconcilerError
from reconciler.masking import Masker

log = structlog.get_logger()

_RETRY_AFTER = 2
_RETRY_A_BUG_AFTER = 30


@dataclass
class _Task:
    progress_at: float = field(default_factory=time.monotonic)


_task = ContextVar[_Task | None]("task", default=None)


def note_progress() -> None:
    """A call that fails counts too, so that a server that is down never makes its caller look stuck."""
    if task := _task.get():
        task.progress_at = time.monotonic()


class Subject(Protocol):
    @property
    def owner(self) -> Owner: ...

    @property
    def masker(self) -> Masker: ...


S = TypeVar("S", bound=Subject)


class Workers(Generic[S]):
    def __init__(
        self,
        name: str,
        count: int,
        queue: WorkQueue[Owner],
        find: Callable[[Owner], S | None],
        reconcile: Callable[[S], None],
        metrics: Metrics,
        logged_as: str = "environment",
    ) -> None:
        self._logged_as = logged_as
        self._name, self._queue, self._find, self._reconcile, self._metrics = name, queue, find, reconcile, metrics
        self._tasks: dict[Owner, _Task] = {}
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(count)]
        metrics.queue_depth.labels(name).set_function(queue.__len__)
        for thread in self._threads:
            thread.start()

    def liveness_problem(self, stuck_after: float) -> str | None:
        for owner, task in list(self._tasks.items()):
            if (idle := time.monotonic() - task.progress_at) > stuck_after:
                return f"a {self._name} worker has been stuck on {owner} for {idle:.0f} s"
        has_lost_one = not self._queue.is_closed and not all(thread.is_alive() for thread in self._threads)
        return "workers have stopped" if has_lost_one else None

    def join(self, limit: float) -> None:
        deadline = time.monotonic() + limit
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        while owner := self._queue.take():
            _task.set(self._tasks.setdefault(owner, _Task()))
            try:
                if managed := self._find(owner):
                    with structlog.contextvars.bound_contextvars(
                        masker=managed.masker, **{self._logged_as: str(owner)}
                    ):
                        self._run(managed)
            finally:
                del self._tasks[owner]
                self._queue.done(owner)

    def _run(self, managed: S) -> None:
        try:
            with self._metrics.reconcile_seconds.labels(self._name).time():
                self._reconcile(managed)
        except ReconcilerError as error:
            log.warning("will retry", error=str(error))
            self._queue.add(managed.owner, _RETRY_AFTER)
        except Exception:  # One environment's bug must not stop the others.
            log.error("unexpected failure", traceback=traceback.format_exc())
            self._queue.add(managed.owner, _RETRY_A_BUG_AFTER)
