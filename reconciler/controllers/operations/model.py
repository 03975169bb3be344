"""A ClusterOperation as the API server holds it."""

from dataclasses import dataclass

from reconciler.api.cluster import OperationSummary
from reconciler.api.names import API_VERSION, GROUP
from reconciler.api.objects import Json, Owner, digest
from reconciler.api.operation import OperationSpec
from reconciler.controllers.operations.script import headline
from reconciler.kube.discovery import Resource
from reconciler.runners.model import RunKey

OPERATIONS = Resource(API_VERSION, "ClusterOperation", "clusteroperations", False)
MANIFESTS = Resource(API_VERSION, "Manifest", "manifests", False)
ARTIFACT_SETS = Resource(API_VERSION, "LocalArtifactSet", "localartifactsets", False)
FINALIZER = f"{GROUP}/operation"
RUN_ACTION = "operation"


@dataclass(frozen=True)
class Operation:
    body: Json

    @property
    def metadata(self) -> Json:
        return dict(self.body["metadata"])

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def cluster(self) -> str:
        return str(self.body["spec"]["cluster"])

    @property
    def spec(self) -> OperationSpec:
        return OperationSpec.parse(self.body["spec"], place="spec")

    @property
    def status(self) -> Json:
        return self.body.get("status") or {}

    @property
    def digest(self) -> str:
        return digest(self.body["spec"])

    @property
    def run_key(self) -> RunKey:
        """With the cluster for its component, so that one selector finds all that runs on a cluster."""
        return RunKey(Owner(OPERATIONS.kind, "", self.name), self.cluster, RUN_ACTION, self.metadata["uid"])

    @property
    def sequence(self) -> int:
        """A creation time has whole seconds. Within one, the version that we first saw tells which came first."""
        return int(self.status.get("sequence") or self.metadata["resourceVersion"])

    @property
    def turn(self) -> tuple[str, int]:
        return self.metadata["creationTimestamp"], self.sequence

    @property
    def is_being_deleted(self) -> bool:
        return "deletionTimestamp" in self.metadata

    @property
    def is_held(self) -> bool:
        return FINALIZER in self.metadata.get("finalizers", ())

    @property
    def is_running(self) -> bool:
        return self.status.get("phase") == "Running"

    @property
    def is_waiting(self) -> bool:
        """One that was refused has not run, so an edit gives it another chance."""
        if self.is_being_deleted or "digest" in self.status:
            return False
        return (
            self.status.get("phase") != "Failed" or self.status.get("observedGeneration") != self.metadata["generation"]
        )

    @property
    def summary(self) -> OperationSummary:
        return OperationSummary(
            name=self.name,
            action=headline(self.body["spec"]["action"]),
            phase=self.status.get("phase", "Pending"),
            start_time=self.status.get("startTime"),
            end_time=self.status.get("endTime"),
        )
