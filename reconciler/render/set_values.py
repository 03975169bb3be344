"""What helm's `--set` does with a value."""

import re
from typing import Any

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WORDS = {"true": True, "false": False, "null": None}


def typed(text: str) -> Any:
    return int(text) if _WHOLE_NUMBER.fullmatch(text) else _WORDS.get(text.lower(), text)


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


def with_set(parent: Any, steps: list[str | int], value: Any) -> Any:
    """A copy. What stands in the way is replaced, and a list that is too short is filled with nulls."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        fields = parent if isinstance(parent, dict) else {}
        return fields | {step: with_set(fields.get(step), rest, value)}
    items = list(parent) if isinstance(parent, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = with_set(items[step], rest, value)
    return items
