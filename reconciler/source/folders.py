"""Cache folders that several processes share: locking one, and removing one that is read-only."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(folder: Path, *, wait: float = 0) -> Iterator[None]:
    """Make the folder and hold it against other threads and processes, or raise TimeoutError. A crash frees it."""
    deadline = time.monotonic() + wait
    while (descriptor := _try_lock(folder)) is None:
        if time.monotonic() >= deadline:
            raise TimeoutError(f"another process holds {folder}")
        time.sleep(0.05)
    try:
        yield
    finally:
        os.close(descriptor)


def _try_lock(folder: Path) -> int | None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the folder that we opened.
            if os.path.samestat(os.fstat(descriptor), folder.stat()):
                return descriptor
        os.close(descriptor)
    return None


def size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # Git renames its files as it goes.
                total += os.lstat(f"{parent}/{name}").st_size
    return total


def remove(folder: Path) -> None:
    for parent, _, _ in os.walk(folder):
        with suppress(OSError):
            Path(parent).chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def remove_unless_held(folder: Path, *, idle_for: float = 0) -> None:
    with suppress(OSError), locked(folder):
        if not idle_for or time.time() - folder.stat().st_mtime >= idle_for:
            remove(folder)
