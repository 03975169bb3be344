"""Jobs that recur. A job should only enqueue: the scheduler would lose a trigger that came during its run."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, timedelta

import structlog
from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

log = structlog.get_logger()

_LOOK_EVERY = 1
_SMALLEST_STEP = 1


class Schedule:
    def __init__(self) -> None:
        self._scheduler = BackgroundScheduler(
            executors={"default": DebugExecutor()}, job_defaults={"misfire_grace_time": None}, timezone=UTC
        )
        self._stopped = threading.Event()

    def every(self, seconds: float, job: Callable[[], object], *, name: str | None = None, jitter: float = 0) -> None:
        """It replaces the job of the same name. `jitter` is a share of the interval."""
        self._scheduler.add_job(
            job, "interval", id=name, name="job", replace_existing=True, seconds=seconds, jitter=seconds * jitter
        )

    def cancel(self, name: str) -> None:
        with suppress(JobLookupError):
            self._scheduler.remove_job(name)

    def start(self) -> None:
        self._scheduler.start()
        threading.Thread(target=self._follow_system_clock, name="clock", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    def _follow_system_clock(self) -> None:
        """The scheduler plans by the system clock, and would stand still when that is set back."""
        lead = time.time() - time.monotonic()
        while not self._stopped.wait(_LOOK_EVERY):
            before, lead = lead, time.time() - time.monotonic()
            if (step := before - lead) > _SMALLEST_STEP:
                log.warning("the system clock was set back", seconds=round(step))
                for job in self._scheduler.get_jobs():
                    with suppress(JobLookupError):
                        job.modify(next_run_time=job.next_run_time - timedelta(seconds=step))
