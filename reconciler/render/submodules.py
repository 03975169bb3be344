"""A submodule that was not fetched is an empty folder, which would read as "delete all that it held"."""

import os
import re
from contextlib import suppress
from pathlib import Path

UNFETCHED = "a Git submodule, which is not fetched. Give a component that repository as its source"


def is_unfetched(root: Path, folder: Path) -> bool:
    """Our own checkouts leave only `.git` in it. In a user's clone it is empty, and `.gitmodules` names it."""
    with suppress(OSError, ValueError):
        with os.scandir(folder) as entries:
            if any(entry.name != ".git" for entry in entries):
                return False
        if (folder / ".git").is_file():
            return True
        # The CLI's root is the file system's, so the clone's top may be any folder on the way there.
        return any(_lists(top, folder) for top in folder.parents if top.is_relative_to(root.resolve()))
    return False


def _lists(top: Path, folder: Path) -> bool:
    listed = top / ".gitmodules"
    if listed.is_symlink() or not listed.is_file():
        return False
    name = re.escape(folder.relative_to(top).as_posix())
    return bool(re.search(rf'^\s*path\s*=\s*"?{name}"?\s*$', listed.read_text("utf-8", "replace"), re.MULTILINE))
