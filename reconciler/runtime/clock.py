"""The time as controllers see it. A test gives them a clock that it can set."""

import threading
import time
from datetime import datetime

from reconciler.api import times


class Clock:
    def monotonic(self) -> float:
        return time.monotonic()

    def now(self) -> datetime:
        return times.now()

    def wait(self, condition: threading.Condition, seconds: float) -> None:
        """Until the condition, whose lock the caller holds, is notified or the time has passed."""
        condition.wait(min(seconds, 3600))
