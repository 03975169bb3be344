"""Flux's ArtifactGenerator, followed from a folder of an artifact back to the source that it was copied from."""

import posixpath
import re
from pathlib import PurePosixPath
from typing import Any

from reconciler.api.objects import dig
from reconciler.importers.conversion import Conversion
from reconciler.importers.fields import InputField
from reconciler.importers.repositories import inner_path

_GROUP = r"source\.extensions\.fluxcd\.io"
_FROM = re.compile(r"@([^/]+)/((?:[^/*?{\[]+/)*)\*\*")
_TO = re.compile(r"@artifact/((?:[^/]+/)*)")


def source_of(kustomization: InputField, conversion: Conversion) -> tuple[InputField, str]:
    """The reference to the source that has its files, and their path there."""
    reference, path = kustomization["spec"]["sourceRef"], inner_path(kustomization["spec"]["path"].text())
    namespace = reference["namespace"].text(kustomization["metadata"]["namespace"].text())
    is_generated = reference["kind"].text() == "ExternalArtifact"
    return (is_generated and _traced(reference, namespace, path, conversion)) or (reference, path)


def _traced(reference: InputField, namespace: str, path: str, conversion: Conversion) -> tuple[InputField, str] | None:
    """The generator's reference to the source, and the folder's path there."""
    name = reference["name"].text()
    generators = conversion.all_of(_GROUP, "ArtifactGenerator", namespace, near=reference)
    made = (
        (generator, artifact) for generator in generators for artifact in _listed(generator.value, "spec", "artifacts")
    )
    generator, artifact = next((pair for pair in made if dig(pair[1], "name") == name), (None, None))
    if generator is None or not (origin := _origin(_listed(artifact, "copy"), path)):
        return None
    alias, root = origin
    source = next((source for source in generator["spec"]["sources"].items() if source["alias"].text() == alias), None)
    if source is None:
        return None
    generator.take()
    return source, inner_path(posixpath.join(root, path))


def _origin(copies: list[Any], path: str) -> tuple[str, str] | None:
    """Only if whole folders of one source keep their places, since `../base` has to lead where it did."""
    origins, is_copied = set(), False
    for copy in copies:
        source, target = _FROM.fullmatch(str(dig(copy, "from"))), _TO.fullmatch(str(dig(copy, "to")))
        if not source or not target or copy.keys() != {"from", "to"} or not f"/{source[2]}".endswith(f"/{target[1]}"):
            return None
        origins.add((source[1], source[2].removesuffix(target[1])))
        is_copied |= PurePosixPath(path).is_relative_to(target[1])
    return origins.pop() if len(origins) == 1 and is_copied else None


def _listed(value: Any, *path: str) -> list[Any]:
    return found if isinstance(found := dig(value, *path), list) else []
