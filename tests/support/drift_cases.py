"""The cases in fixtures/drift-cases, whose README describes their keys."""

import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

_FOLDER = Path(__file__).parents[2] / "fixtures" / "drift-cases"
_CLUSTER_SCOPED = {
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "Namespace": "v1",
}
_SHORTHANDS = """
k() { kubectl -n "$NS" "$@"; }
has() { found="$(k get "$1" -o "jsonpath=$2")"; [ "$found" = "$3" ] || { echo "$1 $2 is: $found" >&2; return 1; }; }
"""


@dataclass(frozen=True)
class DriftCase:
    name: str
    about: str
    manifests: str
    expect: str
    before: str = ""
    tamper: str = ""
    next: str = ""
    """The manifests of the second commit. Empty: Git does not change."""
    after: str = ""
    mentions: tuple[str, ...] = ()
    hides: tuple[str, ...] = ()

    def in_namespace(self, namespace):
        """The case with `__NS__` filled in."""
        texts = {key: getattr(self, key).replace("__NS__", namespace) for key in ("manifests", "next")}
        return replace(self, **texts, mentions=tuple(word.replace("__NS__", namespace) for word in self.mentions))


def run_step(script, namespace, folder):
    """Runs `before`, `tamper` or `after` against the cluster in $KUBECONFIG. The steps of a case share `folder`."""
    __tracebackhide__ = True
    if not script:
        return
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", _SHORTHANDS + script.replace("__NS__", namespace)],
        env={**os.environ, "NS": namespace},
        cwd=folder,
        input="",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, f"exit {done.returncode}: {done.stderr or done.stdout}\n{script}"


def remove_cluster_scoped_objects(case, cluster, namespace):
    for kind, api_version in _CLUSTER_SCOPED.items():
        if f"kind: {kind}" in case.manifests:
            resource = cluster.discovery.require(api_version, kind)
            for name in [body["metadata"]["name"] for body in cluster.objects(resource, metadata_only=True)]:
                if namespace in name:
                    cluster.delete(resource, "", name)


def _load(file):
    keys = yaml.load(file.read_text(), yaml.CSafeLoader)
    for old, new in keys.pop("edit", {}).items():
        assert old in keys["manifests"], f"{file.name}: nothing to edit: {old}"
        keys["next"] = keys.get("next", keys["manifests"]).replace(old, new)
    words = {key: tuple(map(str, keys.get(key, ()))) for key in ("mentions", "hides")}
    return DriftCase(file.stem, **keys | words)


CASES = [_load(file) for file in sorted(_FOLDER.glob("*.yaml"))]
