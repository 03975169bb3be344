"""Places a change in a kustomization: in a patch file, or in the setting that would override the patch."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reconciler.api.objects import SECRET, Json, dig
from reconciler.capture import merge_patch
from reconciler.capture.change import FieldEdit, NotPlaceableError
from reconciler.capture.draft import Draft
from reconciler.capture.manifest_file import as_written
from reconciler.capture.rewrite import rewritten, values_in
from reconciler.capture.spelling import Spelling
from reconciler.plan.model import Declared
from reconciler.plan.paths import ABSENT, value_at, with_value
from reconciler.render import placeholders
from reconciler.render.interpolate import replace_text
from reconciler.render.markers import kustomization_files

_HASH = re.compile(r"-[245-9bcdfghkmt]{10}$")
_IMAGE = re.compile(r"(?P<newName>.*?)(?::(?P<newTag>[^:/@]+))?(?:@(?P<digest>.+))?", re.DOTALL)
_NEVER_RENAMED = ("Namespace", "CustomResourceDefinition", "APIService")


class Overlay:
    def __init__(self, folder: Path, base: Path, objects: Sequence[Declared], draft: Draft) -> None:
        self._file = kustomization_files(folder)[0]
        self._base, self._objects, self._draft = base, objects, draft

    def place(self, change: FieldEdit, wanted: Json) -> None:
        if _has_hash(change.declared):
            raise NotPlaceableError("a generator makes it, and new content gives it a new name. Edit its source")
        settings = self._load(self._file)
        updated = self._with_image(settings, change) or self._with_replicas(settings, change)
        self._store(self._file, updated or self._with_patch(settings, change, wanted))

    def _with_image(self, settings: Json, change: FieldEdit) -> Json | None:
        old = value_at(change.declared.body(), change.path)
        if change.path[-1:] != ("image",) or not (isinstance(old, str) and isinstance(change.value, str)):
            return None
        before, after = _parts(old), _parts(change.value)
        for index, entry in enumerate(settings.get("images") or ()):
            if entry.get("newName", entry.get("name")) == before["newName"]:
                moved = {key: after[key] for key in after if after[key] != before[key] or key in entry}
                if "newTag" in moved or "digest" in moved:  # Either setting drops the other part of the image.
                    moved |= {key: after[key] for key in ("newTag", "digest")}
                updated: Json = with_value(
                    settings,
                    ("images", index),
                    {field: setting for field, setting in (entry | moved).items() if setting},
                )
                return updated
        return None

    def _with_replicas(self, settings: Json, change: FieldEdit) -> Json | None:
        if change.path != ("spec", "replicas") or change.value is ABSENT or not settings.get("replicas"):
            return None
        source = self._draft.original(self._base / change.declared.origin.file) or ""
        written = as_written(change.declared, placeholders.mark(source.encode()).decode())
        names = (_name_at_patching(change.declared, settings), dig(written, "metadata", "name"))
        at = next((index for index, entry in enumerate(settings["replicas"]) if entry.get("name") in names), None)
        return None if at is None else with_value(settings, ("replicas", at, "count"), change.value)

    def _with_patch(self, settings: Json, change: FieldEdit, wanted: Json) -> Json:
        declared, target = change.declared, self._target(change.declared, settings)
        name = _name_at_patching(declared, settings)
        label = "-".join(filter(None, (declared.key.kind, target.get("namespace"), name))).lower()
        file = self._file.with_name(f"captured-{re.sub(r'[^a-z0-9.-]', '-', label)[:200]}.yaml")
        patches = settings.get("patches") or []
        is_listed = any(dig(entry, "path") == file.name for entry in patches)
        if not is_listed and self._draft.read(file) is not None:
            raise NotPlaceableError(f"{file.name} exists, but the kustomization does not list it under patches")
        blank = {"apiVersion": declared.api_version, "kind": declared.key.kind, "metadata": {"name": name}}
        patch = merge_patch.with_change(self._load(file) if is_listed else blank, change, wanted)
        self._store(file, self._unhashed(patch, settings))
        return settings if is_listed else settings | {"patches": [*patches, {"path": file.name, "target": target}]}

    def _target(self, declared: Declared, settings: Json) -> Json:
        key = declared.key
        # The name is a regular expression.
        target = {"kind": key.kind, "name": _name_at_patching(declared, settings).replace(".", r"\.")}
        namesakes = [
            sibling.key for sibling in self._objects if (sibling.key.kind, sibling.key.name) == (key.kind, key.name)
        ]
        if any(other_key.group != key.group for other_key in namesakes):
            target["group"] = key.group
        if any(other_key.namespace != key.namespace for other_key in namesakes):
            target["namespace"] = key.namespace
        return target

    def _unhashed(self, patch: Json, settings: Json) -> Any:
        """A reference to a generated object must follow that object to its next name."""
        names = {
            declared.key.name: _name_at_patching(declared, settings)
            for declared in self._objects
            if _has_hash(declared)
        }
        return replace_text(patch, lambda text: names.get(text, text), place="")

    def _load(self, file: Path) -> Json:
        values = values_in(self._text(file))
        if len(values) != 1 or not isinstance(values[0], dict):
            raise NotPlaceableError(f"{file.name} is not one map")
        return values[0]

    def _store(self, file: Path, value: Json) -> None:
        if text := self._text(file):
            self._draft.set(file, placeholders.unmark(rewritten(text, 0, value)))
        else:
            self._draft.set(file, Spelling.of(self._text(self._file)).entries(value, 0))

    def _text(self, file: Path) -> str:
        return placeholders.mark((self._draft.read(file) or "").encode()).decode()


def _parts(image: str) -> dict[str, str | None]:
    found = _IMAGE.fullmatch(image)
    return found.groupdict() if found else {}


def _has_hash(declared: Declared) -> bool:
    generated = declared.key.group_kind in (SECRET, ("", "ConfigMap")) and not declared.origin.line
    return generated and bool(_HASH.search(declared.key.name))


def _name_at_patching(declared: Declared, settings: Json) -> str:
    """Patches run before the overlay's own prefix and suffix are added, and before any hash."""
    name = _HASH.sub("", declared.key.name) if _has_hash(declared) else declared.key.name
    if declared.key.kind in _NEVER_RENAMED:
        return name
    return name.removeprefix(settings.get("namePrefix") or "").removesuffix(settings.get("nameSuffix") or "")
