"""Where each value stands in the text of a YAML or JSON file."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from reconciler.render.yaml_scalars import as_key, resolve

_NOT_BLANK = re.compile(r"[^ \t\r\n]")
# Surrogates and odd characters, which YAML refuses. An escaped backslash is matched only to be passed over.
_ONLY_JSON = re.compile(r"(\\\\)|\\u[dD][89a-fA-F]..|[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass(frozen=True)
class YamlNode:
    start: int
    """Before its anchor and its tag."""
    end: int
    """After its last character, so before any comment or blank line."""
    event: Any
    children: tuple["YamlNode", ...] = ()
    """In a map, keys and values in turn."""

    @property
    def is_map(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.event, yaml.ScalarEvent)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def style(self) -> str:
        """A scalar's quote or block indicator."""
        return getattr(self.event, "style", None) or ""

    @property
    def anchor(self) -> str | None:
        return None if isinstance(self.event, yaml.AliasEvent) else self.event.anchor

    @property
    def name(self) -> str | None:
        """What it is called as a key."""
        if not self.is_scalar:
            return None
        return str(self.event.value) if self.style else as_key(resolve(self.event.value))

    @property
    def pairs(self) -> list[tuple["YamlNode", "YamlNode"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True)) if self.is_map else []


def roots_of(text: str) -> list[YamlNode]:
    """One for each document that `read_documents` gives."""
    streams = _json_values(text) or [(0, text)]
    return [root for offset, part in streams for root in _roots(part, offset) if not _is_null(root)]


def line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def line_end(text: str, position: int) -> int:
    """After the line break."""
    return text.find("\n", position) + 1 or len(text)


def _json_values(text: str) -> list[tuple[int, str]]:
    """Each with its offset, since YAML allows no two in a row. Empty if the text is not JSON."""
    values, end = [], 0
    with suppress(ValueError):
        while start := _NOT_BLANK.search(text, end):
            _, end = json.JSONDecoder().raw_decode(text, start.start())
            part = _ONLY_JSON.sub(lambda found: found[1] or "_" * len(found[0]), text[start.start() : end])
            values.append((start.start(), part))
        return values
    return []


def _roots(text: str, offset: int) -> Iterator[YamlNode]:
    next_event = yaml.CBaseLoader(text).get_event
    while not isinstance(event := next_event(), yaml.StreamEndEvent):
        if isinstance(event, yaml.NodeEvent):
            yield _node(event, next_event, text, offset)


def _is_null(node: YamlNode) -> bool:
    return node.is_scalar and not node.style and resolve(node.event.value) is None


def _node(event: Any, next_event: Callable[[], Any], text: str, offset: int) -> YamlNode:
    start, end = event.start_mark.index, event.end_mark.index
    if not isinstance(event, yaml.CollectionStartEvent):
        if getattr(event, "style", None) in ("|", ">"):
            # The parser counts the blank lines after a block as part of it, which only `|+` keeps.
            written = text[start:end]
            keeps = event.value.endswith("\n\n")
            end = start + (written.rfind("\n") if keeps else len(written.rstrip(" \r\n")))
        return YamlNode(offset + start, offset + end, event)
    children = []
    while not isinstance(inner := next_event(), yaml.CollectionEndEvent):
        children.append(_node(inner, next_event, text, offset))
    closing: Any = inner
    end = offset + closing.end_mark.index if event.flow_style else children[-1].end
    return YamlNode(offset + start, end, event, tuple(children))
