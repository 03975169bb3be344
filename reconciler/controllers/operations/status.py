"""All that is written to the resources. Nothing is sent when nothing would change."""

from dataclasses import dataclass, field
from typing import Any

import structlog

from reconciler.api.objects import Json, annotations_of, canonical, dig
from reconciler.api.operation import Phase
from reconciler.controllers.operations import versions
from reconciler.controllers.operations.cache import OperationCache
from reconciler.controllers.operations.operation import (
    ARTIFACT_SETS,
    FINALIZER,
    MANIFESTS,
    OPERATIONS,
    STARTED_ANNOTATION,
    Operation,
)
from reconciler.kube.client import CLUSTERS, Client
from reconciler.kube.discovery import Resource
from reconciler.masking import Masker, printable_lines

log = structlog.get_logger()

_LISTED = 20
_LOG_LINES, _LOG_CHARACTERS = 40, 4000
_LONGEST_MESSAGE = 4000


def tail(text: str) -> str | None:
    return "".join(text.splitlines(keepends=True)[-_LOG_LINES:])[-_LOG_CHARACTERS:] or None


@dataclass(frozen=True)
class Statuses:
    cluster: Client
    cache: OperationCache
    masker: Masker = field(default_factory=Masker)

    def note(self, operation: Operation, phase: Phase, reason: str, message: str, **more: Any) -> Operation:
        status = more | {
            "observedGeneration": operation.metadata["generation"],
            "sequence": operation.sequence,
            "phase": phase,
            "reason": reason,
            "message": printable_lines(self.masker.text(message))[:_LONGEST_MESSAGE],
        }
        if all(operation.status.get(name) == value for name, value in status.items()):
            return operation
        written = self._patch_exactly(operation, {"status": status}, "status")
        if phase != operation.status.get("phase"):
            log.info("operation", operation=operation.name, phase=phase, reason=reason)
        return written

    def hold(self, operation: Operation, held: bool, start: Json | None = None) -> Operation:
        """Also marks one that has started, or is about to, with how far it is."""
        status = start or operation.status
        marks = {STARTED_ANNOTATION: operation.mark_for(status)} if "digest" in status else {}
        if operation.is_held == held and marks.items() <= annotations_of(operation.body).items():
            return operation
        others = [name for name in operation.metadata.get("finalizers", ()) if name != FINALIZER]
        metadata = {"finalizers": others + [FINALIZER] * held, "annotations": marks}
        return self._patch_exactly(operation, {"metadata": metadata})

    def list_on_cluster(self, name: str) -> None:
        summaries = [operation.summary.to_json() for operation in self.cache.operations_on(name)]
        # A long queue must not push the one that runs off the list.
        listed = [summary for summary in summaries[:-_LISTED] if summary["phase"] == "Running"] + summaries[-_LISTED:]
        self._set(CLUSTERS, name, "operations", listed or None)

    def merge_into_manifest(self, name: str) -> None:
        if manifest := self.cache.find(MANIFESTS, name):
            merged = versions.local_available(manifest, self.cache.all_of(ARTIFACT_SETS))
            self._set(MANIFESTS, name, "localAvailable", merged and merged.to_json())

    def _set(self, resource: Resource, name: str, key: str, value: Any) -> None:
        body = self.cache.find(resource, name)
        if body and dig(body, "status", key) != value:
            self._patch(resource, name, {"status": {key: value}}, "status")

    def _patch_exactly(self, operation: Operation, patch: Json, subresource: str = "") -> Operation:
        """Refused unless the operation is still as it was read, so that an edit cannot slip in before the start."""
        metadata = patch.get("metadata", {}) | {"resourceVersion": operation.metadata["resourceVersion"]}
        return Operation(self._patch(OPERATIONS, operation.name, patch | {"metadata": metadata}, subresource))

    def _patch(self, resource: Resource, name: str, patch: Json, subresource: str) -> Json:
        stored = self.cluster.patch(resource, "", name, canonical(patch), subresource=subresource)
        self.cache.wrote(stored)
        return stored
