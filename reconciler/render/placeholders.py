"""Carries the references in a file through parsing and kustomize, so that they need no quotes.

To YAML, `image: {{ components.api.image }}` is a map. With its brackets swapped for Unicode noncharacters, which no
real text holds, it is a plain string wherever it stands. Values go in only after parsing, so they stay text,
unless the file asks for a number or a boolean with YAML's own tag: `replicas: !!int {{ env.vars.REPLICAS }}`.
"""

import base64
import json
import re
from functools import partial
from typing import Any

from reconciler.api.names import GROUP
from reconciler.api.objects import SECRET, Json, Manifest, ObjectKey, dig, maps_in
from reconciler.errors import InvalidInputError
from reconciler.render import shell_text
from reconciler.render.interpolate import REFERENCE, Scope, references, replace_text
from reconciler.render.yaml_reader import read_documents
from reconciler.render.yaml_writer import dump

_BRACKETS, _STAND_INS = "{}[]", "\ufdd0\ufdd1\ufdd2\ufdd3"
_MARK, _UNMARK = str.maketrans(_BRACKETS, _STAND_INS), str.maketrans(_STAND_INS, _BRACKETS)
_MARKED = re.compile("\ufdd0\ufdd0([^\ufdd0\ufdd1]*)\ufdd1\ufdd1")
_TAG, _TAG_STAND_IN = "!!", "\ufdd4"
_TAG_OF_MARKED = re.compile(f"{_TAG}(?=(?:int|bool) +{_MARKED.pattern})")
_TYPED = re.compile(f"{_TAG_STAND_IN}(int|bool) +{_MARKED.pattern}")
_SPELLINGS = {"int": ("a whole number", "0|-?[1-9][0-9]{0,17}"), "bool": ("true or false", "true|false")}


def mark(data: bytes) -> bytes:
    if b"{{" not in data:
        return data
    try:
        marked = REFERENCE.sub(lambda match: match[0].translate(_MARK), data.decode())
    except UnicodeDecodeError:
        return data
    return _TAG_OF_MARKED.sub(_TAG_STAND_IN, marked).encode()


def unmark(text: str) -> str:
    return text.translate(_UNMARK).replace(_TAG_STAND_IN, _TAG)


def fill(value: Any, scope: Scope, place: str, *, typed: bool = False) -> Any:
    """With `typed`, a reference that is a whole value keeps its type."""

    def filled(text: str) -> Any:
        whole = _MARKED.fullmatch(text) if typed else None
        return scope.data(unmark(whole[1]).strip()) if whole else _filled_value(scope, text)

    return replace_text(value, filled, place=place)


def fill_yaml(text: str, scope: Scope, place: str) -> str:
    """For YAML that is itself a field's value, as an inline patch is."""
    if not REFERENCE.search(text):
        return text
    return dump(fill(document.value, scope, place) for document in read_documents(mark(text.encode()), place))


def fill_manifest(manifest: Manifest, scope: Scope) -> Manifest:
    body = fill(manifest.body, scope, str(manifest.origin))
    if ObjectKey.of(body).group_kind == SECRET and isinstance(body.get("data"), dict):
        # kustomize's secretGenerator encodes the references along with the rest.
        body["data"] = replace_text(body["data"], partial(_filled_encoded, scope), place=str(manifest.origin))
    elif ObjectKey.of(body).group_kind == (GROUP, "ClusterOperation"):
        for action, written in zip(_actions_of(body), _actions_of(manifest.body), strict=True):
            action |= _filled_action(action, written, scope, str(manifest.origin))
    return Manifest(body, manifest.origin)


def _actions_of(operation: Json) -> list[Json]:
    spec = operation.get("spec")
    return [*maps_in([spec]), *maps_in(dig(spec, "preHook")), *maps_in(dig(spec, "postHook"))]


def _filled_action(action: Json, written: Json, scope: Scope, place: str) -> Json:
    """The fields that a shell reads, or that are split as by one."""
    is_shell = action.get("actionType") == "shell" and action.get("actionSource") != "configmap"
    field, spell = ("action", shell_text.self_contained) if is_shell else ("extraArgs", shell_text.in_arguments)

    def filled(marked: str) -> str:
        text = unmark(marked)
        return spell(text, {reference: scope.text(reference) for reference in references(text)})

    return {field: replace_text(written[field], filled, place=place)} if isinstance(action.get(field), str) else {}


def _filled_value(scope: Scope, text: str) -> Any:
    typed = _TYPED.fullmatch(text)
    if typed is None:
        return _filled(scope, text)
    reference, (wanted, spelling) = unmark(typed[2]).strip(), _SPELLINGS[typed[1]]
    value = scope.text(reference).strip()
    if not re.fullmatch(spelling, value):
        raise InvalidInputError(f"{reference} should be {wanted}")
    return json.loads(value)


def _filled(scope: Scope, text: str) -> str:
    if text.isascii():
        return text
    return _MARKED.sub(lambda match: scope.text(unmark(match[1]).strip()), text.replace(_TAG_STAND_IN, _TAG))


def _filled_encoded(scope: Scope, encoded: str) -> str:
    try:
        text = base64.b64decode(encoded).decode()
    except ValueError:
        return encoded
    return base64.b64encode(_filled(scope, text).encode()).decode() if _MARKED.search(text) else encoded
