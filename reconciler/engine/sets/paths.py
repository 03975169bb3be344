"""The generators that read Git: one item for each folder, or for each file, that matches."""

import os
import posixpath
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from reconciler.api.environment_set import PathsInGit
from reconciler.engine.files import Committed
from reconciler.engine.sets.items import Inputs, Item, Listing, refuse_too_many
from reconciler.errors import InvalidInputError, SourceError
from reconciler.render.yaml_reader import read_documents, read_file


def folders(inputs: Inputs, spec: PathsInGit) -> Listing:
    return _listing(inputs, spec, "folder", Path.is_dir, _folder)


def files(inputs: Inputs, spec: PathsInGit) -> Listing:
    return _listing(inputs, spec, "file", Path.is_file, _file)


def _listing(
    inputs: Inputs, spec: PathsInGit, kind: str, fits: Callable[[Path], bool], read: Callable[[Path, str], Any]
) -> Listing:
    found = inputs.context.find_files(spec.source)
    artifact, last = found.artifact if isinstance(found, Committed) else None, inputs.memo.get(kind)
    if artifact and last and last[0] == artifact:
        return last[1]

    def item(root: Path, path: str) -> Item:
        try:
            if not _is_inside(root / path, root):
                raise InvalidInputError("it is a link that leads nowhere, or out of the repository")
            return Item(f"{kind} {path}", {kind: read(root / path, path)})
        except InvalidInputError as error:
            return Item(f"{kind} {path}", error=error)

    with ExitStack() as held:
        checkout = found.open(held)
        root = checkout.base.resolve()
        try:
            matches = _matching(root, spec.match) - _matching(root, spec.exclude)
            paths = sorted(path for path in matches if not _is_inside(root / path, root) or fits(root / path))
            refuse_too_many(len(paths))
            items = tuple(item(root, path) for path in paths)
        except OSError as error:
            raise SourceError(f"its {kind}s cannot be listed: {error.strerror}") from None
        checkout.confirm(whole=True)  # What has gone from the cache would read like an item that has left Git.
    listing = Listing(items, revision=found.revision, subject=found.subject)
    inputs.memo[kind] = artifact, listing
    return listing


def _folder(_: Path, path: str) -> dict[str, Any]:
    return {"name": posixpath.basename(path), "path": path, "segments": path.split("/")}


def _file(file: Path, path: str) -> dict[str, Any]:
    data = read_file(file)
    documents = read_documents(data, path)
    if len(documents) != 1 or not isinstance(values := documents[0].value, dict):
        raise InvalidInputError("it should hold one map of values")
    with suppress(yaml.YAMLError):
        values = _as_written(values, next(filter(None, yaml.load_all(data, yaml.CBaseLoader)), None))
    folder, name = posixpath.split(path)
    place = {"folder": folder or ".", "folderName": posixpath.basename(folder), "segments": path.split("/")[:-1]}
    return place | {"path": path, "name": posixpath.splitext(name)[0], "values": values}


def _as_written(value: Any, written: Any) -> Any:
    """YAML reads `1.10` as 1.1 and `no` as false. `written` is the same document with every scalar as text."""
    if isinstance(value, dict) and isinstance(written, dict):
        return {key: _as_written(inner, written.get(key)) for key, inner in value.items()}
    if isinstance(value, list) and isinstance(written, list):
        return list(map(_as_written, value, written))
    return written if isinstance(value, int | float) and isinstance(written, str) else value


def _matching(root: Path, patterns: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        paths = {""}
        for step in (step for step in pattern.split("/") if step not in ("", ".")):
            if step == "**":
                paths = _with_all_below(root, paths)
            else:
                paths = {posixpath.join(path, name) for path in paths for name in _names_in(root, path, step)}
        found |= paths
    return found - {""}


def _with_all_below(root: Path, paths: set[str]) -> set[str]:
    """It follows no link, which may lead in a circle."""
    found, left = set(paths), list(paths)
    while left:
        path = left.pop()
        new = {posixpath.join(path, name) for name in _names_in(root, path, "*")} - found
        found |= new
        left += [inner for inner in new if not (root / inner).is_symlink()]
    return found


def _names_in(root: Path, path: str, pattern: str) -> list[str]:
    """As in a shell, only a dot matches the dot that starts a name."""
    if not (_is_inside(root / path, root) and (root / path).is_dir()):
        return []
    names = (entry.name for entry in (root / path).iterdir() if fnmatchcase(entry.name, pattern))
    # A name that is no UTF-8 could not be stored. In this form it names no file, so its item fails alone.
    return [os.fsencode(name).decode(errors="replace") for name in names if pattern[0] == "." or name[0] != "."]


def _is_inside(path: Path, root: Path) -> bool:
    return path.exists() and path.resolve().is_relative_to(root)
