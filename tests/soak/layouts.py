"""The ways in which an environment lies in the repository. Each has two places, between which objects move."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

PLACES = ("front", "back")
_SETTINGS = ("Secret", "ConfigMap", "ConfigMap", "ConfigMap")
_WORKLOAD = ("Secret", "ConfigMap", "Deployment", "Service", "Widget")


@dataclass(frozen=True)
class Layout:
    kinds: tuple[str, ...]
    files: Callable[[dict[str, str], dict[str, str]], dict[str, str]]
    """From each place's manifests, and the values in them by their object's name."""
    spec: dict = field(default_factory=dict)


def _files(texts, _):
    return {f"{place}.yaml": text for place, text in texts.items()}


def _folders(texts, _):
    return {f"{place}/objects.yaml": text for place, text in texts.items()}


def _kustomization(texts, _):
    return {
        "kustomization.yaml": "resources: [base, front.yaml]\nlabels: [{pairs: {tier: soak}}]\n",
        "front.yaml": texts["front"],
        "base/kustomization.yaml": "resources: [back.yaml]\n",
        "base/back.yaml": texts["back"],
    }


def _chart(texts, values):
    files = {"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}", "values.yaml": json.dumps(values)}
    for place, text in texts.items():
        for name, value in values.items():
            text = text.replace(f'"{value}"', f'{{{{ index .Values "{name}" | quote }}}}')
        files[f"templates/{place}.yaml"] = text
    return files


LAYOUTS = {
    "components": Layout(_WORKLOAD, _folders, {"components": [{"name": place, "path": place} for place in PLACES]}),
    "chart": Layout(_WORKLOAD, _chart),
    "kustomization": Layout(_WORKLOAD, _kustomization),
    "files": Layout(_SETTINGS, _files),
}
