"""Shows as escapes the characters that would move a cursor, recolour a terminal, or hide or reorder text."""

import json
import re

_HIDDEN = r"\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060\u2066-\u206f\ufeff\ud800-\udfff"
_IN_A_LINE = re.compile(rf"[\x00-\x08\x0a-\x1f{_HIDDEN}]")
_IN_JSON = re.compile(f"[{_HIDDEN}]")


def printable(text: str) -> str:
    """On one line."""
    return _IN_A_LINE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))


def printable_json(document: str) -> str:
    """It parses to the same value."""
    return _IN_JSON.sub(lambda found: json.dumps(found[0])[1:-1], document)
