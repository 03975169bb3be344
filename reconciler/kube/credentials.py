"""Reads a Secret whose values are sent to an address that an owner chose."""

import base64
import codecs

from reconciler.errors import InvalidInputError, MissingReferenceError
from reconciler.kube.client import SECRETS, Client

_ACCOUNT_TOKEN = "kubernetes.io/service-account-token"


def read_credentials(cluster: Client, namespace: str, name: str) -> dict[str, bytes]:
    secret = cluster.get(SECRETS, namespace, name)
    if secret is None:
        raise MissingReferenceError(f"the Secret {namespace}/{name} does not exist")
    if secret.get("type") == _ACCOUNT_TOKEN:
        raise InvalidInputError(
            f"the Secret {namespace}/{name} is of the type {_ACCOUNT_TOKEN}, which is sent to no host. "
            "Name a Secret that was made for this purpose."
        )
    return {key: _as_typed(base64.b64decode(value or "")) for key, value in (secret.get("data") or {}).items()}


def _as_typed(value: bytes) -> bytes:
    """Notepad saves a token with a BOM, and PowerShell in UTF-16."""
    if value.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return value.decode("utf-16", errors="replace").encode()
    return value.removeprefix(codecs.BOM_UTF8)
