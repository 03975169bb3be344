"""Chart values, which other tools also give as YAML text and as `--set` pairs."""

import re
from collections.abc import Iterator
from typing import Any

from reconciler.api.objects import Json
from reconciler.errors import InvalidInputError
from reconciler.importers.fields import Field
from reconciler.importers.secrecy import warn_if_in_clear
from reconciler.render.set_values import typed, unescaped, with_set
from reconciler.render.yaml_reader import read_documents

_KEY_STEP = re.compile(r"\.?((?:\\.|[^.\[\\])+)|\[([0-9]{1,3})\]")
_REMEDY = "Move it to a values file that SOPS encrypts."


def values_in(field: Field) -> Json:
    """A map, or text that holds one."""
    if not isinstance(field.value, str):
        for one in field.below():
            warn_if_in_clear(str(one.path[-1]), one, _REMEDY)
        return field.mapping()
    try:
        documents = read_documents(field.text().encode(), "its line")
    except InvalidInputError as error:
        raise field.error(f"{error.place.replace(':', ' ')}: {error.message}") from None
    if len(documents) > 1 or not all(isinstance(one.value, dict) for one in documents):
        raise field.error("should hold one YAML map")
    return documents[0].value if documents else {}


def with_pairs(values: Json, pairs: Field) -> Json:
    """After helm's `--set`, or `--set-string` under `forceString`."""
    for pair in pairs.items():
        name, text, is_text = pair["name"].required(), pair["value"].text(), pair["forceString"].flag()
        warn_if_in_clear(name, pair["value"], _REMEDY)
        if text.startswith("{") and text.endswith("}"):
            value: Any = [_scalar(item, is_text) for item in re.split(r"(?<!\\),", text[1:-1]) if item]
        else:
            value = _scalar(text, is_text)
        values = with_set(values, list(_steps(name, pair["name"])), value)
    return values


def _scalar(text: str, is_text: bool | None) -> Any:
    value = text if is_text else typed(text)
    return unescaped(value) if isinstance(value, str) else value


def _steps(name: str, field: Field) -> Iterator[str | int]:
    position = 0
    while position < len(name):
        step = _KEY_STEP.match(name, position)
        if step is None or (step[2] and not position) or len(name) > 250:
            raise field.error("is not a path of values. Write it like image.tag or hosts[0]")
        yield int(step[2]) if step[2] else unescaped(step[1])
        position = step.end()
