"""Where a component's state lives when its module names no backend: in Terraform's own Kubernetes backend."""

import base64
import gzip
import io
import zlib
from typing import IO

import orjson

from reconciler.api.objects import Json, Owner, digest
from reconciler.kube.client import SECRETS, Client
from reconciler.kube.lease import LEASES
from reconciler.kube.transport import ApiError
from reconciler.runners.labels import readable_name

SUFFIX_LABEL = "tfstateSecretSuffix"
# A Secret can unpack to a gigabyte. What is cut off here counts as unreadable.
_LARGEST_STATE = 32 * 2**20


def state_suffix(owner: Owner, component: str) -> str:
    # It becomes a label's value, and Terraform takes a number at its end for that of a chunk.
    return f"{readable_name(owner.name, component, length=50)}-r{digest(owner.spelled_out, component)[:8]}"


def state_secret(owner: Owner, component: str, workspace: str = "default") -> str:
    return f"tfstate-{workspace}-{state_suffix(owner, component)}"


def states_of(cluster: Client, owner: Owner, component: str) -> list[Json]:
    """Its Secrets, in whichever workspace."""
    try:
        return list(cluster.objects(SECRETS, owner.namespace, f"{SUFFIX_LABEL}={state_suffix(owner, component)}"))
    except ApiError as error:
        if error.code != 403:  # A module with a backend of its own needs no such right.
            raise
        return []


def lacks_state(cluster: Client, owner: Owner, component: str) -> bool:
    try:
        return cluster.get(SECRETS, owner.namespace, state_secret(owner, component)) is None
    except ApiError as error:
        if error.code != 403:
            raise
        return False


def resources_in_state(cluster: Client, owner: Owner, component: str) -> int:
    """As far as can be told: a state in another backend, or one that cannot be read, gives none."""
    return sum(_count_resources(state) or 0 for state in states_of(cluster, owner, component))


def state_with_resources(cluster: Client, owner: Owner, component: str) -> str:
    """The name of a Secret in which this component's state lists resources."""
    return next(
        (state["metadata"]["name"] for state in states_of(cluster, owner, component) if _count_resources(state)), ""
    )


def remove_state(cluster: Client, owner: Owner, component: str) -> bool:
    """After a destroy. Whether it is gone: a state that still lists a resource, or cannot be read, is kept."""
    states = states_of(cluster, owner, component)
    if any(_count_resources(state) != 0 for state in states):
        return False
    delete_states(cluster, states)
    return True


def delete_states(cluster: Client, states: list[Json]) -> None:
    for metadata in (state["metadata"] for state in states):
        cluster.delete(SECRETS, metadata["namespace"], metadata["name"], resource_version=metadata["resourceVersion"])
        cluster.delete(LEASES, metadata["namespace"], f"lock-{metadata['name']}")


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
        return sum(
            len(resource["instances"] or ()) for resource in state["resources"] or () if resource["mode"] == "managed"
        )
    except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
        return None
