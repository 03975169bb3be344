"""Tests wait on conditions, never for a length of time."""

import time


def eventually(predicate, timeout=45, longest_pause=0.25):
    """The first truthy value of `predicate()`. A failed assertion in it, or a missing key or item, means "not yet".

    A predicate that only asserts must end in `return True`. The usual timeout stays below the minute after which a
    poll, or a call of Git that gives up, would hide that the daemon had missed something.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        try:
            if value := predicate():
                return value
            last = AssertionError(f"{getattr(predicate, '__name__', predicate)} gave {value!r}")
        except (AssertionError, LookupError) as failure:
            last = failure
        if time.monotonic() >= deadline:
            raise AssertionError(f"Still not so after {timeout} s: {last}") from last
        time.sleep(pause)
        pause = min(pause * 2, longest_pause)
