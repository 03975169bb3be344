"""Answer helm's questions about the target from what the digest was made of, at no cost to the cluster."""

import re
from collections import defaultdict

from reconciler.api.objects import Json
from reconciler.render.helm.capabilities import ChartTarget

# In this form helm needs no request for each group, so any such request comes from a `lookup`.
AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


def version(target: ChartTarget) -> Json:
    major, minor, *_ = [*re.findall(r"\d+", target.version), "", ""]
    return {"gitVersion": target.version, "major": major, "minor": minor}


def groups(target: ChartTarget, *, core: bool) -> Json:
    served: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for entry in sorted(target.api_versions):
        group, name, *kinds = ("", *entry.split("/")) if entry.partition("/")[0] == "v1" else entry.split("/")
        if core == (group == ""):
            served[group][name] += kinds
    items = [
        {"metadata": {"name": group}, "versions": [_version(group, name, kinds) for name, kinds in versions.items()]}
        for group, versions in served.items()
    ]
    return {"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items}


def _version(group: str, name: str, kinds: list[str]) -> Json:
    resources = [
        {"resource": kind.lower(), "responseKind": {"group": group, "version": name, "kind": kind}} for kind in kinds
    ]
    return {"version": name, "resources": resources}
