"""For tests of a timeout, which must not run out before the thing that it is to end has begun."""

import time
from types import SimpleNamespace

_LONGEST_HOLD = 120


def hold_clock(monkeypatch, module, until):
    """The module's `time.monotonic` stands still until `until()` is true, and runs from then on."""
    held_at, resumed_at = time.monotonic(), None

    def monotonic():
        nonlocal resumed_at
        if resumed_at is None and (until() or time.monotonic() > held_at + _LONGEST_HOLD):
            resumed_at = time.monotonic()
        return held_at if resumed_at is None else held_at + time.monotonic() - resumed_at

    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=monotonic))
