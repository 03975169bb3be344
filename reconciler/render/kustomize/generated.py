"""Names a generated ConfigMap or Secret after what it holds once its references are replaced, so that Pods restart."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from reconciler.api.objects import Json, Manifest
from reconciler.render.interpolate import Scope, replace_text
from reconciler.render.placeholders import fill_manifest

_HASH = re.compile(r"(?<=-)[bcdfghkmt2456789]{10}")
_LETTERS = str.maketrans("013ae", "ghkmt")
_ESCAPED_BY_GO = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}


def rehashed(manifests: Sequence[Manifest], scope: Scope) -> list[Manifest]:
    """kustomize has hashed the references, which stay the same when their values change."""
    hashes: dict[str, str] = {}
    for manifest in manifests:
        body, suffix = manifest.body, manifest.body["metadata"]["name"][-10:]
        if body["kind"] in ("ConfigMap", "Secret") and _HASH.fullmatch(f"-{suffix}", 1):
            filled = fill_manifest(manifest, scope).body
            hashes |= {suffix: _hash_of(filled)} if filled.get("data") != body.get("data") else {}
    if not hashes:
        return list(manifests)
    rename = partial(_HASH.sub, lambda found: hashes.get(found[0], found[0]))
    return [
        replace(manifest, body=replace_text(manifest.body, rename, place=str(manifest.origin)))
        for manifest in manifests
    ]


def _hash_of(body: Json) -> str:
    """The one that kustomize gives, so that writing a value out in place of its reference renames nothing."""
    content = {name: body[name] for name in ("kind", "type", "data", "binaryData") if name in body} | {"name": ""}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), ensure_ascii=False).translate(_ESCAPED_BY_GO)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10].translate(_LETTERS)
