"""Repository content is data: no path or symlink in it may lead outside the checkout."""

import os
from difflib import get_close_matches
from pathlib import Path

from reconciler.errors import InvalidInputError
from reconciler.render import limits, submodules
from reconciler.render.request import Request


def inside(request: Request, path: Path) -> Path:
    """The real location of `path`, which need not exist. A relative path starts at `request.base`."""
    if "\0" in str(path):
        raise InvalidInputError("a path holds a NUL character")
    real = os.path.realpath(request.base / path)
    if not _is_under(real, os.path.realpath(request.root)):
        raise InvalidInputError("this path leads outside the repository", place=shown(request, path))
    return Path(real)


def shown(request: Request, path: Path) -> str:
    """The name for messages. It does not depend on where the checkout lies."""
    path = request.base / path
    # A resolved path is named from the resolved base, since the base itself may lie behind a symlink.
    start = request.base if _is_under(str(path), str(request.base)) else os.path.realpath(request.base)
    return os.fsencode(os.path.relpath(path, start)).decode(errors="replace")


def existing(request: Request, path: Path) -> Path:
    """Like `inside`, for a path that must exist."""
    real = inside(request, path)
    if os.path.exists(real):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        refuse_submodule(request, real)
        return real
    if os.path.islink(request.base / path):  # noqa: PTH114
        raise InvalidInputError("this symlink leads nowhere", place=shown(request, path))
    parent = next(parent for parent in real.parents if os.path.exists(parent))  # noqa: PTH110
    if submodules.is_unfetched(request.root, parent):
        raise InvalidInputError(
            f"lies in {shown(request, parent)}, {submodules.UNFETCHED}.", place=shown(request, path)
        )
    raise InvalidInputError(f"no such file or folder.{_suggestion(request, real, parent)}", place=shown(request, path))


def refuse_submodule(request: Request, real: Path, ignore_file: str = "") -> None:
    if submodules.is_unfetched(request.root, real):
        otherwise = f", and list this folder in {ignore_file}" if ignore_file else ""
        raise InvalidInputError(f"this is {submodules.UNFETCHED}{otherwise}.", place=shown(request, real))


def read_file(request: Request, path: Path) -> bytes:
    real = existing(request, path)
    try:
        if not real.is_file():
            raise InvalidInputError("this is not a regular file", place=shown(request, path))
        if real.stat().st_size > limits.FILE_BYTES:
            raise InvalidInputError(limits.FILE_TOO_LARGE, place=shown(request, path))
        return real.read_bytes()
    except OSError as error:
        raise unreadable(request, path, error) from None


def unreadable(request: Request, path: Path, error: OSError) -> InvalidInputError:
    return InvalidInputError(f"cannot be read: {error.strerror}", place=shown(request, path))


def _is_under(path: str, folder: str) -> bool:
    """`Path.is_relative_to`, which is too slow to call for each of thousands of files."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _suggestion(request: Request, missing: Path, parent: Path) -> str:
    wrong, *rest = missing.relative_to(parent).parts
    try:
        names = [entry.name for entry in inside(request, parent).iterdir()]
    except (OSError, InvalidInputError):
        return ""
    nearest = get_close_matches(wrong, names, n=1)
    return f" Did you mean {shown(request, parent.joinpath(*nearest, *rest))}?" if nearest else ""
