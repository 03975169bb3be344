"""Gives back what the process no longer needs: cyclic garbage, and with glibc the heap of a large render or list."""

import ctypes
import gc
import os
import time

_M_ARENA_MAX = -8
_SHARE_OF_A_CORE = 0.005
_libc = ctypes.CDLL(None) if os.name == "posix" else None
_collect_at = 0.0


def prepare() -> None:
    """Call it before any thread starts. Each would otherwise get a heap of its own, and keep that heap's peak."""
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    gc.freeze()  # The modules stay for good, and are most of what a collection would walk.


def collect_young() -> None:
    """Each pass leaves cycles, and Python keeps the memory of their highest pile. It walks only what is new."""
    gc.collect(1)


def release_freed() -> None:
    """The collector is tuned for speed: by itself it seldom runs, and hardly ever looks again at what it has spared."""
    global _collect_at
    if time.monotonic() >= _collect_at:
        began = time.thread_time()
        gc.collect()
        _collect_at = time.monotonic() + (time.thread_time() - began) / _SHARE_OF_A_CORE
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)
