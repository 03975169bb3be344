"""A kustomization as objects."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from reconciler.api.objects import SECRET, Json, Manifest, ObjectKey, digest
from reconciler.errors import InvalidInputError, ReconcilerError
from reconciler.render import limits
from reconciler.render.confine import inside
from reconciler.render.document import for_tools
from reconciler.render.inputs import Inputs
from reconciler.render.kustomize import remotes
from reconciler.render.kustomize.failures import explain, is_duplicate, refused_key
from reconciler.render.kustomize.generated import rehashed
from reconciler.render.kustomize.layout import Copy, Layout
from reconciler.render.kustomize.origins import Origins, asking_for_origins
from reconciler.render.kustomize.tool import run_kustomize
from reconciler.render.manifests import manifests_of
from reconciler.render.process import ToolFailedError, tool_version
from reconciler.render.request import Rendered
from reconciler.render.yaml_reader import Document, read_documents
from reconciler.render.yaml_writer import dump

_ENTERED = re.compile(r"/(kustomization-\d+)': ")
# kustomize cuts only at a line of --- that stands alone between line feeds.
_ODD_SEPARATOR = re.compile(r"\n---[ \t]+[^#\s]|(?:\x85|\u2028|\u2029)---|---[ \t]*[\x85\u2028\u2029]")
_BAD_KEY = re.compile(r"mapping key .* already defined|unsupported type: map\[interface")
# Raise it when the same files reach kustomize in another form, so that recorded renders are not reused.
_STAGING_RULES = 2


class Kustomization:
    def __init__(self, inputs: Inputs, path: Path, added: Json | None = None) -> None:
        self.folder = inside(inputs.request, path)
        self._inputs = inputs
        self._layout = Layout(inputs, self.folder, added)
        self._top = self._layout.copies[f"{self._layout.top}/kustomization.yaml"]
        self._output: bytes | None = None
        self._resources: dict[str, list[Manifest]] = {}
        self._flaws: dict[str, InvalidInputError] = {}
        self.name = self._top.file.name
        self.bases = set(self._layout.folders) - {self.folder}
        self.is_component = any(value.get("kind") == "Component" for value in self._top.rewritten or ())

    @property
    def can_move(self) -> bool:
        return not all(map(remotes.is_pinned, self._layout.remotes))

    def fingerprint(self) -> str:
        """Only a build shows whether a remote base, or one that it names in turn, has moved."""
        built = hashlib.sha256(self._build()).hexdigest() if self.can_move else None
        return digest(_STAGING_RULES, tool_version("kustomize"), built)

    def render(self) -> Rendered:
        documents = read_documents(self._build(), self.name)
        origins = Origins(self._layout, self._resources)
        manifests = []
        for document in documents:
            origin = origins.take(document.value)
            try:
                manifests += [Manifest(found.body, origin) for found in manifests_of([Document(document.value, 0)], "")]
            except InvalidInputError as error:
                patched = InvalidInputError(f"once the object from {origin} is built, {error.message}", place=self.name)
                raise self._flaws.get(origin.file) or patched from None
        scope = self._inputs.request.scope
        return Rendered(tuple(rehashed(manifests, scope) if scope else manifests))

    def _build(self) -> bytes:
        if self._output is None:
            files = {staged: self._content(staged, copy) for staged, copy in self._layout.copies.items()}
            # kustomize's time grows with the square of their number, so it would only run into its timeout.
            if sum(map(len, self._resources.values())) > limits.OBJECTS:
                raise InvalidInputError(f"holds {limits.TOO_MANY_OBJECTS}", place=self.name)
            try:
                self._output = run_kustomize(files, self._layout.top, self._inputs.request.hosts.git)
            except ToolFailedError as failure:
                raise self._explain(failure.stderr) from None
        return self._output

    def _content(self, staged: str, copy: Copy) -> bytes:
        if copy.rewritten is not None:
            return dump(map(asking_for_origins, copy.rewritten) if copy is self._top else copy.rewritten).encode()
        content = self._inputs.content(copy.file)
        if not copy.file.verbatim:
            content = for_tools(content, copy.file.name)
        if not copy.file.parsed:
            return content
        # Our reader names the line and the cause of a syntax error, and takes JSON streams.
        documents = self._inputs.documents(copy.file)
        is_json = content.lstrip().startswith(b"{") and copy.is_resource
        if is_json or (documents and _ODD_SEPARATOR.search(documents[0].source)):
            content = dump(document.value for document in documents).encode()
        if copy.is_resource:
            self._resources[staged] = self._declared_in(documents, copy.file.name)
        return content

    def _declared_in(self, documents: list[Document], file: str) -> list[Manifest]:
        """A flaw counts only if it outlasts the build: kustomize mends some, such as a number in an annotation."""
        manifests = []
        for document in documents:
            try:
                # Finding a flaw's line parses the source again, which is worth it only for the first.
                manifests += manifests_of([replace(document, source="") if file in self._flaws else document], file)
            except InvalidInputError as flaw:
                self._flaws.setdefault(file, flaw)
        for manifest in manifests:
            if ObjectKey.of(manifest.body).group_kind == SECRET:
                self._inputs.request.masker.learn_secret(manifest.body)
        return manifests

    def _explain(self, stderr: str) -> ReconcilerError:
        copies, place = self._layout.copies, self.name
        if _BAD_KEY.search(stderr):
            files = (copy.file for copy in copies.values() if copy.file.parsed and copy.rewritten is None)
            if refusal := next(
                filter(None, (refused_key(self._inputs.content(file), file.name) for file in files)), None
            ):
                return refusal
        if not is_duplicate(stderr):
            named = (copy.file.name for staged, copy in copies.items() if staged.partition("/")[2] in stderr)
            if flaw := next((self._flaws[file] for file in named if file in self._flaws), None):
                return flaw
            # The error lists the folders that kustomize went into, the innermost last.
            entered = (copies.get(f"{folder}/kustomization.yaml") for folder in reversed(_ENTERED.findall(stderr)))
            place = next((copy.file.name for copy in entered if copy), place)
        declared = [manifest for manifests in self._resources.values() for manifest in manifests]
        return explain(stderr, place, declared, self._inputs.request.masker)
