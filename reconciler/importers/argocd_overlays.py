"""Applications are read from their files, so one that a kustomization changes or leaves out needs a word."""

import os
from pathlib import Path

from reconciler.api.objects import dig, maps_in
from reconciler.importers.fields import Field
from reconciler.render.markers import KUSTOMIZATION_FILES

_BUILT = "Use: kustomize build OVERLAY | reconciler import -"


def without_patches(applications: list[Field], documents: list[Field]) -> list[Field]:
    """Warns of those that Argo CD may have got in another form, or not at all."""
    kustomizations = {
        one.reading.file.resolve(): one.value for one in documents if one.reading.file.name in KUSTOMIZATION_FILES
    }
    listed = {file: _paths(file, body, "resources", "bases", "components") for file, body in kustomizations.items()}
    patch_files = {
        file: _paths(file, body, "patches", "patchesStrategicMerge") for file, body in kustomizations.items()
    }
    patches = {
        one for one in applications if any(one.reading.file.resolve() in files for files in patch_files.values())
    }
    patching = [
        file
        for file, body in kustomizations.items()
        if any(one.reading.file.resolve() in patch_files[file] for one in patches) or _changes_applications(body)
    ]
    everything, changed = set().union(*listed.values()), _below(patching, listed)
    for one in applications:
        file = one.reading.file.resolve()
        if one in patches:
            one.take()
        elif file in changed:
            one.warn(f"a kustomization changes Applications, and that is left out. {_BUILT}")
        elif file not in everything and any(other.parent in file.parents for other in kustomizations):
            name = str(dig(one.value, "metadata", "name"))
            one.warn("no kustomization lists {}, so Argo CD may not have deployed it. Check that you want it.", name)
    return [one for one in applications if one not in patches]


def _paths(file: Path, body: object, *keys: str) -> set[Path]:
    entries = [one for key in keys if isinstance(found := dig(body, key), list) for one in found]
    names = (one.get("path") if isinstance(one, dict) else one for one in entries)
    return {Path(os.path.normpath(file.parent / name)) for name in names if isinstance(name, str)}


def _changes_applications(body: object) -> bool:
    entries = [
        *maps_in(dig(body, "patches")),
        *maps_in(dig(body, "patchesJson6902")),
        *maps_in(dig(body, "replacements")),
    ]
    return bool(dig(body, "namePrefix") or dig(body, "nameSuffix")) or "Application" in str(entries)


def _below(files: list[Path], listed: dict[Path, set[Path]]) -> set[Path]:
    found, pending = set[Path](), list(files)
    while pending:
        new = listed.get(pending.pop(), set()) - found
        found |= new
        pending += [folder / name for folder in new for name in KUSTOMIZATION_FILES]
    return found
