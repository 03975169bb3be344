"""Tells a tool's settings from manifests. In doubt a file is a manifest, since skipping one prunes its objects."""

import re
from pathlib import PurePath
from typing import Any

from reconciler.api.objects import Json, dig
from reconciler.render.manifests import near_key

# These have an apiVersion and a kind, but no API server serves them.
_TOOL_GROUPS = {
    "apiserver.config.k8s.io",
    "audit.k8s.io",
    "backstage.io",
    "builtin",
    "chainsaw.kyverno.io",
    "cli.kyverno.io",
    "ctlptl.dev",
    "eksctl.io",
    "k3d.io",
    "kind.x-k8s.io",
    "kpt.dev",
    "kubeadm.k8s.io",
    "kubelet.config.k8s.io",
    "kubeproxy.config.k8s.io",
    "kubescheduler.config.k8s.io",
    "kustomize.config.k8s.io",
    "kuttl.dev",
    "skaffold",
}
# Their tools allow comments, templates or tags that we cannot parse.
_TOOL_FILES = re.compile(
    r"([tj]sconfig.*|\.?devcontainer|\.?renovate(rc)?|\.(eslint|babel|prettier|swc)rc|deno|biome|turbo)\.json"
    r"|(\.gitlab-ci|(docker-)?compose|\.?goreleaser|helmfile|Taskfile|mkdocs|azure-pipelines|(.*[-_.])?values)"
    r"([-_.].*)?\.ya?ml",
    re.IGNORECASE,
)
_MANIFEST_TEXT = re.compile(
    rb'^(apiVersion|kind|metadata)\s*:|"apiVersion"|^<{7}|^version https://git-lfs', re.MULTILINE
)


def is_tool_file(name: str, data: bytes) -> bool:
    """For a file that does not parse: whether its name and its text both say that it is no manifest."""
    as_ascii = data.translate(None, b"\0\xef\xbb\xbf\xfe\xff")  # Without byte order marks and UTF-16's padding.
    return has_tool_name(name) and not _MANIFEST_TEXT.search(as_ascii)


def has_tool_name(file: str) -> bool:
    return bool(_TOOL_FILES.fullmatch(PurePath(file).name))


def is_tool_object(value: Any) -> bool:
    api_version, kind = dig(value, "apiVersion"), dig(value, "kind")
    if not isinstance(api_version, str):
        return False
    is_local = dig(value, "metadata", "annotations", "config.kubernetes.io/local-config") in ("true", True)
    # With metadata, it is more likely a ConfigMap whose kind was cut short.
    is_kubeconfig = (api_version, kind) == ("v1", "Config") and "metadata" not in value
    return is_local or is_kubeconfig or api_version.partition("/")[0] in _TOOL_GROUPS


def may_be_manifest(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict) and may_be_manifest(item) for item in value)
    if not isinstance(value, dict):
        # Bare text is what a symlink becomes on Windows, and what a manifest becomes without spaces after its colons.
        return True
    if "apiVersion" in value and "kind" in value:
        return True
    # One telling key is not enough where tools use it too: Grafana has `apiVersion: 1`, and chart values have `kind`.
    has_body = _near(value, "metadata") is not None or bool(value.keys() & {"spec", "data", "stringData", "items"})
    has_kind = _near(value, "kind") is not None and (has_body or len(value) == 1)
    has_name = dig(_near(value, "metadata"), "name") is not None
    return has_kind or has_name or _has_api_version(value)


def _has_api_version(value: Json) -> bool:
    key = near_key(value, "apiVersion")
    return key is not None and key.lower() not in ("version", "appversion") and isinstance(value[key], str | None)


def _near(value: Json, wanted: str) -> Any:
    key = near_key(value, wanted)
    return None if key is None else value[key]
