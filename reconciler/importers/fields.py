"""A value of an input file that remembers whether it was read, so that what no importer read can be named."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from reconciler.errors import InvalidInputError, did_you_mean
from reconciler.importers.notes import ImportNote, Urgency
from reconciler.plan.paths import spell

InputPath = tuple[str | int, ...]


@dataclass
class DocumentUsage:
    """What has been done with one document."""

    file: Path
    notes: list[ImportNote] = field(default_factory=list)
    taken: set[InputPath] = field(default_factory=set)
    """Accounted for, with all below them."""
    opened: dict[InputPath, set[str]] = field(default_factory=dict)
    """Maps and lists that were looked into, with the keys that were asked for."""
    secret_mark: re.Pattern[str] | None = None
    """How this format marks a secret. Only `marked_text` gives text that has one."""


@dataclass(frozen=True, eq=False)
class InputField:
    """False when it is absent or null. Only a typed read, `take` and `leave` count as reading; `value` does not."""

    value: Any = field(repr=False)
    reading: DocumentUsage
    line: int
    node: yaml.Node | None = field(default=None, repr=False)
    path: InputPath = ()

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "InputField":
        self._expect(dict, "a map")
        self.reading.opened.setdefault(self.path, set()).add(key)
        return self._child(key)

    def entries(self) -> dict[str, "InputField"]:
        self._expect(dict, "a map")
        return {key: self[key] for key in self.value or ()}

    def items(self) -> list["InputField"]:
        if self.value != {}:  # PHP writes an empty list so.
            self._expect(list, "a list")
        self.reading.opened.setdefault(self.path, set())
        return [self._child(index) for index, item in enumerate(self.value or ()) if item is not None]

    def take(self) -> Any:
        self.reading.taken.add(self.path)
        return self.value

    def mapping(self) -> dict[str, Any]:
        self._expect(dict, "a map")
        return self.take() or {}

    def text(self, default: str = "") -> str:
        text = self.marked_text()
        if self.reading.secret_mark and self.reading.secret_mark.search(text):
            raise self.error("cannot be secret. Only variables, steps, commands and files can")
        return text or default

    def marked_text(self) -> str:
        """A number or a boolean as it was written: `1.10` is not 1.1."""
        self._expect(str | int | float, "text")
        if isinstance(value := self.take(), str | None):
            return value or ""
        return str(self.node.value) if isinstance(self.node, yaml.ScalarNode) else str(value).lower()

    def required(self) -> str:
        if not (text := self.text()):
            raise self.error("missing")
        return text

    def texts(self) -> list[str]:
        return [entry.text() for entry in self.items()]

    def text_map(self) -> dict[str, str]:
        return {key: entry.text() for key, entry in self.entries().items()}

    def flag(self) -> bool | None:
        self._expect(bool, "true or false")
        return None if self.take() is None else bool(self.value)

    def number(self) -> int:
        if not ((text := self.required()).isdecimal() and len(text) < 10):
            raise self.error("should be a whole number")
        return int(text)

    def below(self) -> Iterator["InputField"]:
        """This field and every one in it. It reads none."""
        yield self
        for child in self._children():
            yield from child.below()

    @property
    def place(self) -> str:
        return ": ".join(filter(None, (f"{self.reading.file}:{self.line}", spell(self.path))))

    def error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(cause, place=self.place)

    def note(self, advice: str, about: str = "", urgency: Urgency = Urgency.TO_DO) -> None:
        """Notes with the same `advice` are shown as one, so what differs goes in `about`, for its `{}`."""
        self.reading.notes.append(
            ImportNote(str(self.reading.file), self.line, advice, spell(self.path), about, urgency)
        )

    def warn(self, advice: str, about: str = "") -> None:
        self.note(advice, about, Urgency.WARNING)

    def remark(self, advice: str, about: str = "") -> None:
        self.note(advice, about, Urgency.LEFT_OUT)

    def leave(self, advice: str) -> None:
        if self.take() is not None:
            self.remark(advice)

    def unread(self) -> Iterator[tuple["InputField", str]]:
        """The outermost fields that nothing accounted for, each with a guess at the key that was meant."""
        if self.path in self.reading.taken:
            return
        asked = self.reading.opened.get(self.path, set())
        for child in filter(None, self._children()):
            if child.path in self.reading.opened or child.path in self.reading.taken:
                yield from child.unread()
            else:
                absent = [key for key in sorted(asked) if key not in self.value]
                yield child, did_you_mean(str(child.path[-1]), absent)

    def repeated(self) -> list["InputField"]:
        """The keys of this map that the file gives more than once."""
        if not isinstance(self.node, yaml.MappingNode) or not isinstance(self.value, dict):
            return []
        counts = Counter(str(key.value) for key, _ in self.node.value)
        return [self._child(key) for key, count in counts.items() if count > 1 and key in self.value]

    def _expect(self, kind: Any, words: str) -> None:
        if self and not isinstance(self.value, kind):
            quotes = ". Put it in quotes" if words == "text" and isinstance(self.value, dict) else ""
            raise self.error(f"should be {words}{quotes}")

    def _children(self) -> list["InputField"]:
        if isinstance(self.value, list):
            return [self._child(index) for index in range(len(self.value))]
        return [self._child(key) for key in self.value] if isinstance(self.value, dict) else []

    def _child(self, step: str | int) -> "InputField":
        value = self.value[step] if isinstance(step, int) else (self.value or {}).get(step)
        start, node = _locate(self.node, step) or (None, None)
        return InputField(
            value, self.reading, start.start_mark.line + 1 if start else self.line, node, (*self.path, step)
        )


def _locate(parent: yaml.Node | None, step: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """Where a key or an item starts, and its value."""
    if isinstance(parent, yaml.SequenceNode) and isinstance(step, int):
        return parent.value[step], parent.value[step]
    for key, value in reversed(parent.value) if isinstance(parent, yaml.MappingNode) else ():
        if key.value == step:
            return key, value
        if key.tag == "tag:yaml.org,2002:merge":
            for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if found := _locate(merged, step):
                    return found
    return None
