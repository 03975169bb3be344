"""From a URL, a ref and a Secret to a commit, and from a commit to its files."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from reconciler.errors import InvalidInputError, SourceError
from reconciler.hosts import HostRule
from reconciler.source import folders
from reconciler.source.bare import BareCache
from reconciler.source.branching import branching
from reconciler.source.changes import LastChange, last_change
from reconciler.source.command import GitFailedError
from reconciler.source.credentials import read_credentials
from reconciler.source.extract import extract
from reconciler.source.failures import gist
from reconciler.source.mirror import Mirror
from reconciler.source.refs import check_ref
from reconciler.source.remote import GitRemote
from reconciler.source.trees import Trees
from reconciler.source.urls import identity, parse_url

__all__ = ["Commit", "Repositories", "identity"]


@dataclass(frozen=True)
class Commit:
    sha: str
    subject: str
    remote: GitRemote = field(repr=False, compare=False)


class Repositories:
    """Safe to share between threads, and its `cache_dir` between processes.

    With `ambient_credentials`, a source without a Secret uses the user's own Git configuration, helpers and SSH
    agent. `on_fetch` gets each fetch's seconds and whether it succeeded.
    """

    def __init__(
        self,
        cache_dir: Path,
        *,
        allow_local: bool,
        ambient_credentials: bool = False,
        timeout: float = 60,
        on_fetch: Callable[[float, bool], None] | None = None,
        hosts: HostRule | None = None,
    ) -> None:
        self._hosts = hosts or HostRule()
        self._caches = cache_dir.absolute() / "repos"
        self._trees = Trees(cache_dir.absolute() / "trees")
        self._allow_local = allow_local
        self._ambient_credentials = ambient_credentials
        self._timeout = timeout
        self._on_fetch = on_fetch
        self._mirrors: dict[str, Mirror] = {}
        self._lock = threading.Lock()

    def resolve(self, url: str, ref: str, secret: Mapping[str, bytes] | None, *, fetched_since: float) -> Commit:
        """A fetch that started at or after `fetched_since`, a `time.monotonic()`, is reused, also if it failed."""
        location = parse_url(url)
        if location.scheme == "file" and not self._allow_local:
            raise InvalidInputError(
                "The repo is a local path. Use an https:// or ssh:// URL, or start the daemon with --allow-local-repos."
            )
        if location.host:
            self._hosts.check_name(location.host)
        check_ref(ref)
        remote = GitRemote(location, read_credentials(location, secret, ambient=self._ambient_credentials), self._hosts)
        return Commit(*self._mirror(remote).resolve(ref, fetched_since), remote)

    def checkout(self, commit: Commit) -> AbstractContextManager[Path]:
        """The commit's files, read-only and shared. Symlinks are kept, and may point anywhere."""
        write = partial(_extract_or_repair, self._mirror(commit.remote), commit, time.monotonic())
        return self._trees.use(commit.remote.key, commit.sha, write)

    def confirm(self, commit: Commit, root: Path, paths: Collection[str]) -> None:
        """Raises if something has changed those parts of an open checkout. The next one is then written anew."""
        if not self._trees.is_intact(commit.remote.key, commit.sha, root, paths):
            message = "Its files in the cache were changed while they were read. They will be checked out again."
            raise SourceError(message, subject=commit.remote.url.address)

    def branching(self, target: Commit, head: Commit) -> tuple[Commit, tuple[str, ...]]:
        """The commit at which `head` left the history of `target`, and the paths that it has changed since."""
        found = branching(self._mirror(head.remote).cache.git, target.sha, head.sha)
        return Commit(found.base, "", head.remote), found.paths

    def last_change(self, commit: Commit, since: str | None, read: Collection[str]) -> LastChange | None:
        return last_change(self._mirror(commit.remote).cache.git, commit.sha, since, read)

    def evict_unused(self, older_than_seconds: float) -> None:
        """Remove the trees and caches that nobody has used for that long, those of earlier processes too."""
        cutoff = time.monotonic() - older_than_seconds
        self._trees.evict(cutoff)
        with self._lock:
            kept = {key: mirror for key, mirror in self._mirrors.items() if mirror.last_used >= cutoff or mirror.busy}
            self._mirrors = kept.copy()
        for mirror in kept.values():
            mirror.forget_refs(cutoff)
        for folder in self._caches.glob("*"):
            if folder.name not in kept:
                folders.remove_unless_held(folder, idle_for=older_than_seconds)

    def _mirror(self, remote: GitRemote) -> Mirror:
        with self._lock:
            if remote.key not in self._mirrors:
                cache = BareCache(self._caches / remote.key, remote, self._timeout)
                self._mirrors[remote.key] = Mirror(cache, remote.url.address, self._on_fetch)
            mirror = self._mirrors[remote.key]
            mirror.last_used = time.monotonic()
            return mirror


def _extract_or_repair(mirror: Mirror, commit: Commit, asked_at: float, root: Path) -> None:
    try:
        return extract(mirror.cache.git, commit.sha, root)
    except GitFailedError:
        mirror.repair(commit.sha, asked_at)
    folders.remove(root)
    try:
        return extract(mirror.cache.git, commit.sha, root)
    except GitFailedError as failure:
        raise SourceError(
            f"Commit {commit.sha[:12]} cannot be read even from a new fetch ({gist(failure.message)}). "
            "Check the repository with git fsck.",
            subject=commit.remote.url.address,
        ) from None
