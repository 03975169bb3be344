"""One document of a YAML or JSON file, and where its parts stand."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from reconciler.errors import InvalidInputError

_LONE_RETURN = re.compile(r"\r(?!\n)")
_VERSION_DIRECTIVE = re.compile(r"^%YAML 1\.\d", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Document:
    value: Any
    line: int
    source: str = field(default="", repr=False, compare=False)
    """The text of the whole file."""
    item_lines: tuple[int, ...] = field(default=(), repr=False, compare=False)
    """Where each map under a top-level `items` starts, if known."""
    alias_memory: int = field(default=0, repr=False, compare=False)
    """What the file's aliases take, up to this document's end."""

    def line_of(self, *path: str | int) -> int:
        """The line of a key or list item, or of its nearest parent. This parses again, so it is for errors only."""
        line, node = self.line, self._root()
        for step in path:
            if isinstance(node, yaml.MappingNode):
                found = [pair for pair in node.value if pair[0].value == step]
            elif isinstance(node, yaml.SequenceNode):
                found = [(item, item) for index, item in enumerate(node.value) if index == step]
            else:
                found = []
            if not found:
                break
            start, node = found[-1]
            line = start.start_mark.line + 1
        return line

    def _root(self) -> yaml.Node | None:
        try:
            roots = yaml.compose_all(self.source, yaml.CSafeLoader)
            return next((root for root in roots if root.start_mark.line + 1 == self.line), None)
        except yaml.YAMLError:
            return None


class MalformedError(Exception):
    """A parser's complaint. `lines` are the suspects, the likeliest first. The message quotes no content."""

    def __init__(self, message: str, *lines: int) -> None:
        super().__init__(message)
        self.lines = lines


def decode(data: bytes, file: str) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InvalidInputError("the text is not valid UTF-8. Save it as UTF-8.", place=f"{file}:{line}") from None
    if "\r" in text:
        text = _LONE_RETURN.sub("\n", text)
    # Files that were joined with `cat` keep their byte order marks.
    return text.replace("\n\ufeff", "\n")


def for_tools(data: bytes, file: str) -> bytes:
    """helm and kustomize cut a file into documents by its bytes, and silently drop what follows a missed cut."""
    text = decode(data, file)
    return (_VERSION_DIRECTIVE.sub("", text) if "%YAML" in text else text).encode()
