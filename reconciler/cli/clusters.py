"""How a prompt names the cluster that it is about."""

from reconciler.api.environment import Target
from reconciler.kube.cluster import Cluster


def named(cluster: Cluster) -> str:
    return f"the cluster at {cluster.transport.connection.host}"


def target_of(target: Target, home: Cluster) -> str:
    if target.cluster:
        return f"the Cluster {target.cluster}, as listed in {named(home)}"
    return f"the cluster of {target.kubeconfig_from}" if target.kubeconfig_from else named(home)
