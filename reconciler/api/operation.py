"""The ClusterOperation resource: one run of Kubespray's playbooks on a Cluster's hosts. The fields are Kubean's."""

from typing import Annotated, Literal

from pydantic import Field

from reconciler.api.cluster import NamespacedRef
from reconciler.api.model import FreeForm, Model, Text

Phase = Literal["Pending", "Running", "Succeeded", "Failed"]

FIXED_ONCE_STARTED = {
    "rule": "!has(oldSelf.status) || !has(oldSelf.status.digest) || self.spec == oldSelf.spec",
    "message": "an operation cannot be edited once it has started. Create one under a new name",
    "fieldPath": ".spec",
}


class Action(Model):
    """A playbook or a shell script."""

    action_type: Literal["playbook", "shell"]
    """Which of the two it is."""
    action: Text
    """A playbook under `/kubespray`, such as `cluster.yml`, or shell commands. From a ConfigMap, it is the key."""
    action_source: Literal["builtin", "configmap"] = "builtin"
    """Whether the image has it, or `actionSourceRef`."""
    action_source_ref: NamespacedRef | None = None
    """The ConfigMap that holds it."""
    extra_args: str = ""
    """More arguments for the playbook or the ConfigMap's script, quoted as in a shell. Nothing in them is expanded."""


class OperationSpec(Action):
    """What runs, and on which cluster. It cannot be edited once it has started."""

    cluster: Text
    """The Cluster whose inventory, variables and key it uses."""
    image: Text
    """An image with `ansible-playbook` and `/kubespray`, such as Kubean's `spray-job`."""
    pre_hook: list[Action] = Field(default_factory=list)
    """What runs before the action, in order."""
    post_hook: list[Action] = Field(default_factory=list)
    """What runs after it, unless something has failed."""
    resources: FreeForm
    """The container's `requests` and `limits`."""
    active_deadline_seconds: Annotated[int, Field(ge=0)] | None = None
    """How long it may run, not counting its time in the queue. Without it, or with 0, a day."""


class OperationStatus(Model):
    """How far an operation is."""

    observed_generation: int | None = None
    """The generation that was last looked at."""
    phase: Phase | None = None
    """One that is `Failed` and has no `startTime` was refused."""
    reason: str | None = None
    """Why, in one word."""
    message: str | None = None
    """Why, for a person."""
    sequence: int | None = None
    """Orders the operations that were created within one second."""
    digest: str | None = None
    """Of the spec that was started."""
    job_ref: NamespacedRef | None = None
    """Its Job, which is removed when it has ended."""
    start_time: str | None = None
    """When it left the queue."""
    end_time: str | None = None
    """When it was seen to have ended."""
    log: str | None = None
    """The last lines of its log, masked. `reconciler logs clusteroperation/NAME` has more."""
