"""Spells new values in the manner of the file that they go into, so that kubectl reads them back as they are."""

import json
import re
from dataclasses import dataclass
from typing import Any

from reconciler.render.yaml_writer import dump

_INDENTLESS_LIST = re.compile(r"^( *)(?:(- +))?[^\s#-][^\n]*:[ \r]*\n( *)- ", re.MULTILINE)
_SPECIAL_IN_FLOW = re.compile(r"[][{},?]|^:|:$")


@dataclass(frozen=True)
class Spelling:
    is_json: bool = False
    newline: str = "\n"
    list_indent: int = 0
    """How far a list's dashes stand to the right of its key."""
    blocks: bool = True
    """Whether text with several lines may be written as `|`."""

    @classmethod
    def of(cls, text: str, *, blocks: bool = True) -> "Spelling":
        found = _INDENTLESS_LIST.search(text)
        indent = max(len(found[3]) - len(found[1]) - len(found[2] or ""), 0) if found else 0
        return cls(bool(re.match(r'\s*\{\s*"', text)), "\r\n" if "\r\n" in text else "\n", indent, blocks)

    def scalar(self, value: Any, quote: str = "", *, in_flow: bool = False) -> str:
        """On one line, and in the given quotes if they can hold it."""
        if not isinstance(value, str):
            return json.dumps(value)
        if value.isprintable() and not self.is_json and quote != '"':
            if quote == "'":
                return "'" + value.replace("'", "''") + "'"
            if dump([[value]]) == f"- {value}\n" and not (in_flow and _SPECIAL_IN_FLOW.search(value)):
                return value
        return '"' + "".join(map(self._escaped, value)) + '"'

    def flow(self, value: Any, margin: str | None = None) -> str:
        """With a `margin`, JSON is spread over lines that start with it."""
        if self.is_json and margin is not None:
            spread = json.dumps(value, indent="\t" if "\t" in margin else 2, ensure_ascii=False)
            return spread.replace("\n", self.newline + margin)
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.flow(key)}: {self.flow(child)}" for key, child in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(self.flow, value)) + "]"
        return self.scalar(value, in_flow=True)

    def entry(self, key: str | None, value: Any, column: int) -> str:
        """The whole lines of a map's entry or, without a key, of a list's item."""
        if key is None and value and isinstance(value, dict | list):
            return f"{' ' * column}- {self.entries(value, column + 2).lstrip(' ')}"
        head, below = self.value(value, column)
        return f"{' ' * column}{'-' if key is None else self.scalar(key) + ':'}{head}{self.newline}{below}"

    def entries(self, value: dict[str, Any] | list[Any], column: int) -> str:
        pairs = value.items() if isinstance(value, dict) else [(None, item) for item in value]
        return "".join(self.entry(key, child, column) for key, child in pairs)

    def value(self, value: Any, column: int, style: str = "", depth: int = 2) -> tuple[str, str]:
        """What follows the colon or dash of an entry at `column`: on its own line, and on the lines below."""
        if isinstance(value, dict | list):
            inner = column + (2 if isinstance(value, dict) else self.list_indent)
            return ("", self.entries(value, inner)) if value else (f" {self.flow(value)}", "")
        if not (self.blocks and _fits_block(value) and (style in ("|", ">") or (not style and "\n" in value))):
            return f" {self.scalar(value, style)}", ""
        lines = value.removesuffix("\n").split("\n")
        indicator = ">" if style == ">" and len(lines) == 1 else "|"
        below = "".join(f"{' ' * (column + depth) if line else ''}{line}{self.newline}" for line in lines)
        return f" {indicator}" + ("" if value.endswith("\n") else "-"), below

    def _escaped(self, character: str) -> str:
        if character.isprintable():
            return json.dumps(character, ensure_ascii=False)[1:-1]
        # YAML has no surrogate pairs.
        return json.dumps(character)[1:-1] if self.is_json or ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"


def _fits_block(value: Any) -> bool:
    if not isinstance(value, str) or not value.replace("\n", "").replace("\t", "").isprintable():
        return False
    return bool(value.lstrip("\n")[:1].strip() and value.removesuffix("\n").rpartition("\n")[2].strip())
