"""Documents as Kubernetes objects: lists flattened, and the fields that name an object checked."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from reconciler.api.objects import Json, Manifest, Origin
from reconciler.errors import InvalidInputError
from reconciler.render.yaml_reader import Document, read_documents

_HOOK_ANNOTATIONS = ("argocd.argoproj.io/hook", "helm.sh/hook")
_TYPE_NAMES = {dict: "a map", list: "a list", str: "text", bool: "a boolean", type(None): "empty"}

_Path = tuple[str | int, ...]


class _FieldError(Exception):
    def __init__(self, message: str, *path: str) -> None:
        super().__init__(message)
        self.path = path


def manifests_in(data: bytes, file: str) -> list[Manifest]:
    """Every document that is not empty must be an object or a list of objects."""
    return manifests_of(read_documents(data, file), file)


def manifests_of(documents: Iterable[Document], file: str) -> list[Manifest]:
    manifests = []
    for document in documents:
        for body, path in _flattened(document.value, ()):
            try:
                _check(body)
            except _FieldError as error:
                raise InvalidInputError(str(error), place=f"{file}:{document.line_of(*path, *error.path)}") from None
            manifests.append(Manifest(body, Origin(file, _start(document, path))))
    return manifests


def near_key(body: Json, wanted: str) -> str | None:
    """The key that is `wanted`, or a misspelling of it."""
    keys = {key.lower(): key for key in body if len(key) <= len(wanted) + 3}
    nearest = get_close_matches(wanted.lower(), keys, n=1, cutoff=0.75)
    return keys[nearest[0]] if nearest else None


def _start(document: Document, path: _Path) -> int:
    index = path[1] if path else None
    return document.item_lines[index] if isinstance(index, int) and index < len(document.item_lines) else document.line


def _flattened(value: Any, path: _Path) -> Iterator[tuple[Any, _Path]]:
    if not _is_list(value):
        yield value, path
        return
    for index, item in enumerate(value["items"] or ()):
        # The API server leaves the type out of the items of a typed list.
        if isinstance(item, dict) and value["kind"] != "List" and not item.keys() & {"kind", "apiVersion"}:
            item = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List"), **item}
        yield from _flattened(item, (*path, "items", index))


def _is_list(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(kind := value.get("kind"), str) or not kind.endswith("List"):
        return False
    if not isinstance(items := value.get("items", False), list | None):
        return False
    named = isinstance(value.get("metadata"), dict) and value["metadata"].get("name")
    holds_objects = items and all(isinstance(item, dict) and {"kind", "metadata"} <= item.keys() for item in items)
    return bool(kind == "List" or not named or holds_objects)


def _check(body: Any) -> None:
    if not isinstance(body, dict):
        raise _FieldError(f"this document is {_type_name(body)}, not a Kubernetes object with apiVersion and kind")
    _require(body, "apiVersion", str)
    _require(body, "kind", str)
    if body["kind"] == "List":
        _require(body, "items", list)
    _require(body, "metadata", dict)
    metadata = body["metadata"]
    for field in ("labels", "annotations"):
        _check_text_map(metadata, field)
    if metadata.get("namespace") is not None:
        _check_type(metadata["namespace"], str, "metadata", "namespace")
    if metadata.get("generateName") and not metadata.get("name"):
        _name_hook(metadata)
    _require(metadata, "name", str, "metadata")
    if (body["apiVersion"], body["kind"]) == ("v1", "Secret"):
        _check_secret(body)


def _check_secret(body: Json) -> None:
    """The server judges the types of other kinds. These values we encode ourselves, before it sees them."""
    for field in ("data", "stringData"):
        for key, value in body[field].items() if isinstance(body.get(field), dict) else ():
            if value is not None:
                _check_type(value, str, field, key, subject=f"Secret {body['metadata']['name']}: ")


def _require(parent: Json, key: str, expected: type, *above: str) -> None:
    value = parent.get(key)
    if type(value) is expected and value != "":
        return
    name = ".".join((*above, key))
    if key not in parent:
        if misspelt := near_key(parent, key):
            raise _FieldError(f"{name} is missing. Is the key on this line a misspelling of it?", *above, misspelt)
        raise _FieldError(f"{name} is missing", *above)
    if value is None or value == "":
        raise _FieldError(f"{name} is empty", *above, key)
    _check_type(value, expected, *above, key)


def _check_text_map(metadata: Json, field: str) -> None:
    if (entries := metadata.get(field)) is None:
        return
    _check_type(entries, dict, "metadata", field)
    for key, value in entries.items():
        if value is None:
            # The API server stores an empty string for it.
            entries[key] = ""
        elif type(value) is not str:
            _check_type(value, str, "metadata", field, key)


def _check_type(value: Any, expected: type, *path: str, subject: str = "") -> None:
    if type(value) is not expected:
        advice = ". Put it in quotes." if expected is str and isinstance(value, int | float) else ""
        raise _FieldError(
            f"{subject}{'.'.join(path)} must be {_TYPE_NAMES[expected]}, but is {_type_name(value)}{advice}", *path
        )


def _name_hook(metadata: Json) -> None:
    _require(metadata, "generateName", str, "metadata")
    if not any(key in (metadata.get("annotations") or ()) for key in _HOOK_ANNOTATIONS):
        message = "metadata.generateName gives a new name each time, which cannot be kept in sync. Set metadata.name."
        raise _FieldError(message, "metadata", "generateName")
    metadata["name"] = metadata.pop("generateName").removesuffix("-")


def _type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "a number")
