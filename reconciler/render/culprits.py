"""Moves an error from its object's first line to the line of its culprit, by reading the file again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from reconciler.api.objects import dig
from reconciler.errors import ManyErrors, ReconcilerError, combine
from reconciler.plan.blame import IndexPath
from reconciler.plan.paths import value_at
from reconciler.render import placeholders
from reconciler.render.document import Document

Reader = Callable[[str], list[Document]]
PatchFinder = Callable[[str, Any, IndexPath], str | None]
"""From an object's file, the object and a field to the place of the patch that set the field."""


@contextmanager
def at_culprits(read: Reader, patch_of: PatchFinder = lambda *_: None) -> Iterator[None]:
    """For as many errors as a message shows, since one slip can be in thousands of objects."""
    try:
        yield
    except ReconcilerError as raised:
        errors, read = raised.errors if isinstance(raised, ManyErrors) else [raised], cache(read)
        moved = [_moved(error, read, patch_of) for error in errors[: ManyErrors.SHOWN]] + errors[ManyErrors.SHOWN :]
        if moved == errors:
            raise
        raise combine(moved) or raised from None


def object_at(documents: list[Document], start: int) -> tuple[Document, IndexPath] | None:
    """The document of the object that starts on this line, and the path to it if that is a List."""
    document = next((document for document in reversed(documents) if document.line <= start), None)
    if document is None:
        return None
    return document, ("items", document.item_lines.index(start)) if start in document.item_lines else ()


def gives(written: Any, sent: Any) -> bool:
    """Otherwise a patch has set the field."""
    if isinstance(written, dict | list):
        return type(written) is type(sent) and gives(dig(written, "name"), dig(sent, "name"))
    return bool(written == sent or (isinstance(written, str) and placeholders.unmark(written) != written))


def _moved(error: ReconcilerError, read: Reader, patch_of: PatchFinder) -> ReconcilerError:
    file, _, start = error.place.rpartition(":")
    with suppress(ReconcilerError):  # The error matters more than its line.
        if error.culprit and start.isdecimal() and (found := object_at(read(file), int(start))):
            document, item = found
            path, text = (*item, *error.culprit.path), error.culprit.text
            if text is None or gives(value_at(document.value, path), text):
                return type(error)(error.message, place=f"{file}:{document.line_of(*path)}", subject=error.subject)
            if place := patch_of(file, _holding(text, error.culprit.path), error.culprit.path):
                return type(error)(error.message, place=place, subject=error.subject)
    return error


def _holding(value: Any, path: IndexPath) -> Any:
    """As much of the object as an error knows."""
    for step in reversed(path):
        value = [value] * (step + 1) if isinstance(step, int) else {step: value}
    return value
