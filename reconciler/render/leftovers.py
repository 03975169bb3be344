"""What Git leaves in a file in place of its content: an LFS pointer, or both sides of a merge."""

import re

from reconciler.errors import InvalidInputError

CONFLICT = "a merge conflict marker stands here. Resolve the conflict."

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_MARKERS = [re.compile(line, re.MULTILINE) for line in (rb"^<{7}( |\r?$)", rb"^={7}\r?$", rb"^>{7}( |\r?$)")]


def refuse_lfs_pointer(data: bytes, file: str) -> None:
    if data.startswith(_LFS_POINTER):
        message = "this is a Git LFS pointer, not the file itself. Keep what gets deployed out of LFS."
        raise InvalidInputError(message, place=f"{file}:1")


def refuse_leftovers(data: bytes, file: str) -> None:
    """For a file of any type. One marker alone may be its text, as Markdown's underline is."""
    refuse_lfs_pointer(data, file)
    opening, middle, closing = _MARKERS
    start = opening.search(data) if b"<<<<<<<" in data else None
    if start and (divide := middle.search(data, start.end())) and closing.search(data, divide.end()):
        line = data.count(b"\n", 0, start.start()) + 1
        raise InvalidInputError(CONFLICT, place=f"{file}:{line}")
