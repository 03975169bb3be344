"""Commits and pushes on behalf of the user, from a scratch repository, so that their clone stays as it is."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from reconciler.errors import SourceError
from reconciler.source import folders
from reconciler.source.git.command import Git, GitFailedError, gist
from reconciler.source.git.extract import extract

_TIMEOUT = 300
# Who the user is, and how they reach a host. A clone may have its own, or get them through includeIf.
_SETTINGS = re.compile(r"(user|author|committer|credential|http|url|gpg|ssh|protocol)\..*|core\.(sshcommand|askpass)")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


@dataclass(frozen=True)
class RemoteBranches:
    git: Git
    url: str
    folder: Path
    signs: bool

    def tip(self, branch: str) -> str | None:
        listed = self._run("read its branches", "ls-remote", "--", self.url, f"refs/heads/{branch}")
        return listed.split()[0] if listed else None

    def checkout(self, branch: str) -> tuple[str, Path]:
        """Its commit, and a read-only tree of its files."""
        self._run(
            f"fetch {branch}", "fetch", "--quiet", "--depth=1", "--no-tags", "--", self.url, f"refs/heads/{branch}"
        )
        sha = self._run(f"fetch {branch}", "rev-parse", "FETCH_HEAD")
        extract(self.git, sha, root := Path(tempfile.mkdtemp(dir=self.folder)))
        return sha, root

    def tree_of(self, commit: str) -> str:
        return self._run("read a commit", "rev-parse", f"{commit}^{{tree}}")

    def commit(self, parent: str, files: Mapping[str, str | None], message: str) -> str:
        """None removes a file."""
        spare = self.folder / "content"
        self._run("commit", "read-tree", parent)
        for name, text in files.items():
            if text is None:
                self._run("commit", f"--work-tree={self.folder}", "update-index", "--force-remove", "--", name)
                continue
            spare.write_bytes(text.encode())
            blob = self._run("commit", "hash-object", "-w", "--no-filters", "--", str(spare))
            mode = self._run("commit", "--literal-pathspecs", "ls-tree", parent, "--", name)[:6] or "100644"
            self._run("commit", "update-index", "--add", "--cacheinfo", mode, blob, name)
        spare.write_bytes(message.encode())
        tree = self._run("commit", "write-tree")
        return self._run("commit", "commit-tree", *["-S"] * self.signs, "-p", parent, "-F", str(spare), tree)

    def push(self, commit: str, branch: str) -> None:
        """Never by force. An empty `commit` deletes the branch."""
        self._run(f"push {branch}", "push", "--quiet", "--", self.url, f"{commit}:refs/heads/{branch}")

    def _run(self, purpose: str, *args: str) -> str:
        try:
            return self.git.run(*args).decode(errors="replace").strip()
        except GitFailedError as failure:
            said = _LOGIN.sub("", failure.message)
            advice = " Set user.name and user.email." if "user.email" in said else ""
            rejection = re.search(r"^ ! \[.*", said, re.MULTILINE)
            message = f"Git cannot {purpose} ({gist(rejection[0].strip(' !') if rejection else said)}).{advice}"
            raise SourceError(message, subject=_LOGIN.sub("", self.url)) from None


@contextmanager
def remote_branches(clone: Path, url: str) -> Iterator[RemoteBranches]:
    listed = os.fsdecode(Git(clone, _TIMEOUT, ambient=True).run("config", "--list", "--null")).split("\0")[:-1]
    settings = [(name, value if mark else "true") for name, mark, value in (entry.partition("\n") for entry in listed)]
    signs = dict(settings).get("commit.gpgsign", "").lower() in ("true", "yes", "on", "1")
    settings = [(name, value) for name, value in settings if _SETTINGS.fullmatch(name)]
    # Not as arguments, which other users can see: one may hold a token.
    variables = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": str(len(settings))}
    for number, (name, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    folder = Path(tempfile.mkdtemp(prefix="reconciler-branch-")).resolve()
    try:
        git = Git(folder, _TIMEOUT, ambient=True, variables=variables)
        git.run("init", "--quiet", "--bare", "--template=", "git")
        yield RemoteBranches(replace(git, directory=folder / "git"), url, folder, signs)
    finally:
        folders.remove(folder)
