"""Keeps the scheduler's intervals when the system clock is set back. It plans by that clock, and would stand still."""

import time
from contextlib import suppress
from datetime import timedelta
from threading import Event

import structlog
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.base import BaseScheduler

log = structlog.get_logger()

_LOOK_EVERY = 1
_SMALLEST_STEP = 1


def follow_clock(scheduler: BaseScheduler, stopped: Event) -> None:
    lead = time.time() - time.monotonic()
    while not stopped.wait(_LOOK_EVERY):
        before, lead = lead, time.time() - time.monotonic()
        if (step := before - lead) > _SMALLEST_STEP:
            log.warning("the system clock was set back", seconds=round(step))
            for job in scheduler.get_jobs():
                with suppress(JobLookupError):
                    job.modify(next_run_time=job.next_run_time - timedelta(seconds=step))
