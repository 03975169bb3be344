import threading
import time
from types import SimpleNamespace

from reconciler.runtime import schedule


def test_a_poll_is_not_put_off_by_a_clock_that_is_set_back(monkeypatch):
    """To the scheduler, that looks like a poll that is due in an hour."""
    steps = iter([3600])
    monkeypatch.setattr(
        schedule, "time", SimpleNamespace(time=lambda: time.time() + next(steps, 0), monotonic=time.monotonic)
    )
    scheduler, polled = schedule.Schedule(), threading.Event()
    scheduler.every(3600, polled.set)
    scheduler.start()
    assert polled.wait(30)
    scheduler.stop()
