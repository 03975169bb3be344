"""Finds the patch that gave a field its value. kustomize names only the file that the object first came from."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from reconciler.api.objects import Json, dig
from reconciler.api.overrides import Patch
from reconciler.errors import ReconcilerError
from reconciler.plan.blame import IndexPath
from reconciler.plan.paths import value_at
from reconciler.render.culprits import gives
from reconciler.render.yaml_reader import Document, read_documents

_INLINE_IN = ("patches", "patchesJson6902", "patchesStrategicMerge")
_ITEM_KEYS = ("name", "mountPath", "containerPort", "port")


def patch_that_set(
    sent: Json, field: IndexPath, own: Sequence[Patch], files: Iterable[tuple[str, list[Document]]]
) -> str | None:
    """Its place. `own` are the component's patches, which come last and so win."""
    for number, patch in reversed(list(enumerate(own))):
        if any(_path_in(document, sent, field) for document in _parsed(patch.patch)):
            return f"patches[{number}]"
    return next(
        (place for file, found in files for document in found for place in _places(file, document, sent, field)), None
    )


def _places(file: str, document: Document, sent: Json, field: IndexPath) -> Iterator[str]:
    if path := _path_in(document.value, sent, field):
        yield f"{file}:{document.line_of(*path)}"
    for key in _INLINE_IN:
        entries = dig(document.value, key)
        for index, entry in enumerate(entries if isinstance(entries, list) else ()):
            if any(_path_in(document, sent, field) for document in _parsed(dig(entry, "patch") or entry)):
                yield f"{file}:{document.line_of(key, index)}"


def _parsed(text: Any) -> list[Any]:
    with suppress(ReconcilerError):
        return [document.value for document in read_documents(text.encode(), "")] if isinstance(text, str) else []
    return []


def _path_in(patch: Any, sent: Json, field: IndexPath) -> IndexPath | None:
    if not isinstance(patch, list):
        return _within(patch, sent, field) if sent.get("kind") in (None, dig(patch, "kind")) else None
    for index, operation in enumerate(patch):
        start = [step.replace("~1", "/").replace("~0", "~") for step in str(dig(operation, "path")).split("/")[1:]]
        depth = len(start)
        if 0 < depth <= len(field) and all(
            patch_step in (str(step), "-") for patch_step, step in zip(start, field, strict=False)
        ):
            rest = _within(dig(operation, "value"), value_at(sent, field[:depth]), field[depth:])
            if rest is not None:
                return index, "value", *rest
    return None


def _within(written: Any, sent: Any, field: IndexPath) -> IndexPath | None:
    """An item of a list is found by its key, since a merge moves it."""
    if not field:
        return () if gives(written, sent) else None
    step, inner = field[0], sent[field[0]]
    steps: list[Any]
    if isinstance(written, list):
        key = next((key for key in _ITEM_KEYS if dig(inner, key) is not None), None)
        steps = [index for index, item in enumerate(written) if key is None or gives(dig(item, key), inner[key])]
    else:
        steps = [step] if isinstance(written, dict) and step in written else []
    found = ((candidate, _within(written[candidate], inner, field[1:])) for candidate in steps)
    return next(((candidate, *rest) for candidate, rest in found if rest is not None), None)
