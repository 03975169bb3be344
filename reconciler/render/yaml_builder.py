"""JSON values straight from libyaml's events. No stock loader reads as kubectl does, and each is slower."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import orjson
import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, StreamEndEvent

from reconciler.render import limits
from reconciler.render.document import Document, MalformedError
from reconciler.render.yaml_scalars import ScalarError, as_json, as_key, resolve, resolve_tagged

_UNSEEN = object()


def yaml_documents(text: str) -> list[Document]:
    parser = yaml.CBaseLoader(text)
    try:
        documents = list(_Builder(parser.get_event).documents(text))
    except yaml.MarkedYAMLError as error:
        raise _reworded(error) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise MalformedError("a control character is not allowed in YAML. Remove or escape it.", line) from None
    # Aliases are copied only now, so a bomb is refused before it has taken any memory.
    return [
        replace(document, value=_copied(document.value)) if document.alias_memory else document
        for document in documents
    ]


def _copied(value: Any) -> Any:
    """So that a later edit of one place leaves the others alone."""
    if type(value) is dict:
        return {key: _copied(inner) for key, inner in value.items()}
    return [_copied(inner) for inner in value] if type(value) is list else value


def _reworded(error: yaml.MarkedYAMLError) -> MalformedError:
    # libyaml's problem and context are fixed phrases, unlike str(error), which may show the line.
    lines = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
    if "nesting depth" in str(error.problem):
        return MalformedError(limits.NESTED_TOO_DEEPLY, *lines)
    if error.context in ("while scanning a simple key", "while scanning a quoted scalar"):
        lines.reverse()
    start = f"from line {lines[-1]}" if lines[0] > lines[-1] else None
    return MalformedError(" ".join(filter(None, ("invalid YAML:", error.problem, error.context, start))), *lines)


class _Builder:
    def __init__(self, next_event: Callable[[], Any]) -> None:
        self._next = next_event
        # Most scalars repeat, so each spelling is resolved once and its value shared.
        self._plain_values: dict[str, Any] = {}
        self._plain_keys: dict[str, str] = {}
        self._anchors: dict[str, Any] = {}
        self._alias_bytes = self._alias_memory = 0
        self._item_lines: list[int] = []

    def documents(self, text: str) -> Iterator[Document]:
        self._next()
        while type(self._next()) is not StreamEndEvent:
            self._anchors, self._item_lines = {}, []
            start = self._next()
            value = self._root() if type(start) is MappingStartEvent else self._value(start, 0)
            self._next()
            if value is not None:
                yield Document(value, _line(start), text, tuple(self._item_lines), self._alias_memory)

    def _root(self) -> dict[str, Any]:
        result: dict[str, Any] = {}
        repeated: dict[str, int] = {}
        while type(event := self._next()) is not MappingEndEvent:
            if (key := self._key(event)) is None:
                self._merge(result, self._next(), 1)
                continue
            if key in result:
                repeated.setdefault(key, _line(event))
            lines = self._item_lines if key == "items" else None
            result[key] = self._value(self._next(), 1, lines)
        # kubectl lets the last of a repeated key win, which here would drop a whole object and get it pruned.
        if "kind" in repeated and "metadata" in repeated:
            message = "a second object starts here. Put a line of --- before it."
            raise MalformedError(message, min(repeated.values()))
        return result

    def _value(self, event: Any, depth: int, item_lines: list[int] | None = None) -> Any:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event, depth)
        if kind is ScalarEvent:
            value = self._scalar(event, as_json)
        elif depth >= limits.NESTING:
            raise MalformedError(limits.NESTED_TOO_DEEPLY, _line(event))
        elif kind is MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = self._sequence(depth + 1, item_lines)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        """The hot loop: a known plain key with a known plain value makes no further call."""
        result: dict[str, Any] = {}
        next_event, keys, values = self._next, self._plain_keys, self._plain_values
        while (kind := type(event := next_event())) is not MappingEndEvent:
            plain = kind is ScalarEvent and event.implicit[0] and not event.anchor and not event.tag
            key = keys.get(event.value) if plain else None
            if key is None and (key := self._key(event)) is None:
                self._merge(result, next_event(), depth)
                continue
            event = next_event()
            plain = type(event) is ScalarEvent and event.implicit[0] and not event.anchor and not event.tag
            value = values.get(event.value, _UNSEEN) if plain else _UNSEEN
            result[key] = self._value(event, depth) if value is _UNSEEN else value
        return result

    def _sequence(self, depth: int, item_lines: list[int] | None) -> list[Any]:
        result = []
        while type(event := self._next()) is not SequenceEndEvent:
            if item_lines is not None:
                item_lines.append(_line(event))
            result.append(self._value(event, depth))
        return result

    def _key(self, event: Any) -> str | None:
        """None for the merge key."""
        if type(event) is AliasEvent and isinstance(value := self._alias(event, 0), str | int | float):
            return as_key(value)
        if type(event) is not ScalarEvent:
            raise MalformedError("a key must be text, not a map or a list", _line(event))
        if event.value == "<<" and (event.implicit[0] or event.tag == "tag:yaml.org,2002:merge"):
            return None
        if event.anchor:
            self._anchors[event.anchor] = self._scalar(event, as_json)
        key: str = self._scalar(event, as_key)
        return key

    def _scalar(self, event: Any, convert: Callable[[Any], Any]) -> Any:
        text = event.value
        try:
            if event.tag:
                return convert(resolve_tagged(text, event.tag))
            if not event.implicit[0]:
                return text
            value = (self._plain_keys if convert is as_key else self._plain_values)[text] = convert(resolve(text))
        except ScalarError as error:
            raise MalformedError(str(error), _line(event)) from None
        return value

    def _merge(self, into: dict[str, Any], event: Any, depth: int) -> None:
        """As in kubectl, a merge overwrites the keys above it, and the first map of a list wins."""
        value = self._value(event, depth)
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise MalformedError("the merge key << takes a map or a list of maps", _line(event))
            into.update(source)

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            message = "an alias names no finished anchor above it. Quote a value that starts with *."
            raise MalformedError(message, _line(event))
        value = self._anchors[event.anchor]
        encoded = orjson.dumps(value)
        self._alias_bytes += len(encoded)
        self._alias_memory += limits.memory_for(encoded)
        if self._alias_bytes > limits.ALIAS_BYTES:
            message = f"aliases expand to more than the limit of {limits.ALIAS_BYTES // limits.MIB} MiB"
            raise MalformedError(message, _line(event))
        if self._alias_memory > limits.ALIAS_MEMORY:
            raise MalformedError(f"aliases expand to more than {limits.TOO_MUCH_ALIAS_MEMORY}", _line(event))
        # Counting brackets is far quicker than walking, and the nesting cannot exceed their number.
        if depth + encoded.count(b"{") + encoded.count(b"[") > limits.NESTING < depth + _height(value, {}):
            raise MalformedError(limits.NESTED_TOO_DEEPLY, _line(event))
        return value


def _height(value: Any, known: dict[int, int]) -> int:
    """What aliases share is walked once."""
    if not isinstance(value, dict | list):
        return 0
    if id(value) not in known:
        inner = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + max((_height(child, known) for child in inner), default=0)
    return known[id(value)]


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
