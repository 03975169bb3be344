"""Where a component's state lives when its module names no backend: in Terraform's own Kubernetes backend."""

import base64
import gzip
import io
import zlib
from typing import IO

import orjson

from reconciler.api.objects import Json, Owner, digest
from reconciler.kube.cluster import SECRETS, Cluster
from reconciler.kube.lease import LEASES
from reconciler.kube.transport import ApiError
from reconciler.runners.labels import readable_name

# A Secret can unpack to a gigabyte. What is cut off here counts as unreadable.
_LARGEST_STATE = 32 * 2**20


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


def resources_in_state(cluster: Cluster, owner: Owner, component: str) -> int:
    """As far as can be told: a state in another backend, or one that cannot be read, gives none."""
    try:
        secret = cluster.get(SECRETS, owner.namespace, state_secret(owner, component))
    except ApiError as error:
        if error.code != 403:
            raise
        return 0
    return (_count_resources(secret) if secret else 0) or 0


def state_with_resources(cluster: Cluster, owner: Owner, component: str) -> str:
    """The name of a Secret in which this component's state lists resources, in whichever workspace."""
    selector = f"tfstateSecretSuffix={state_suffix(owner, component)}"
    try:
        found = list(cluster.objects(SECRETS, owner.namespace, selector))
    except ApiError as error:
        if error.code != 403:
            raise
        return ""
    return next((str(one["metadata"]["name"]) for one in found if _count_resources(one)), "")


def remove_state(cluster: Cluster, owner: Owner, component: str) -> bool:
    """After a destroy. Whether it is gone: a state that still lists a resource, or cannot be read, is kept."""
    name = state_secret(owner, component)
    if secret := cluster.get(SECRETS, owner.namespace, name):
        if _count_resources(secret) != 0:
            return False
        cluster.delete(SECRETS, owner.namespace, name, resource_version=secret["metadata"]["resourceVersion"])
        cluster.delete(LEASES, owner.namespace, f"lock-{name}")
    return True


def _count_resources(secret: Json) -> int | None:
    try:
        with gzip.open(io.BytesIO(base64.b64decode(secret["data"]["tfstate"]))) as packed:
            return count_resources(packed)
    except (KeyError, TypeError, ValueError):
        return None


def count_resources(file: IO[bytes] | gzip.GzipFile) -> int | None:
    """None for what is no state."""
    try:
        state = orjson.loads(file.read(_LARGEST_STATE))
        return sum(len(one["instances"] or ()) for one in state["resources"] or () if one["mode"] == "managed")
    except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
        return None
