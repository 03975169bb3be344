"""A Template's `values` and `setValues` as one map."""

import re
from typing import Any

from reconciler.api.objects import Json
from reconciler.api.template import SetValue, TemplateHelm
from reconciler.errors import InvalidInputError
from reconciler.render.helm.chart import read_map
from reconciler.render.set_values import typed, unescaped, with_set
from reconciler.render.templates.parameters import ParameterValues
from reconciler.render.templates.substitution import REMOVED, filled, filled_text
from reconciler.render.yaml_reader import read_documents

_PATH = re.compile(r"(?:\\.|[^.\[\\])++(?:\[[0-9]{1,4}\]|\.(?:\\.|[^.\[\\])++)*+")
_STEP = re.compile(r"\[([0-9]+)\]|((?:\\.|[^.\[\\])+)")


def chart_values(helm: TemplateHelm, values: ParameterValues, place: str) -> Json:
    """The text is parsed before a parameter goes in, and a parameter's commas and line breaks are only text."""
    data, file = helm.values.encode(), f"{place}.values"
    merged: Json = filled(read_map(data, file), values) if read_documents(data, file) else {}
    for index, entry in enumerate(helm.set_values):
        if not _PATH.fullmatch(entry.name):
            raise InvalidInputError("is no path such as a.b[0].c", place=f"{place}.setValues[{index}].name")
        steps = [int(number) if number else unescaped(key) for number, key in _STEP.findall(entry.name)]
        if (value := _value_of(entry, values)) is not REMOVED:
            merged = with_set(merged, steps, value)
    return merged


def _value_of(entry: SetValue, values: ParameterValues) -> Any:
    def scalar(text: str) -> Any:
        if entry.force_string:
            return filled_text(text, values)
        value = filled(text, values)
        if not isinstance(value, str) or text.startswith("${{"):
            return value
        return typed(value)

    if entry.value.startswith("{") and entry.value.endswith("}"):
        items = (scalar(text) for text in entry.value[1:-1].split(",") if text)
        return [item for item in items if item is not REMOVED]
    return scalar(entry.value)
