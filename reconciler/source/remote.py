"""One repository as one set of credentials sees it, and the only calls that use the network."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from functools import cached_property

from reconciler.errors import SourceError
from reconciler.hosts import HostRefusedError, HostRule
from reconciler.hosts.gate import HostUnreachableError, gated_variables
from reconciler.source.command import Git, GitFailedError, GitTimeoutError
from reconciler.source.credentials import Credentials
from reconciler.source.failures import UNREACHABLE, FetchRefusedError, RepoNotFoundError, explain
from reconciler.source.urls import RepoUrl

_CONFIG = (
    f"core.hooksPath={os.devnull}",
    # So that Git gives up by itself if we were killed and cannot end it.
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=300",
)
_FLAGS = ("--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--no-write-fetch-head")


@dataclass(frozen=True)
class GitRemote:
    url: RepoUrl
    credentials: Credentials
    hosts: HostRule

    @cached_property
    def key(self) -> str:
        """Names its cache. Other credentials give another, so nobody reads what only someone else may fetch."""
        # On a disk, which is also what SSH reaches, `shop` and `shop.git` can be two repositories side by side.
        place = self.url.identity if self.url.is_http else self.url.address
        return hashlib.sha256(repr((place, astuple(self.credentials))).encode()).hexdigest()[:32]

    def fetch(self, git: Git, refspecs: list[str]) -> None:
        """Raises GitFailedError when the cause is unknown, and so may be the cache."""
        try:
            self._fetch(git, self.url.address, refspecs)
        except RepoNotFoundError as as_written:
            if not self.url.is_http:
                raise
            # Spellings share a cache, so each must work. GitLab, for one, only redirects a URL without `.git`.
            try:
                self._fetch(git, self.url.other_spelling, refspecs)
            except RepoNotFoundError:
                raise as_written from None

    def _fetch(self, git: Git, address: str, refspecs: list[str]) -> None:
        options = [*git.options, *(word for setting in _CONFIG for word in ("-c", setting))]
        protocols = "file" if self.url.scheme == "file" else "https:http:ssh:git"
        with self.credentials.variables() as variables, self._guarded() as proxy:
            variables |= {**proxy, "GIT_ALLOW_PROTOCOL": protocols}
            git = replace(git, options=options, ambient=self.credentials.ambient, variables=variables)
            try:
                git.run("fetch", *_FLAGS, "--", address, *refspecs)
            except GitTimeoutError as late:
                raise SourceError(f"{late} Check the network and the server.", subject=self.url.address) from None
            except GitFailedError as failure:
                # A server may quote the credentials in its refusal.
                output = self.credentials.masker.text(failure.message)
                raise explain(output, self.url.address) or GitFailedError(output) from None

    @contextmanager
    def _guarded(self) -> Iterator[dict[str, str]]:
        try:
            if self.url.is_http:
                with gated_variables(self.hosts) as variables:
                    yield variables
                return
            if self.url.host:  # The other protocols know no redirects.
                self.hosts.check(self.url.host)
            yield {}
        except HostRefusedError as refusal:
            raise FetchRefusedError(refusal.message, subject=self.url.address) from None
        except HostUnreachableError as error:
            raise SourceError(UNREACHABLE.format(line=error.message), subject=self.url.address) from None
