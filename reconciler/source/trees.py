"""Checked-out artifacts, shared between the threads that read them and removed when no longer wanted."""

import os
import secrets
import stat
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from reconciler.errors import SourceError
from reconciler.source import folders

_IDLE_TREES_PER_CACHE = 4
# A large tree is not walked anew for each of a thousand environments, but for this share of the time at most.
_LARGE, _SHARE_SPENT_WALKING, _LONGEST_TRUST = 200, 0.02, 30


@dataclass(eq=False)
class _Tree:
    cache_key: str
    path: Path | None = None
    damaged: list[Path] = field(default_factory=list)
    """Earlier copies, which stay until their last reader is done."""
    users: int = 0
    last_used: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)
    stamp: int | None = None
    """None once it is known to be damaged."""
    trusted_until: float = 0

    def seems_intact(self) -> bool:
        if self.path is None or not self.path.is_dir() or self.stamp is None:
            return False
        if (started := time.monotonic()) < self.trusted_until:
            return True
        count = _count_untouched(self.path, self.stamp)
        if count > _LARGE:
            self.trusted_until = started + min((time.monotonic() - started) / _SHARE_SPENT_WALKING, _LONGEST_TRUST)
        return count > 0


class Trees:
    """Each process has a folder of its own, so that it never trusts a tree that a crash may have cut short."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: Path | None = None
        self._trees: dict[tuple[str, str], _Tree] = {}
        self._lock = threading.Lock()

    @contextmanager
    def use(self, cache_key: str, revision: str, write: Callable[[Path], None]) -> Iterator[Path]:
        """The tree's root. `write` fills an empty folder, when there is no whole tree yet."""
        with self._lock:
            tree = self._trees.setdefault((cache_key, revision), _Tree(cache_key))
            tree.users += 1
        try:
            with tree.lock:
                root = tree.path if tree.path and tree.seems_intact() else self._write(tree, write)
            yield root
        finally:
            with self._lock:
                tree.users -= 1
                tree.last_used = time.monotonic()
                idle = [
                    other_tree
                    for other_tree in self._trees.values()
                    if other_tree.cache_key == cache_key and not other_tree.users
                ]
            surplus = sorted(idle, key=lambda idle_tree: idle_tree.last_used)[:-_IDLE_TREES_PER_CACHE]
            self._remove_idle(surplus.__contains__)

    def is_intact(self, cache_key: str, revision: str, root: Path, paths: Collection[str]) -> bool:
        """For a root that is in use: all that is under these absolute paths, and the folders that lead to them."""
        tree = self._trees[cache_key, revision]
        with tree.lock:
            stamp = tree.stamp if tree.path == root else None
        with suppress(OSError):
            if stamp and all(_is_untouched(root, part, stamp) for part in _topmost(root, paths)):
                return True
        with tree.lock:
            tree.stamp = None if tree.path == root else tree.stamp
        return False

    def evict(self, unused_since: float) -> None:
        self._remove_idle(lambda tree: tree.last_used < unused_since)

    def _write(self, tree: _Tree, write: Callable[[Path], None]) -> Path:
        path = self._new_folder()
        try:
            write(path)
            stamp = _stamp(path)
        except BaseException:
            folders.remove(path)
            raise
        tree.stamp, tree.trusted_until = stamp, 0
        if tree.path:
            tree.damaged.append(tree.path)
        tree.path = path
        return path

    def _remove_idle(self, is_unwanted: Callable[[_Tree], bool]) -> None:
        paths: list[Path] = []
        with self._lock:
            for key, tree in list(self._trees.items()):
                if tree.users:
                    continue
                paths += tree.damaged
                tree.damaged = []
                if is_unwanted(tree):
                    del self._trees[key]
                    paths += [tree.path] if tree.path else []
        for path in paths:
            folders.remove(path)

    def _new_folder(self) -> Path:
        try:
            with self._lock:
                if self._own is None or not self._own.is_dir():
                    self._own = self._claim_folder()
                path = self._own / secrets.token_hex(8)
            path.mkdir()
        except OSError as error:
            raise _unwritable(error) from None
        return path

    def _claim_folder(self) -> Path:
        own = self._folder / secrets.token_hex(8)
        held = ExitStack()
        held.enter_context(folders.locked(own, wait=10))
        held.callback(folders.remove, own)
        weakref.finalize(self, held.close)
        for left_by_a_crash in self._folder.iterdir():
            folders.remove_unless_held(left_by_a_crash)
        return own


def _unwritable(error: OSError) -> SourceError:
    return SourceError(f"The Git cache cannot be written ({error}). Check that folder and its disk.")


def _stamp(root: Path) -> int:
    """Gives every entry one time in the past, which any change to it, or to what a folder holds, then replaces."""
    stamp = (int(time.time()) - 10) // 2 * 2 * 10**9  # Some file systems keep no finer time.
    try:
        for path, _ in _entries(str(root)):
            os.utime(path, ns=(stamp, stamp), follow_symlinks=False)
    except OSError as error:
        raise _unwritable(error) from None
    return stamp


def _topmost(root: Path, paths: Collection[str]) -> Iterator[str]:
    """Relative to the root, which may lie behind a symlink, and without those that another one holds."""
    starts, last = (f"{root}/", f"{root.resolve()}/"), None
    parts = {f"{path}/".removeprefix(start) for path in paths for start in starts if f"{path}/".startswith(start)}
    for part in sorted(parts):
        if last is None or not part.startswith(last):
            yield (last := part)


def _is_untouched(root: Path, part: str, stamp: int) -> bool:
    """What is missing was never there, unless a folder above it has changed."""
    above = (root / folder for folder in Path(part).parents)
    if any(folder.lstat().st_mtime_ns != stamp for folder in above if os.path.lexists(folder)):
        return False
    return _count_untouched(root / part, stamp) > 0 if os.path.lexists(root / part) else root.is_dir()


def _count_untouched(path: Path, stamp: int) -> int:
    """The entries from `path` down, or 0 if any of them has changed."""
    try:
        times = [status.st_mtime_ns for _, status in _entries(str(path))]
    except OSError:
        return 0
    return len(times) if set(times) == {stamp} else 0


def _entries(top: str) -> Iterator[tuple[str, os.stat_result]]:
    pending = [top]
    while pending:
        status = os.lstat(path := pending.pop())
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            pending += (f"{path}/{name}" for name in os.listdir(path))  # noqa: PTH208
