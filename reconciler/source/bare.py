"""The bare repository on disk that caches one remote, and how it mends itself."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from reconciler.errors import SourceError
from reconciler.source import folders, limits
from reconciler.source.command import Git, GitFailedError
from reconciler.source.failures import gist
from reconciler.source.refs import RefTable
from reconciler.source.remote import GitRemote

# Finding out again costs a download up to the limit.
_REFUSED_FOR = 600


class BareCache:
    """Reading through `git` needs no lock. Writing takes one, since CLI processes share the folder."""

    def __init__(self, folder: Path, remote: GitRemote, timeout: float) -> None:
        self.folder = folder
        self._remote = remote
        self._timeout = timeout
        self._refused_until = 0.0
        self.git = self._git_in("current")

    def fetch(self, refspecs: list[str]) -> RefTable:
        with self._writing():
            try:
                return self._fetch_into(self.git, refspecs)
            except GitFailedError:
                return self._rebuild(refspecs)

    def rebuild(self, refspecs: list[str]) -> RefTable:
        with self._writing():
            return self._rebuild(refspecs)

    def fetch_commit(self, sha: str) -> None:
        """Ask for a commit that no branch or tag leads to. Servers word a refusal in many ways, so none is raised."""
        with self._writing(), suppress(GitFailedError):
            self._fetch_within_limit(self.git, [sha])

    def compact(self) -> None:
        with suppress(SourceError), self._writing():
            self.git.run("-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with folders.locked(self.folder, wait=self._timeout):
                os.utime(self.folder)
                self._remove_leftovers()
                yield
        except GitFailedError as failure:
            raise self._error(f"Git failed ({gist(failure.message)}). Check the URL and the server.") from None
        except OSError as error:
            raise self._error(f"The Git cache cannot be written ({error}). Check that folder and its disk.") from None

    def _remove_leftovers(self) -> None:
        """We hold the folder, so Git's lock files and half-written packs can only be a killed Git's."""
        folders.remove(self.folder / "fresh")
        for parent, _, names in os.walk(self.git.directory):
            for name in names:
                if name.endswith(".lock") or name.startswith(("tmp_pack_", "tmp_idx_", "tmp_obj_")):
                    Path(parent, name).unlink(missing_ok=True)

    def _rebuild(self, refspecs: list[str]) -> RefTable:
        """The old cache goes only once a new one is whole, since the fault may be the server's after all."""
        fresh = self._git_in("fresh")
        try:
            table = self._fetch_into(fresh, refspecs)
            folders.remove(self.git.directory)
            fresh.directory.rename(self.git.directory)
        finally:
            folders.remove(fresh.directory)
        return table

    def _fetch_into(self, git: Git, refspecs: list[str]) -> RefTable:
        if not git.directory.exists():
            git.directory.mkdir()
            git.run("init", "--quiet", "--bare", "--template=")
        self._fetch_within_limit(git, refspecs)
        return RefTable.read(git)

    def _fetch_within_limit(self, git: Git, refspecs: list[str]) -> None:
        """It is measured while it grows, since a server can send without end."""
        size = 0

        def is_too_large() -> bool:
            nonlocal size
            size = folders.size(git.directory)
            return size > limits.CACHE_BYTES

        if not any(git.directory.glob("objects/pack/*")):  # A pack grows as it arrives, and a loose object does not.
            git = replace(git, options=[*git.options, "-c", "fetch.unpackLimit=1"])
        if time.monotonic() >= self._refused_until:
            try:
                self._remote.fetch(replace(git, must_stop=is_too_large, received=lambda: size), refspecs)
            except SourceError:
                if not is_too_large():
                    raise
            if not is_too_large():
                return
            folders.remove(git.directory)
            self._refused_until = time.monotonic() + _REFUSED_FOR
        raise self._error(
            f"With its history, the repository passes the limit of {limits.CACHE_BYTES / limits.GIB:g} GiB. "
            "Keep the manifests in a smaller repository."
        )

    def _git_in(self, name: str) -> Git:
        # Without --git-dir, a damaged cache would make Git look for a repository in the folders above.
        return Git(self.folder / name, self._timeout, options=["--git-dir=."])

    def _error(self, message: str) -> SourceError:
        return SourceError(message, subject=self._remote.url.address)
