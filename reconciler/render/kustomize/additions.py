"""A component's `kustomize` fields, merged into the kustomization at its path as Flux and Argo CD merge theirs."""

import os
from pathlib import Path
from typing import Any

from reconciler.api.objects import Json, dig
from reconciler.render.listing import Listing
from reconciler.render.request import Request

_KEYED_BY_NAME = ("images", "replicas")
_VERSION = ("newTag", "digest")
# Flux leaves these out of every source. They are YAML, and no manifests.
_NEVER_RESOURCES = {".sops.yaml", ".flux.yaml", ".goreleaser.yml", ".gitlab-ci.yml", ".travis.yml", ".drone.yml"}
_NEVER_RESOURCES |= {"appveyor.yml", "cloudbuild.yaml", "codeship-services.yml", "codeship-steps.yml"}


def generated(request: Request, folder: Path) -> Json:
    """For a folder that has no kustomization: its YAML files, and the kustomizations below it."""
    listing = Listing(request, folder)
    files = [path for path in listing.files if path.suffix != ".json" and not _is_for_a_tool(path.name)]
    return {"resources": [f"./{os.path.relpath(path, folder)}" for path in sorted(files + listing.kustomizations)]}


def _is_for_a_tool(name: str) -> bool:
    return name in _NEVER_RESOURCES or name.startswith(".argocd-source")


def merged(kustomization: Json, additions: Json) -> Json:
    """Lists are extended, maps are merged, and anything else is replaced."""
    result = dict(kustomization)
    for key, added in additions.items():
        own = result.get(key)
        if isinstance(own, list) and isinstance(added, list):
            result[key] = _by_name(own, added) if key in _KEYED_BY_NAME else own + added
        else:
            result[key] = own | added if isinstance(own, dict) and isinstance(added, dict) else added
    return result


def _by_name(own: list[Any], added: list[Any]) -> list[Any]:
    entries = list(own)
    for entry in added:
        name = dig(entry, "name")
        at = next((index for index, entry in enumerate(entries) if name and dig(entry, "name") == name), None)
        if at is None:
            entries.append(entry)
        else:  # An old digest would win over a new tag.
            stale = _VERSION if any(key in entry for key in _VERSION) else ()
            entries[at] = {key: value for key, value in entries[at].items() if key not in stale} | entry
    return entries
