"""Which commit last changed the files that a render read. In a monorepo that is seldom the one at the head."""

import os
import posixpath
from collections.abc import Collection
from typing import NamedTuple

from reconciler.source.command import Git, GitFailedError

# They go on a command line.
_MOST_PATHS = 500


class LastChange(NamedTuple):
    time: int
    sha: str
    subject: str


def last_change(git: Git, head: str, since: str | None, read: Collection[str]) -> LastChange | None:
    """None if they are as they were at `since`. `read` has files and folders, from the repository's root."""
    changed = _changed_files(git, head, since)
    # A folder in which no file is named was read whole. In any other, only a file that has gone can have mattered.
    whole = set(read) - {folder for path in read for folder in _folders_of(path)}
    paths = [
        path
        for path, is_gone in changed.items()
        if path in read or any(folder in (read if is_gone else whole) for folder in _folders_of(path))
    ]
    if not paths:
        return None
    if len(paths) > _MOST_PATHS:
        paths = sorted({folder for path in paths for folder in _folders_of(path)[:1]})[:_MOST_PATHS]
    listing = git.ask("--literal-pathspecs", "rev-list", "--max-count=1", "--format=%ct %s", head, "--", *paths)
    header, _, rest = listing.decode(errors="replace").rstrip("\n").partition("\n")
    time, _, subject = rest.partition(" ")
    return LastChange(int(time), header.removeprefix("commit "), subject) if header else None


def _changed_files(git: Git, head: str, since: str | None) -> dict[str, bool]:
    """Whether each has gone. Against a commit that the repository lacks, all count as changed."""
    try:
        if since:
            words = git.ask("diff-tree", "-r", "-z", "--name-status", "--no-renames", "--end-of-options", since, head)
            fields = os.fsdecode(words).split("\0")[:-1]
            return {path: status == "D" for status, path in zip(fields[::2], fields[1::2], strict=True)}
    except GitFailedError:
        pass
    listing = git.ask("ls-tree", "-r", "-z", "--name-only", "--full-tree", head)
    return dict.fromkeys(os.fsdecode(listing).split("\0")[:-1], False)


def _folders_of(path: str) -> list[str]:
    """The innermost first."""
    folders = []
    while path not in (".", "/"):
        folders.append(path := posixpath.dirname(path) or ".")
    return folders
