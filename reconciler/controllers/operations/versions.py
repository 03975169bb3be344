"""Which versions a Kubespray release and an air-gapped site can install, and whether an operation keeps to them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from reconciler.api import artifacts
from reconciler.api.artifacts import ArtifactSetSpec, Docker, LocalAvailable, ManifestSpec, Software
from reconciler.api.objects import Json, annotations_of, labels_of
from reconciler.controllers.operations.inputs import GROUP_VARS, HOSTS, Snapshot, settings_in
from reconciler.errors import InvalidInputError, raise_any

_SHOWN = 6
# Kubespray turns these into a number by itself.
_CHANNELS = ("latest", "stable", "edge")


class VersionError(InvalidInputError):
    reason = "VersionNotAvailable"


def local_available(manifest: Json, sets: Iterable[Json]) -> LocalAvailable | None:
    specs = [_spec_of(artifact_set) for artifact_set in sets if _release_of(artifact_set) == _release_of(manifest)]
    if not specs:
        return None
    components = _merged((software.name, software.version_range) for spec in specs for software in spec.items)
    docker = _merged((package.os, package.version_range) for spec in specs for package in spec.docker)
    return LocalAvailable(
        components=[Software(name=name, version_range=versions) for name, versions in components.items()],
        docker=[Docker(os=name, version_range=versions) for name, versions in docker.items()],
    )


def check(operation: Json, snapshot: Snapshot, manifests: list[Json], sets: list[Json]) -> None:
    """When nothing says which release the image has, a version that any Manifest allows will do."""
    candidates = [Offer.of(manifest, sets) for manifest in _manifests_for(operation, manifests)]
    errors = []
    for place, variable, version in _asked_for(snapshot):
        objections = [offer.objection(variable.removesuffix("_version"), version) for offer in candidates]
        if objections and all(objections):
            errors.append(VersionError(f"{variable} {version} {objections[-1]}", place=place))
    raise_any(errors)


@dataclass(frozen=True)
class Offer:
    manifest: str
    supported: dict[str, list[str]]
    local: dict[str, list[str]]

    @classmethod
    def of(cls, manifest: Json, sets: list[Json]) -> Self:
        name, local = manifest["metadata"]["name"], local_available(manifest, sets)
        spec = ManifestSpec.parse(manifest["spec"], place=f"Manifest {name}")
        return cls(name, _ranges(spec), _ranges(local) if local else {})

    def objection(self, component: str, version: str) -> str | None:
        for ranges, what in (
            (self.supported, f"is outside the range of the Manifest {self.manifest}"),
            (self.local, f"is in no LocalArtifactSet for the Manifest {self.manifest}"),
        ):
            if (allowed := ranges.get(component)) and _plain(version) not in map(_plain, allowed):
                more = f" or one of {len(allowed) - _SHOWN} older ones" if len(allowed) > _SHOWN else ""
                return f"{what}. Use {', '.join(allowed[:_SHOWN])}{more}"
        return None


def _manifests_for(operation: Json, manifests: list[Json]) -> list[Json]:
    if release := labels_of(operation).get(artifacts.RELEASE_LABEL):
        labelled = [manifest for manifest in manifests if _release_of(manifest) == release]
        if not labelled:
            raise VersionError(f"no Manifest has the label {artifacts.RELEASE_LABEL}={release}")
        return labelled
    tag = operation["spec"]["image"].partition("@")[0].rpartition("/")[2].partition(":")[2]
    return [manifest for manifest in manifests if tag and tag in _tags_of(manifest)] or manifests


def _tags_of(manifest: Json) -> tuple[str | None, ...]:
    spec, commit = manifest["spec"], annotations_of(manifest).get(artifacts.COMMIT_ANNOTATION)
    return spec.get("kubeanVersion"), spec.get("kubesprayVersion"), commit and f"{_release_of(manifest)}-{commit}"


def _asked_for(snapshot: Snapshot) -> Iterator[tuple[str, str, str]]:
    """What each playbook will see: `extraArgs` override the variables' file, and that the inventory."""
    for step in (step for step in snapshot.steps if step.action.action_type == "playbook"):
        layers = [(GROUP_VARS, snapshot.variables), *((f"{step.place}.extraArgs", layer) for layer in step.extra_vars)]
        settled = {name: (place, name, value) for place, layer in layers for name, value in layer.items()}
        of_hosts = [(HOSTS, name, value) for name, value in settings_in(snapshot.inventory) if name not in settled]
        for place, name, value in (*settled.values(), *of_hosts):
            is_literal = isinstance(value, str) and value and "{{" not in value and value not in _CHANNELS
            if name.endswith("_version") and is_literal:
                yield place, name, value


def _ranges(source: ManifestSpec | LocalAvailable) -> dict[str, list[str]]:
    """The hosts' operating systems are not known before the run, so any one's Docker will do."""
    docker = (("docker", package.version_range) for package in source.docker)
    return _merged([*((component.name, component.version_range) for component in source.components), *docker])


def _merged(ranges: Iterable[tuple[str, list[str]]]) -> dict[str, list[str]]:
    """Newest first, and one spelling of each."""
    found: dict[str, dict[str, str]] = {}
    for name, versions in sorted(ranges):
        found[name] = {_plain(version): version for version in versions} | found.get(name, {})
    return {name: sorted(versions.values(), key=_age, reverse=True) for name, versions in found.items()}


def _age(version: str) -> tuple[list[int], str]:
    return [int(number) for number in re.findall("[0-9]{1,9}", version)], version


def _plain(version: str) -> str:
    return version.removeprefix("v")


def _release_of(body: Json) -> str:
    return str(labels_of(body).get(artifacts.RELEASE_LABEL, artifacts.DEFAULT_RELEASE))


def _spec_of(artifact_set: Json) -> ArtifactSetSpec:
    return ArtifactSetSpec.parse(artifact_set["spec"], place=f"LocalArtifactSet {artifact_set['metadata']['name']}")
