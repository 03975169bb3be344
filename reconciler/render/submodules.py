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
        name = re.escape(folder.relative_to(root.resolve()).as_posix())
        listed = root / ".gitmodules"
        text = "" if listed.is_symlink() else listed.read_text(errors="replace")
        return bool(re.search(rf'^\s*path\s*=\s*"?{name}"?\s*$', text, re.MULTILINE))
    return False
