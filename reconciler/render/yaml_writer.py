"""YAML that kubectl, kustomize and our own reader all read back to the same values."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from reconciler.render.yaml_scalars import resolve

# Text to kubectl, but a date, a base-60 number or a special key to other YAML readers.
_AMBIGUOUS = re.compile(r"<<|=|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ].*)?|[-+]?[0-9][0-9_]*(:[0-9_.]+)+")
# libyaml takes these for line breaks, and would not write them back as they are.
_ODD_BREAK = re.compile("[\r\x85\u2028\u2029]")


def dump(values: Iterable[Any]) -> str:
    """One document for each value, with keys in their given order."""
    return "---\n".join(map(_document, values))


def _document(value: Any) -> str:
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    events = [*start, *_events(value), yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    text: str = yaml.emit(events, Dumper=yaml.CSafeDumper, allow_unicode=True, width=-1)
    return text[:-4] if text.endswith("\n...\n") else text


def _events(value: Any) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=False)
        for key, child in value.items():
            yield _scalar(key)
            yield from _events(child)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list | tuple):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False)
        for child in value:
            yield from _events(child)
        yield yaml.SequenceEndEvent()
    else:
        yield _scalar(value)


def _scalar(value: Any) -> yaml.ScalarEvent:
    if isinstance(value, str):
        return yaml.ScalarEvent(None, None, (True, True), str(value), style=_style(value))
    return yaml.ScalarEvent(None, None, (True, True), "null" if value is None else repr(value).lower())


def _style(text: str) -> str | None:
    if _ODD_BREAK.search(text):
        return '"'
    if "\n" in text:
        # Go's parser cannot tell the indentation of a block that starts with a tab.
        return '"' if text.lstrip("\n").startswith("\t") else "|"
    return None if isinstance(resolve(text), str) and not _AMBIGUOUS.fullmatch(text) else '"'
