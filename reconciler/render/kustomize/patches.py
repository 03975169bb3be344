"""A component's `patches`, applied by kustomize to objects of any origin."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reconciler.api.objects import Json, Manifest, annotations_of, dig
from reconciler.api.overrides import Patch
from reconciler.errors import InvalidInputError, ReconcilerError
from reconciler.render import placeholders
from reconciler.render.inputs import Inputs
from reconciler.render.kustomize.failures import explain
from reconciler.render.kustomize.tool import run_kustomize
from reconciler.render.manifests import manifests_of
from reconciler.render.process import ToolFailedError, tool_version
from reconciler.render.yaml_reader import Document, read_documents
from reconciler.render.yaml_writer import dump

# kustomize keeps annotations under this prefix even when a patch replaces them all.
_TAG = "internal.config.kubernetes.io/reconciler-"
_POSITION = f"{_TAG}position"
_LITERAL = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class _PatchStep:
    place: str
    values: list[Any] = field(repr=False)
    target: Json | None

    def may_touch(self, body: Json) -> bool:
        """Only ever rules an object out. kustomize does the real matching."""
        if any(dig(operation, "path") in ("/metadata/name", "/metadata") for operation in self._operations()):
            # After a rename, kustomize mends the references in other objects.
            return True
        wanted = [(dig(value, "kind"), dig(value, "metadata", "name")) for value in self.values]
        if self.target is not None:
            wanted = [(self.target.get("kind"), self.target.get("name"))]
        return any(
            _may_equal(kind, body["kind"]) and _may_equal(name, body["metadata"]["name"]) for kind, name in wanted
        )

    def _operations(self) -> list[Any]:
        return [operation for value in self.values if isinstance(value, list) for operation in value]


class Patches:
    def __init__(self, inputs: Inputs, folder: Path) -> None:
        self._inputs = inputs
        self._patches = inputs.request.component.patches
        self._files = {patch.path: inputs.read(folder / patch.path) for patch in self._patches if patch.path}

    def fingerprint(self) -> str | None:
        return tool_version("kustomize") if self._patches else None

    def apply(self, manifests: Sequence[Manifest]) -> list[Manifest]:
        steps = [self._step(number, patch) for number, patch in enumerate(self._patches)]
        # kustomize's time grows with the square of the number of objects, so it gets only those in question.
        sent = {
            index: found for index, found in enumerate(manifests) if any(step.may_touch(found.body) for step in steps)
        }
        bodies = self._run(sent, steps) if steps else []
        for number, step in enumerate(steps):
            if step.target is not None and not _matched(number, bodies):
                self._require_match(sent, steps[: number + 1])
        patched = dict(_untagged(body, sent) for body in bodies)
        return [
            patched.get(index, found) for index, found in enumerate(manifests) if index in patched or index not in sent
        ]

    def _step(self, number: int, patch: Patch) -> _PatchStep:
        file, scope = self._files.get(patch.path or ""), self._inputs.request.scope
        place = file.name if file else f"patches[{number}]"
        documents = self._inputs.documents(file) if file else read_documents((patch.patch or "").encode(), place)
        values = [document.value for document in documents]
        if not values:
            raise InvalidInputError("the patch is empty", place=place)
        if file and scope:
            values = placeholders.fill(values, scope, place)
        return _PatchStep(place, values, patch.target.to_json() if patch.target else None)

    def _require_match(self, sent: dict[int, Manifest], steps: list[_PatchStep]) -> None:
        """A deleted object takes its tag along, so look again just before the patch."""
        if not _matched(len(steps) - 1, _build(sent, _entries(steps)[:-1])):
            wanted = ", ".join(f"{key} {value}" for key, value in (steps[-1].target or {}).items())
            raise InvalidInputError(f"the patch matches no object. Its target is: {wanted}", place=steps[-1].place)

    def _run(self, sent: dict[int, Manifest], steps: list[_PatchStep]) -> list[Json]:
        try:
            return _build(sent, _entries(steps))
        except ToolFailedError as failure:
            raise self._blame(sent, steps, failure) from None

    def _blame(self, sent: dict[int, Manifest], steps: list[_PatchStep], failure: ToolFailedError) -> ReconcilerError:
        """kustomize does not say which patch failed, so find the shortest run that does."""
        culprit = steps[-1]
        for count in range(1, len(steps)):
            try:
                _build(sent, _entries(steps[:count]))
            except ToolFailedError as earlier:
                culprit, failure = steps[count - 1], earlier
                break
        return explain(failure.stderr, culprit.place, sent.values(), self._inputs.request.masker)


def _may_equal(pattern: Any, text: str) -> bool:
    return not (isinstance(pattern, str) and _LITERAL.fullmatch(pattern)) or pattern == text


def _entries(steps: list[_PatchStep]) -> list[Json]:
    """kustomize says nothing when a target matches nothing, so a patch of ours first tags what it matches."""
    entries: list[Json] = []
    for number, step in enumerate(steps):
        if step.target is None:
            entries.append({"patch": dump(step.values)})
            continue
        tag = {"op": "add", "path": f"/metadata/annotations/{_TAG.replace('/', '~1')}{number}", "value": "matched"}
        entries += [{"patch": dump(values), "target": step.target} for values in ([[tag]], step.values)]
    return entries


def _matched(number: int, bodies: list[Json]) -> bool:
    return any(f"{_TAG}{number}" in annotations_of(body) for body in bodies)


def _build(sent: dict[int, Manifest], entries: list[Json]) -> list[Json]:
    files = {
        "kustomization.yaml": dump([{"resources": ["objects.yaml"], "patches": entries}]).encode(),
        "objects.yaml": dump(_tagged(manifest.body, index) for index, manifest in sent.items()).encode(),
    }
    return [document.value for document in read_documents(run_kustomize(files), "patches")]


def _tagged(body: Json, position: int) -> Json:
    annotations = {**annotations_of(body), _POSITION: str(position)}
    return {**body, "metadata": {**body["metadata"], "annotations": annotations}}


def _untagged(body: Json, sent: dict[int, Manifest]) -> tuple[int, Manifest]:
    annotations = body["metadata"].pop("annotations", None) or {}
    if not (position := str(annotations.get(_POSITION))).isdecimal() or int(position) not in sent:
        raise InvalidInputError(
            "a patch replaces an object's whole metadata. Patch its fields instead.", place="patches"
        )
    if kept := {key: value for key, value in annotations.items() if not key.startswith(_TAG)}:
        body["metadata"]["annotations"] = kept
    origin = sent[int(position)].origin
    try:
        manifests_of([Document(body, 0)], "")
    except InvalidInputError as error:
        raise InvalidInputError(f"once patched, {error.message}", place=str(origin)) from None
    return int(position), Manifest(body, origin)
