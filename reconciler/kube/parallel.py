"""Runs requests side by side, a bounded number at a time."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

REQUESTS_AT_ONCE = 8

T = TypeVar("T")
R = TypeVar("R")


def concurrently(work: Callable[[T], R], things: Iterable[T], at_once: int = REQUESTS_AT_ONCE) -> list[R]:
    """Results in order. The first failure, or Ctrl-C, cancels what has not begun and waits for what has."""
    pending = list(things)
    if len(pending) <= 1:
        return [work(argument) for argument in pending]
    context = copy_context()
    with ThreadPoolExecutor(at_once) as pool:
        try:
            return list(pool.map(lambda argument: context.copy().run(work, argument), pending))
        finally:
            pool.shutdown(cancel_futures=True)
