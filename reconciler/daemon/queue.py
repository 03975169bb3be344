"""A queue of keys: a key waits at most once, is worked on by one thread at a time, and can be put off."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Keys of one group, such as one Git repository, cannot occupy more than `per_group` workers."""

    def __init__(self, group_of: Callable[[K], Hashable] = lambda key: key, per_group: int = 1) -> None:
        self._group_of, self._per_group = group_of, per_group
        self._ready: set[K] = set()
        self._lines: dict[Hashable, dict[K, None]] = {}
        """The same by group, so that a long line for a busy group is passed over in one step."""
        self._later: dict[K, float] = {}
        self._soonest = float("inf")
        self._active: dict[K, Hashable] = {}
        self._busy = Counter[Hashable]()
        self._closed = False
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._ready)

    @property
    def is_busy(self) -> bool:
        return bool(self._active)

    @property
    def is_closed(self) -> bool:
        return self._closed

    def add(self, key: K, delay: float = 0) -> None:
        """Of several delays the shortest counts. A key added while it is worked on is handed out again afterwards."""
        with self._changed:
            if self._closed:
                return
            if delay <= 0:
                self._line_up(key)
            else:
                self._later[key] = min(time.monotonic() + delay, self._later.get(key, float("inf")))
                self._soonest = min(self._soonest, self._later[key])
            self._changed.notify()

    def take(self) -> K | None:
        """Blocks. None once the queue is closed and has nothing more to give."""
        with self._changed:
            while True:
                self._promote()
                if (key := self._next()) is not None:
                    if self._ready or self._later:
                        self._changed.notify()  # Someone else has to take the next, or watch the clock.
                    return key
                if self._closed:
                    return None
                self._changed.wait(min(self._soonest - time.monotonic(), 3600))

    def done(self, key: K) -> None:
        with self._changed:
            self._busy -= Counter([self._active.pop(key)])
            if self._ready:
                self._changed.notify()

    def close(self, *, drain: bool) -> None:
        with self._changed:
            self._closed = True
            self._later.clear()
            if not drain:
                self._ready.clear()
                self._lines.clear()
            self._changed.notify_all()

    def _line_up(self, key: K) -> None:
        if key not in self._ready:
            self._lines.setdefault(self._group_of(key), {})[key] = None
            self._ready.add(key)

    def _next(self) -> K | None:
        """Groups take turns."""
        for group, line in self._lines.items():
            for key in line if self._busy[group] < self._per_group else ():
                if key not in self._active:
                    del line[key], self._lines[group]
                    self._lines |= {group: line} if line else {}
                    self._ready.remove(key)
                    self._active[key] = group
                    self._busy[group] += 1
                    return key
        return None

    def _promote(self) -> None:
        now = time.monotonic()
        if now >= self._soonest:
            for key in [key for key, due in self._later.items() if due <= now]:
                del self._later[key]
                self._line_up(key)
            self._soonest = min(self._later.values(), default=float("inf"))
