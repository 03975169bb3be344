"""The folders and files that an ApplicationSet's Git generator finds, and whether a set would find the same."""

import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from reconciler.importers.fields import InputField


@dataclass(frozen=True)
class GitPatterns:
    is_folders: bool
    match: list[str]
    exclude: list[str]

    @classmethod
    def of(cls, settings: InputField) -> Self:
        is_folders = bool(settings["directories"].value)
        if not (entries := settings["directories" if is_folders else "files"].items()):
            raise settings.error("names no directories or files")
        patterns = cls(is_folders, [], [])
        for entry in entries:
            pattern = entry["path"].required().replace("[^", "[!")
            into = patterns.exclude if entry["exclude"].flag() else patterns.match
            if not is_folders:
                into.append(posixpath.normpath(pattern))
            elif re.search(r"(^|/)([./]|$)", pattern):  # Argo CD compares it with bare paths, and skips hidden ones.
                entry["path"].note("left out: {} matches no folder in Argo CD.", pattern)
            else:
                into.append(re.sub(r"\*+", "*", pattern))  # To Go's path.Match, two stars are one.
        return patterns

    @property
    def starts(self) -> list[str]:
        return [posixpath.dirname(re.split(r"[*?\[]", pattern)[0]) or "." for pattern in self.match]

    @property
    def may_find_more(self) -> bool:
        """Our `a/**/b` also matches `a/b`, and our `*` excludes less."""
        return not self.is_folders and ("**/" in "".join(self.match) or "*" in "".join(self.exclude))

    def found(self, root: Path) -> tuple[list[str], list[str]]:
        """By Argo CD, and by a set. By default, Argo CD gives a pattern for files to `git ls-files`."""
        entries = {path for start in self.starts for path in (root / start).rglob("*")}
        paths = sorted(path.relative_to(root).as_posix() for path in entries if path.is_dir() == self.is_folders)
        paths = [path for path in paths if not path.startswith(".git/")]
        theirs, ours = (
            [
                path
                for path in paths
                if any(fits(path, pattern) for pattern in self.match)
                and not any(fits(path, pattern) for pattern in self.exclude)
            ]
            for fits in (_fits_here if self.is_folders else _fits_in_git, _fits_here)
        )
        return [path for path in theirs if not (root / path).is_symlink()], ours


def _fits_in_git(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern) or path.startswith(f"{pattern}/")


def _fits_here(path: str, pattern: str) -> bool:
    if not pattern:
        return not path
    (name, _, below), (step, _, rest) = path.partition("/"), pattern.partition("/")
    is_seen = bool(name) and (step.startswith(".") or not name.startswith("."))
    if step == "**":
        return _fits_here(path, rest) or (is_seen and _fits_here(below, pattern))
    return is_seen and fnmatchcase(name, step) and _fits_here(below, rest)
