"""Applications are read from their files, so one that a kustomization changes or leaves out needs a word."""

import os
from pathlib import Path

from reconciler.api.objects import dig, maps_in
from reconciler.importers.fields import InputField
from reconciler.render.markers import KUSTOMIZATION_FILES

_BUILT = "Use: kustomize build OVERLAY | reconciler import -"


def without_patches(applications: list[InputField], documents: list[InputField]) -> list[InputField]:
    """Warns of those that Argo CD may have got in another form, or not at all."""
    kustomizations = {
        document.reading.file.resolve(): document.value
        for document in documents
        if document.reading.file.name in KUSTOMIZATION_FILES
    }
    listed = {file: _paths(file, body, "resources", "bases", "components") for file, body in kustomizations.items()}
    patch_files = {
        file: _paths(file, body, "patches", "patchesStrategicMerge") for file, body in kustomizations.items()
    }
    patches = {
        application
        for application in applications
        if any(application.reading.file.resolve() in files for files in patch_files.values())
    }
    patching = [
        file
        for file, body in kustomizations.items()
        if any(patch.reading.file.resolve() in patch_files[file] for patch in patches) or _changes_applications(body)
    ]
    everything, changed = set().union(*listed.values()), _below(patching, listed)
    for application in applications:
        file = application.reading.file.resolve()
        if application in patches:
            application.take()
        elif file in changed:
            application.warn(f"a kustomization changes Applications, and that is left out. {_BUILT}")
        elif file not in everything and any(
            other_kustomization.parent in file.parents for other_kustomization in kustomizations
        ):
            name = str(dig(application.value, "metadata", "name"))
            application.warn(
                "no kustomization lists {}, so Argo CD may not have deployed it. Check that you want it.", name
            )
    return [application for application in applications if application not in patches]


def _paths(file: Path, body: object, *keys: str) -> set[Path]:
    entries = [entry for key in keys if isinstance(found := dig(body, key), list) for entry in found]
    names = (entry.get("path") if isinstance(entry, dict) else entry for entry in entries)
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
