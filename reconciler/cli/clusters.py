"""How a prompt names the cluster that it is about."""

from reconciler.api.objects import Json
from reconciler.kube.client import Client


def named(cluster: Client) -> str:
    connection = cluster.transport.connection
    return f"the cluster at {connection.host}" + (f" (context {connection.context})" if connection.context else "")


def target_of(target: Json, home: Client) -> str:
    """Takes a spec's `target`."""
    if name := target.get("cluster"):
        return f"the Cluster {name}, as listed in {named(home)}"
    return f"the cluster of {output}" if (output := target.get("kubeconfigFrom")) else named(home)
