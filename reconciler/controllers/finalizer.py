"""Holds an instance, or an Environment with `deletionPolicy: destroy`, until its objects are gone."""

from reconciler.api.names import DESTROY_FINALIZER
from reconciler.api.objects import canonical
from reconciler.controllers.managed import Managed
from reconciler.kube.client import NAMESPACES, SECRETS
from reconciler.kube.transport import ApiError


def is_held(managed: Managed) -> bool:
    return DESTROY_FINALIZER in (managed.body["metadata"].get("finalizers") or ())


def set_held(managed: Managed, held: bool) -> bool:
    """False if the resource turns out to be gone."""
    cluster, owner = managed.services.cluster, managed.owner
    if held == is_held(managed):
        return True
    # The copy from the watch may be behind, and the list is replaced as a whole.
    live = cluster.get(managed.resource, owner.namespace, owner.name)
    if live is None or live["metadata"]["uid"] != managed.uid:
        return False
    others = [name for name in live["metadata"].get("finalizers", ()) if name != DESTROY_FINALIZER]
    metadata = {
        "finalizers": others + [DESTROY_FINALIZER] * held,
        "resourceVersion": live["metadata"]["resourceVersion"],
    }
    cluster.patch(managed.resource, owner.namespace, owner.name, canonical({"metadata": metadata}))
    return True


def namespace_is_terminating(managed: Managed) -> bool:
    """Deleting a namespace is no order to destroy what its Environments deployed elsewhere."""
    cluster, name = managed.services.cluster, managed.owner.namespace
    try:
        namespace = cluster.get(NAMESPACES, "", name)
    except ApiError as error:
        if error.code != 403:
            raise
        return _refuses_new_objects(managed)
    return namespace is None or "deletionTimestamp" in namespace["metadata"]


def _refuses_new_objects(managed: Managed) -> bool:
    """For a daemon that may not read Namespaces."""
    namespace, name = managed.owner.namespace, f"reconciler-probe-{managed.owner.id}"
    probe = canonical({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
    try:
        managed.services.cluster.patch(SECRETS, namespace, name, probe, how="apply", dry_run=True)
    except ApiError as error:
        if "being terminated" not in error.message:
            raise
        return True
    return False
