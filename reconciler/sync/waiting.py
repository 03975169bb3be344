"""Short waits for what the API server itself does within moments."""

import time
from collections.abc import Callable

from reconciler.backoff import Backoff

_BACKOFF = Backoff(0.02, 0.5)


def wait_until(condition: Callable[[], bool], limit: float) -> bool:
    deadline, tries = time.monotonic() + limit, 0
    while not condition():
        if time.monotonic() > deadline:
            return False
        tries += 1
        time.sleep(_BACKOFF.delay(tries))
    return True
