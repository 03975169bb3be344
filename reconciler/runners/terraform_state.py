"""Where a component's state lives when its module names no backend: in Terraform's own Kubernetes backend."""

import base64
import gzip
import zlib

import orjson

from reconciler.api.objects import Json, Owner, digest
from reconciler.kube.cluster import SECRETS, Cluster
from reconciler.kube.lease import LEASES
from reconciler.kube.transport import ApiError
from reconciler.runners.labels import readable_name


def state_suffix(owner: Owner, component: str) -> str:
    # It becomes a label's value, and Terraform takes a number at its end for that of a chunk.
    return f"{readable_name(owner.name, component, length=50)}-r{digest(owner.spelled_out, component)[:8]}"


def state_secret(owner: Owner, component: str) -> str:
    return f"tfstate-default-{state_suffix(owner, component)}"


def lacks_state(cluster: Cluster, owner: Owner, component: str) -> bool:
    try:
        return cluster.get(SECRETS, owner.namespace, state_secret(owner, component)) is None
    except ApiError as error:
        if error.code != 403:  # A module with a backend of its own needs no such right.
            raise
        return False


def remove_state(cluster: Cluster, owner: Owner, component: str) -> bool:
    """After a destroy. Whether it is gone: a state that still lists a resource, or cannot be read, is kept."""
    name = state_secret(owner, component)
    if secret := cluster.get(SECRETS, owner.namespace, name):
        if not _is_empty(secret):
            return False
        cluster.delete(SECRETS, owner.namespace, name, resource_version=secret["metadata"]["resourceVersion"])
        cluster.delete(LEASES, owner.namespace, f"lock-{name}")
    return True


def _is_empty(secret: Json) -> bool:
    try:
        state = orjson.loads(gzip.decompress(base64.b64decode(secret["data"]["tfstate"])))
        return not any(one["mode"] == "managed" and one["instances"] for one in state["resources"] or ())
    except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
        return False
