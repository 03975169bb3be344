"""Checked-out commits, shared between the threads that read them and removed when no longer wanted."""

import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from reconciler.errors import SourceError
from reconciler.source import folders

_IDLE_TREES_PER_REMOTE = 4
# A large tree is not walked anew for each of a thousand environments, but for this share of the time at most.
_LARGE, _SHARE_SPENT_WALKING, _LONGEST_TRUST = 200, 0.02, 30


@dataclass(eq=False)
class _Tree:
    remote: str
    path: Path | None = None
    damaged: list[Path] = field(default_factory=list)
    """Earlier copies, which stay until their last reader is done."""
    users: int = 0
    last_used: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)
    fingerprint: tuple[int, int] = (0, 0)
    trusted_until: float = 0

    def is_intact(self, *, for_certain: bool = False) -> bool:
        """A file that something else removed would read as an object that left Git, and get it pruned."""
        if self.path is None or not self.path.is_dir():
            return False
        if not for_certain and time.monotonic() < self.trusted_until:
            return True
        self.trusted_until, started = 0, time.monotonic()
        if _fingerprint(self.path) != self.fingerprint:
            return False
        if self.fingerprint[0] > _LARGE:
            self.trusted_until = started + min((time.monotonic() - started) / _SHARE_SPENT_WALKING, _LONGEST_TRUST)
        return True


class Trees:
    """Each process has a folder of its own, so that it never trusts a tree that a crash may have cut short."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: Path | None = None
        self._trees: dict[tuple[str, str], _Tree] = {}
        self._lock = threading.Lock()

    @contextmanager
    def use(self, remote: str, sha: str, write: Callable[[Path], None]) -> Iterator[Path]:
        """The tree's root. `write` fills an empty folder, when there is no whole tree yet."""
        with self._lock:
            tree = self._trees.setdefault((remote, sha), _Tree(remote))
            tree.users += 1
        try:
            with tree.lock:
                root = tree.path if tree.path and tree.is_intact() else self._write(tree, write)
            yield root
        finally:
            with self._lock:
                tree.users -= 1
                tree.last_used = time.monotonic()
                idle = [other for other in self._trees.values() if other.remote == remote and not other.users]
            surplus = sorted(idle, key=lambda other: other.last_used)[:-_IDLE_TREES_PER_REMOTE]
            self._remove_idle(surplus.__contains__)

    def is_intact(self, remote: str, sha: str, root: Path) -> bool:
        """For a root that is in use. It looks at every file, however recently that was done."""
        tree = self._trees[remote, sha]
        with tree.lock:
            return tree.path == root and tree.is_intact(for_certain=True)

    def evict(self, unused_since: float) -> None:
        self._remove_idle(lambda tree: tree.last_used < unused_since)

    def _write(self, tree: _Tree, write: Callable[[Path], None]) -> Path:
        path = self._new_folder()
        try:
            write(path)
        except BaseException:
            folders.remove(path)
            raise
        tree.fingerprint, tree.trusted_until = _fingerprint(path), 0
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
            raise SourceError(f"The Git cache cannot be written ({error}). Check that folder and its disk.") from None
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


def _fingerprint(root: Path) -> tuple[int, int]:
    """The number of entries, and a hash of their names, sizes and times."""
    stamps, pending = [], [str(root)]
    with suppress(OSError):
        while pending:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    status = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    stamps.append((entry.path, status.st_size, status.st_mtime_ns))
    return len(stamps), hash(frozenset(stamps))
