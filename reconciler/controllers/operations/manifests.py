"""Keeps each Manifest's `localAvailable` in step with the LocalArtifactSets of its release."""

from reconciler.api.objects import Json, ObjectKey, Owner
from reconciler.controllers.operations import versions
from reconciler.controllers.operations.operation import ARTIFACT_SETS, MANIFESTS
from reconciler.controllers.settings import Settings
from reconciler.runtime.controller import DONE, Controller, Result
from reconciler.runtime.manager import Manager
from reconciler.runtime.writer import ResourceWriter

_UNTIL_LISTED = 0.25


class ManifestController:
    def __init__(self, manager: Manager, settings: Settings) -> None:
        self._settings, self._writer = settings, ResourceWriter(manager.cluster, MANIFESTS)
        self._manifests = manager.informer(MANIFESTS, optional=True)
        self._artifact_sets = manager.informer(ARTIFACT_SETS, optional=True)
        self._controller = manager.add(
            Controller(
                "manifests",
                self.reconcile,
                workers=1,
                log_context=lambda name: {"subject": str(Owner(MANIFESTS.kind, "", name))},
                clock=manager.clock,
            )
        )
        self._manifests.on_change(lambda key, _before, _after: self._enqueue(key.name))
        self._artifact_sets.on_change(self._artifact_set_changed)

    def reconcile(self, name: str) -> Result:
        if self._manifests.problem or self._artifact_sets.problem:
            return Result(after=_UNTIL_LISTED)
        if manifest := self._manifests.get("", name):
            merged = versions.local_available(manifest, self._artifact_sets.all())
            self._manifests.wrote(self._writer.merge_status(manifest, {"localAvailable": merged and merged.to_json()}))
        return DONE

    def _artifact_set_changed(self, _key: ObjectKey, _before: Json | None, _after: Json | None) -> None:
        for manifest in self._manifests.all():
            self._enqueue(manifest["metadata"]["name"])

    def _enqueue(self, name: str) -> None:
        if self._settings.is_ours(Owner(MANIFESTS.kind, "", name)):
            self._controller.enqueue(name)
