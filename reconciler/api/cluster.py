"""The Cluster resource: another cluster that Environments deploy to, and that operations work on."""

from pydantic import Field

from reconciler.api.model import Model, Text
from reconciler.api.selector import Selector
from reconciler.api.status import Condition


class NamespacedRef(Model):
    """A Secret or ConfigMap in any namespace."""

    namespace: Text
    """Its namespace."""
    name: Text
    """Its name."""


class ClusterSpec(Model):
    """How a cluster is reached, and by whom."""

    kubeconf_ref: NamespacedRef | None = None
    """A Secret, or else a ConfigMap, with a kubeconfig under `config`, `kubeconfig`, `value` or its only key."""
    allowed_namespaces: Selector | None = None
    """The namespaces whose Environments may target it. The daemon's own always may."""
    hosts_conf_ref: NamespacedRef | None = None
    """For operations: a ConfigMap with the inventory under `hosts.yml`."""
    vars_conf_ref: NamespacedRef | None = None
    """For operations: a ConfigMap with Kubespray's variables under `group_vars.yml`."""
    ssh_auth_ref: NamespacedRef | None = None
    """For operations: a Secret with the key under `ssh-privatekey`."""


class OperationSummary(Model):
    """An operation on a cluster."""

    name: str
    """The ClusterOperation."""
    action: str
    """What it runs."""
    phase: str
    """How far it is."""
    start_time: str | None = None
    """When it started."""
    end_time: str | None = None
    """When it ended."""


class ClusterStatus(Model):
    """What the daemon last saw of a cluster."""

    observed_generation: int | None = None
    """The generation that was last looked at."""
    conditions: list[Condition] = Field(default_factory=list)
    """`Reachable`: its API server answers to the kubeconfig."""
    version: str | None = None
    """Its Kubernetes version."""
    operations: list[OperationSummary] = Field(default_factory=list)
    """Its latest operations, oldest first."""
