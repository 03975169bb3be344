"""Finds the file that holds a component's inline `helm.values`: the Environment's own, if it is in the repository."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.api.component import Component
from reconciler.api.names import API_VERSION
from reconciler.api.objects import Json, Owner, dig
from reconciler.capture.change import NotPlaceableError
from reconciler.capture.draft import Draft
from reconciler.capture.rewrite import values_in
from reconciler.errors import InvalidInputError
from reconciler.plan.paths import FieldPath, value_at
from reconciler.render import limits


class InlineValues(NamedTuple):
    file: Path
    document: int
    path: FieldPath

    def read(self, draft: Draft) -> Json:
        return value_at(values_in(draft.read(self.file) or "")[self.document], self.path) or {}


def inline_values(root: Path, owner: Owner, component: Component) -> InlineValues | None:
    """Only if one file alone declares this Environment with this very `helm`, so that no other's is edited."""
    found = []
    for file, number, body in _environments(root):
        namespace, name = dig(body, "metadata", "namespace") or owner.namespace, dig(body, "metadata", "name")
        listed = dig(body, "spec", "components") if (namespace, name) == (owner.namespace, owner.name) else None
        for index, entry in enumerate(listed if isinstance(listed, list) else ()):
            with suppress(InvalidInputError):
                written = Component.parse(entry)
                if component.helm and (written.name, written.helm) == (component.name, component.helm):
                    found.append(InlineValues(file, number, ("spec", "components", index, "helm", "values")))
    return found[0] if len(found) == 1 else None


def _environments(root: Path) -> Iterator[tuple[Path, int, Json]]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for file in (Path(folder, name) for name in names if name.endswith((".yaml", ".yml", ".json"))):
            with suppress(OSError, UnicodeError, InvalidInputError, NotPlaceableError):
                is_plain = file.is_file() and not file.is_symlink() and file.stat().st_size <= limits.FILE_BYTES
                if is_plain and API_VERSION.encode() in file.read_bytes():
                    documents = enumerate(values_in(Draft().read(file) or ""))
                    yield from ((file, at, body) for at, body in documents if dig(body, "kind") == "Environment")
