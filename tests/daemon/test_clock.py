import threading
import time
from types import SimpleNamespace

from apscheduler.schedulers.background import BackgroundScheduler

from reconciler.daemon import clock


def test_a_poll_is_not_put_off_by_a_clock_that_is_set_back(monkeypatch):
    """To the scheduler, that looks like a poll that is due in an hour."""
    steps = iter([3600])
    monkeypatch.setattr(
        clock, "time", SimpleNamespace(time=lambda: time.time() + next(steps, 0), monotonic=time.monotonic)
    )
    scheduler, polled = BackgroundScheduler(timezone="UTC"), threading.Event()
    scheduler.start()
    scheduler.add_job(polled.set, "interval", hours=1, misfire_grace_time=None)
    threading.Thread(target=clock.follow_clock, args=(scheduler, polled), daemon=True).start()
    assert polled.wait(30)
    scheduler.shutdown()
