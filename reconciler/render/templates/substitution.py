"""Fills in `${NAME}` and `${{NAME}}`. It works on parsed values, so no text can break out of its own field."""

import re
from collections.abc import Callable
from typing import Any

from reconciler.api.objects import Json, Manifest, Origin, canonical
from reconciler.errors import InvalidInputError
from reconciler.render.document import Document
from reconciler.render.manifests import manifests_of
from reconciler.render.templates.field_types import FieldTypes, SchemaPath
from reconciler.render.templates.parameters import ParameterError, ParameterValues
from reconciler.render.yaml_reader import read_documents

_NAME = r"[A-Za-z_][A-Za-z0-9_./-]*"
_REFERENCE = re.compile(rf"\$(?P<escaped>\$)?\{{(?:\{{(?P<parsed>{_NAME})\}}|(?P<text>{_NAME}))\}}")
REMOVED = object()


def names_in(value: Any) -> set[str]:
    found = _REFERENCE.finditer(canonical(value).decode())
    return {match["parsed"] or match["text"] for match in found if not match["escaped"]}


def filled_text(text: str, values: ParameterValues) -> str:
    """In one pass, so that what a value holds is never filled in again."""

    def replacement(found: re.Match[str]) -> str:
        if found["escaped"]:
            return found[0][1:]
        value = values.get(found["parsed"] or found["text"])
        return found[0] if value is None else value

    return _REFERENCE.sub(replacement, text) if "${" in text else text


def filled(
    value: Any, values: ParameterValues, is_text: Callable[[SchemaPath], bool] = lambda _: False, path: SchemaPath = ()
) -> Any:
    if isinstance(value, dict):
        fields = ((filled_text(key, values), child) for key, child in value.items())
        entries = ((key, filled(child, values, is_text, (*path, key))) for key, child in fields)
        return {key: child for key, child in entries if child is not REMOVED}
    if isinstance(value, list):
        items = (filled(item, values, is_text, (*path, None)) for item in value)
        return [item for item in items if item is not REMOVED]
    if not isinstance(value, str):
        return value
    whole = _REFERENCE.fullmatch(value)
    name = whole["parsed"] if whole and not whole["escaped"] else None
    text = values.get(name) if name else None
    return _parsed(name, text, lambda: is_text(path)) if name and text is not None else filled_text(value, values)


def filled_manifest(body: Json, origin: Origin, values: ParameterValues, types: FieldTypes) -> Manifest:
    identity = body.get("apiVersion"), body.get("kind")
    try:
        result = filled(body, values, lambda path: types.is_text(str(identity[0]), str(identity[1]), path))
        manifests = manifests_of([Document(result, 0)], origin.file)
    except InvalidInputError as error:
        raise type(error)(error.message, place=str(origin)) from None
    if len(manifests) != 1 or manifests[0].body is not result:
        raise InvalidInputError("a List cannot stand here. Give its items one by one.", place=str(origin))
    if (result["apiVersion"], result["kind"]) != identity:
        raise InvalidInputError("a parameter cannot set apiVersion or kind", place=str(origin))
    return manifests[0]


def _parsed(name: str, text: str, is_text: Callable[[], bool]) -> Any:
    if text.strip() in ("", "null"):
        return REMOVED
    try:
        found = [document.value for document in read_documents(text.encode(), name)]
    except InvalidInputError:
        found = [None, None]
    is_quoted = text[0] in "\"'" and len(found) == 1 and isinstance(found[0], str)
    if found == [text] or is_quoted:
        return found[0]
    # As it was written: 1.10 must not become 1.1.
    if is_text():
        return text
    if len(found) > 1:
        raise ParameterError(f"the value of {name} is not one YAML value. For text, write ${{{name}}}.")
    return found[0] if found else REMOVED
