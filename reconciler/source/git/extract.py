"""Writes a commit's files straight from its blobs.

`git checkout` and `git archive` obey the repository's attributes, which can drop files or change their bytes.
"""

import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from reconciler.errors import InvalidInputError, SourceError
from reconciler.source import limits
from reconciler.source.git.command import Git, GitFailedError

_EXECUTABLE, _SYMLINK, _SUBMODULE = "100755", "120000", "160000"
_CHUNK = 1 << 20
_LONGEST_LINK = 4096
_DEEPEST = 200
_PATH_ERRORS = (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)


class _TreeEntry(NamedTuple):
    mode: str
    sha: str
    path: str


def extract(git: Git, sha: str, root: Path) -> None:
    """Fill the new or empty folder `root`, read-only. Submodules are not fetched.

    Raises GitFailedError when the repository lacks an object or holds a damaged one.
    """
    entries = _list(git, sha)
    blobs = [entry for entry in entries if entry.mode != _SUBMODULE]
    try:
        # Folders come before any symlink exists, and files are only ever created, so no write follows a link.
        for folder in {root, *((root / entry.path).parent for entry in blobs)}:
            folder.mkdir(parents=True, exist_ok=True)
        for submodule in (root / entry.path for entry in entries if entry.mode == _SUBMODULE):
            submodule.mkdir(parents=True, exist_ok=True)
            (submodule / ".git").touch(0o444)  # No commit can hold this name, so it tells a render what the folder is.
        _write_blobs(git, blobs, root)
        for parent, _, _ in os.walk(root):
            Path(parent).chmod(0o555)
    except OSError as error:
        if error.errno in _PATH_ERRORS:
            raise _unwritable(sha, str(error.filename2 or error.filename).removeprefix(f"{root}/")) from None
        raise SourceError(f"Commit {sha[:12]} cannot be written to {root}: {error.strerror}. Check the disk.") from None


def _list(git: Git, sha: str) -> list[_TreeEntry]:
    """Counted as it arrives: a few small trees that each hold the next many times can list billions of files."""
    entries: list[_TreeEntry] = []
    total = 0
    with git.stream("ls-tree", "-r", "-z", "--long", "--full-tree", sha) as listing:
        for line in _lines(listing):
            details, _, path = os.fsdecode(line).partition("\t")
            if {"", ".", "..", ".git"} & set(path.lower().split("/")) or path.count("/") > _DEEPEST:
                raise _unwritable(sha, path)
            mode, _, blob, size = details.split()
            entries.append(_TreeEntry(mode, blob, path))
            total += len(line) + (int(size) if size.isdecimal() else 0)
            if len(entries) > limits.CHECKOUT_FILES or total > limits.CHECKOUT_BYTES:
                raise InvalidInputError(
                    f"Commit {sha[:12]} passes the limit of {limits.CHECKOUT_FILES:,} files or "
                    f"{limits.CHECKOUT_BYTES / limits.GIB:g} GiB. Keep the manifests in a smaller repository."
                )
    return entries


def _lines(listing: IO[bytes]) -> Iterator[bytes]:
    unfinished = b""
    while chunk := listing.read(_CHUNK):
        *lines, unfinished = (unfinished + chunk).split(b"\0")
        yield from lines


def _write_blobs(git: Git, entries: list[_TreeEntry], root: Path) -> None:
    with tempfile.TemporaryFile(dir=root.parent) as wanted:
        wanted.writelines(f"{entry.sha}\n".encode() for entry in entries)
        wanted.seek(0)
        with git.stream("cat-file", "--batch", "--buffer", stdin=wanted.fileno()) as blobs:
            whole = all(_write_blob(blobs, entry, root / entry.path) for entry in entries)
            while blobs.read(_CHUNK):
                pass
    if not whole:
        raise GitFailedError("a file's content is missing or damaged")


def _write_blob(blobs: IO[bytes], entry: _TreeEntry, path: Path) -> bool:
    header = blobs.readline().split()
    if len(header) != 3 or header[:2] != [entry.sha.encode(), b"blob"]:
        return False
    size = int(header[2])
    if entry.mode == _SYMLINK:
        target = blobs.read(min(size, _LONGEST_LINK))
        if len(target) < min(size, _LONGEST_LINK):
            return False
        if not target or b"\0" in target:
            raise OSError(errno.EILSEQ, "not a link's target", str(path))
        path.symlink_to(os.fsdecode(target))
    else:
        with path.open("xb") as file:
            while size and (chunk := blobs.read(min(size, _CHUNK))):
                size -= file.write(chunk)
            os.fchmod(file.fileno(), 0o555 if entry.mode == _EXECUTABLE else 0o444)
    return blobs.read(1) == b"\n"


def _unwritable(sha: str, path: str) -> InvalidInputError:
    return InvalidInputError(f"Commit {sha[:12]} holds a path that cannot be checked out: {path[:200]!r}. Remove it.")
