"""The files that decide whether a run is due."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from reconciler.api.objects import digest
from reconciler.engine.files import Checkout
from reconciler.errors import InvalidInputError
from reconciler.render import limits
from reconciler.render.confine import existing
from reconciler.runners.bundle import LEFT_OUT

_LOCAL_MODULE = re.compile(rb'source"?\s*[=:]\s*"(\.\.?/[^"\n]*)"')


def digest_of(checkout: Checkout, path: str, *, with_modules: bool) -> str:
    """Of the files under `path`, and with `with_modules` of those of the local modules that they call."""
    pending, seen, hashes = [existing(checkout, Path(path))], set[Path](), {}
    while pending:
        if (start := pending.pop()) in seen or not start.is_relative_to(checkout.root.resolve()):
            continue
        seen.add(start)
        checkout.reached.add(str(start))
        for file in _files_under(start):
            name = os.fsencode(os.path.relpath(file, checkout.base.resolve())).decode(errors="replace")
            if file.is_symlink():
                hashes[name] = os.fsencode(file.readlink()).hex()
                pending.append(Path(os.path.realpath(file)))
                continue
            with file.open("rb") as stream:
                hashes[name] = hashlib.file_digest(stream, "sha256").hexdigest() + "x" * os.access(file, os.X_OK)
            if with_modules and file.name.endswith((".tf", ".tofu", ".tf.json")):
                called = _LOCAL_MODULE.findall(file.read_bytes())
                pending += [
                    Path(os.path.realpath(file.parent / os.fsdecode(one))) for one in called if b"\0" not in one
                ]
    return digest(hashes)


def contents(checkout: Checkout, path: str) -> dict[str, bytes]:
    """One file by its name, or a folder's files by their paths in it."""
    start, found = existing(checkout, Path(path)), dict[str, bytes]()
    for file in _files_under(start):
        real = existing(checkout, file)
        if real.is_file():
            if sum(map(len, found.values())) + real.stat().st_size > limits.FILE_BYTES:
                raise InvalidInputError(limits.FILE_TOO_LARGE, place=path)
            found[str(file.relative_to(start)) if start.is_dir() else Path(path).name] = real.read_bytes()
    return found


def _files_under(start: Path) -> Iterator[Path]:
    if os.path.isfile(start):  # noqa: PTH113
        yield start
    for folder, folders, names in os.walk(start):
        folders[:] = set(folders) - LEFT_OUT
        paths = (Path(folder, name) for name in (*folders, *names) if name not in LEFT_OUT)
        yield from (path for path in paths if path.is_symlink() or path.is_file())
