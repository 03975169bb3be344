"""Reads the Freezes, and the labels by which they select namespaces."""

from collections.abc import Mapping

from reconciler.api.objects import Json, labels_of
from reconciler.kube.client import FREEZES, NAMESPACES, Client
from reconciler.kube.transport import ApiError


def list_freezes(cluster: Client) -> list[Json]:
    """A cluster without their CRD is known to have none."""
    try:
        return list(cluster.objects(FREEZES))
    except ApiError as error:
        # RBAC refuses before the server looks for the kind.
        is_absent = error.code == 403 and FREEZES.group_kind not in cluster.discovery.catalogue(max_age=5).preferred()
        if error.code == 404 or is_absent:
            return []
        raise


def namespace_labels(cluster: Client, name: str) -> Mapping[str, str]:
    """One that is yet to be created has the label that the server gives to each."""
    live = cluster.get(NAMESPACES, "", name)
    return labels_of(live) if live else {"kubernetes.io/metadata.name": name}
