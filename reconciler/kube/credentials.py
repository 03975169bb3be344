"""Reads a Secret whose values are sent to an address that an owner chose."""

import base64

from reconciler.errors import InvalidInputError, MissingReferenceError
from reconciler.kube.cluster import SECRETS, Cluster

_ACCOUNT_TOKEN = "kubernetes.io/service-account-token"


def read_credentials(cluster: Cluster, namespace: str, name: str) -> dict[str, bytes]:
    secret = cluster.get(SECRETS, namespace, name)
    if secret is None:
        raise MissingReferenceError(f"the Secret {namespace}/{name} does not exist")
    if secret.get("type") == _ACCOUNT_TOKEN:
        raise InvalidInputError(
            f"the Secret {namespace}/{name} is of the type {_ACCOUNT_TOKEN}, which is sent to no host. "
            "Name a Secret that was made for this purpose."
        )
    return {key: base64.b64decode(value or "") for key, value in (secret.get("data") or {}).items()}
