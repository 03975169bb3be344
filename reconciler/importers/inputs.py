"""The documents of a file, a folder or standard input."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from reconciler.errors import InvalidInputError, raise_any
from reconciler.importers.fields import DocumentUsage, InputField
from reconciler.importers.notes import ImportNote
from reconciler.render import limits
from reconciler.render.listing import EXTENSIONS
from reconciler.render.yaml_reader import read_documents, read_file

STANDARD_INPUT = Path("-")
_NOT_SEARCHED = {".git", ".terraform", "node_modules"}


def documents_at(path: Path, ours: re.Pattern[str]) -> tuple[list[InputField], list[ImportNote]]:
    """In a folder, a damaged file is an error only if its name or its text matches `ours`."""
    if path == STANDARD_INPUT:
        return documents_in(sys.stdin.buffer.read(limits.FILE_BYTES + 1), Path("stdin")), []
    if not path.is_dir():
        return documents_in(read_file(path), path), []
    documents, notes, errors = [], [], []
    for file in _files(path):
        data = read_file(file)
        try:
            documents += documents_in(data, file)
        except InvalidInputError as error:
            if not ours.search(f"{file.name}\n{data.decode(errors='ignore')}".replace("\0", "")):
                documents.append(InputField("", DocumentUsage(file), 1))
            elif any((folder / "Chart.yaml").is_file() for folder in file.parents):
                notes.append(
                    ImportNote(str(file), 0, "a chart's template. Use: helm template CHART | reconciler import -")
                )
            else:
                errors.append(error)
    raise_any(errors)
    return documents, notes


def documents_in(data: bytes, file: Path) -> list[InputField]:
    """A List, as `kubectl get -o yaml` prints it, gives its items."""
    documents = read_documents(data, str(file))
    nodes = {}
    with suppress(yaml.YAMLError):  # Some JSON is no YAML. Its notes then name the document's first line.
        for node in yaml.compose_all(documents[0].source, yaml.CSafeLoader) if documents else ():
            nodes[node.start_mark.line + 1] = node
    roots = [
        InputField(document.value, DocumentUsage(file), document.line, nodes.get(document.line))
        for document in documents
    ]
    return [document for root in roots for document in _flattened(root)]


def _flattened(root: InputField) -> list[InputField]:
    if not (isinstance(root.value, dict) and str(root.value.get("kind")).endswith("List") and "items" in root.value):
        return [root]
    return [
        InputField(item.value, DocumentUsage(root.reading.file), item.line, item.node) for item in root["items"].items()
    ]


def _files(folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InvalidInputError(str(error.strerror), place=str(folder)) from None
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink() and entry.name not in _NOT_SEARCHED:
            yield from _files(entry)
        elif entry.is_file() and entry.suffix.lower() in EXTENSIONS:
            yield entry
