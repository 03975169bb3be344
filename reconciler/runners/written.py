"""The files that a run's steps wrote in their copy of the repository."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from reconciler.runners.model import Written

# They go into a Job's result, and from there on record.
_ROOM = 2 << 20
_OF_THE_TOOLS = (
    "/.git",
    "/.reconciler",
    "/.terraform.lock.hcl",
    "/.terraform/providers",
    "/.terraform/terraform.tfstate",
    "/.terraform/modules/modules.json",
)


def written_since(mark: Path, root: Path) -> dict[str, Written]:
    """By their paths from `root`. The time is the inode's, which a program cannot set back."""
    since, room, found = mark.lstat().st_ctime_ns if os.path.lexists(mark) else 0, _ROOM, {}
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not f"{folder}/{name}".endswith(_OF_THE_TOOLS))
        for path in (Path(folder, name) for name in sorted(names) if not f"{folder}/{name}".endswith(_OF_THE_TOOLS)):
            with suppress(FileNotFoundError):
                status = path.lstat()
                if status.st_ctime_ns >= since and stat.S_ISREG(status.st_mode):
                    file = _read(path, bool(status.st_mode & stat.S_IXUSR), fits=status.st_size <= room)
                    found[os.fsencode(path.relative_to(root)).decode(errors="replace")] = file
                    room -= len(file.content or b"")
    return found


def _read(path: Path, is_program: bool, *, fits: bool) -> Written:
    try:
        with path.open("rb") as file:
            return Written(
                hashlib.file_digest(file, "sha256").hexdigest(), is_program, path.read_bytes() if fits else None
            )
    except PermissionError:
        return Written("", is_program, None)
