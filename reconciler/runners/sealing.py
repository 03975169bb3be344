"""A result on its way out of a Pod, encrypted with a key that only the Pod and the daemon have.

A container's standard output is the one way out that needs neither a right nor a network.
"""

import base64
import os
import zlib
from dataclasses import asdict, replace

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from reconciler.runners.model import Failed, RunResult, Succeeded, Written

_HEADER = b"reconciler-result 1"
_NONCE = 12
# A kubelet starts a new log file after 10 MiB, and serves only that one. Base64 adds a third.
_LARGEST = 6 << 20
_LINE = 8192


def new_key() -> bytes:
    return AESGCM.generate_key(256)


def seal(result: RunResult, key: bytes) -> bytes:
    packed = _packed(result)
    if len(packed) > _LARGEST and isinstance(result, Failed) and result.salvage:
        packed = _packed(replace(result, salvage=b""))
    if len(packed) > _LARGEST:
        packed = _packed(
            Failed(f"the steps ran, but their results exceed the limit of {_LARGEST >> 20} MiB compressed")
        )
    nonce = os.urandom(_NONCE)
    text = base64.b64encode(nonce + AESGCM(key).encrypt(nonce, packed, _HEADER))
    return b"\n".join([_HEADER, *(text[start : start + _LINE] for start in range(0, len(text), _LINE)), b""])


def unseal(sealed: bytes, key: bytes) -> RunResult | None:
    """None for anything but a whole result that was sealed with this key."""
    try:
        data = base64.b64decode(sealed.removeprefix(_HEADER))
        fields = orjson.loads(zlib.decompress(AESGCM(key).decrypt(data[:_NONCE], data[_NONCE:], _HEADER)))
    except (InvalidTag, ValueError):
        return None
    if "message" in fields:
        return Failed(**fields | {"salvage": _decoded(fields.get("salvage"))})
    return Succeeded(
        fields["exports"],
        {name: base64.b64decode(text) for name, text in fields["artifacts"].items()},
        {
            name: Written(**file | {"content": _decoded(file["content"])})
            for name, file in fields.get("written", {}).items()
        },
    )


def _decoded(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)


def _packed(result: RunResult) -> bytes:
    return zlib.compress(orjson.dumps(asdict(result), default=lambda data: base64.b64encode(data).decode()))
