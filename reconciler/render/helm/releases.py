"""Find what a real `helm install` left behind."""

import base64
import gzip
import io
import zlib
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote, urlencode

import orjson

from reconciler.api.objects import Json, labels_of
from reconciler.errors import ClusterError, InvalidInputError
from reconciler.render import limits
from reconciler.render.manifests import manifests_in
from reconciler.render.request import TargetCluster


@dataclass(frozen=True)
class StoredRelease:
    storage_namespace: str
    revision: int
    is_installed: bool
    objects: list[Json]
    """Of the last revision that was deployed, and of those that failed after it. No hooks."""


def stored_release(cluster: TargetCluster, name: str, namespace: str, storage: str) -> StoredRelease | None:
    """Looks in the namespace `storage`, or in all. Raises if it cannot: a wrong "no" would rerun the install hooks."""
    query = urlencode({"labelSelector": f"owner=helm,name={name}", "fieldSelector": "type=helm.sh/release.v1"})
    place = f"/namespaces/{quote(storage, safe='')}" if storage else ""
    status, body = cluster.read(f"/api/v1{place}/secrets?{query}")
    if status != HTTPStatus.OK:
        cause = f"this needs the right to list Secrets in {storage or 'all namespaces'}"
        cause = cause if status == HTTPStatus.FORBIDDEN else f"status {status}"
        raise ClusterError(f"cannot tell whether helm has installed {name} in the namespace {namespace}: {cause}")
    found = [(secret, _decoded(secret)) for secret in sorted(orjson.loads(body)["items"] or (), key=_revision)]
    # Releases of one name for other namespaces may be stored in the same one.
    found = [pair for pair in found if pair[1].get("namespace", pair[0]["metadata"]["namespace"]) == namespace]
    if not found:
        return None
    states, latest = [labels_of(secret).get("status") for secret, _ in found], found[-1][0]
    since = max((index for index, state in enumerate(states) if state == "deployed"), default=0)
    return StoredRelease(
        latest["metadata"]["namespace"],
        _revision(latest),
        states[-1] not in ("uninstalled", "uninstalling"),
        [body for _, release in found[since:] for body in _objects(release)],
    )


def _revision(secret: Json) -> int:
    version = labels_of(secret).get("version", "")
    return int(version) if version.isdecimal() else 0


def _decoded(secret: Json) -> Json:
    """Helm encodes its gzipped JSON in base64, and the Secret does so again."""
    with suppress(KeyError, ValueError, OSError, EOFError, zlib.error):
        packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        release = orjson.loads(gzip.GzipFile(fileobj=io.BytesIO(packed)).read(limits.TOOL_OUTPUT_BYTES))
        return release if isinstance(release, dict) else {}
    return {}


def _objects(release: Json) -> list[Json]:
    with suppress(InvalidInputError):
        return [manifest.body for manifest in manifests_in(str(release.get("manifest", "")).encode(), "")]
    return []
