"""A clock that stands still until a test moves it."""

import time
from datetime import UTC, datetime, timedelta

from reconciler.runtime.clock import Clock


class FakeClock(Clock):
    def __init__(self):
        # To a binary fraction, whole seconds can be added with no rounding.
        self._started = round(time.monotonic() * 1024) / 1024, datetime.now(UTC)
        self._passed, self._conditions = 0.0, set()

    def monotonic(self):
        return self._started[0] + self._passed

    def now(self):
        return self._started[1] + timedelta(seconds=self._passed)

    def wait(self, condition, seconds):
        if condition in self._conditions:
            condition.wait()
        self._conditions.add(condition)  # The first time, the clock may just have moved: the caller looks again.

    def advance(self, seconds):
        self._passed += seconds
        for condition in list(self._conditions):
            with condition:
                condition.notify_all()
