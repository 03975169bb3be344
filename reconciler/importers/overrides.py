"""Kustomize settings and ignore rules, which Argo CD and Flux spell much alike."""

import re

from reconciler.api.objects import Json
from reconciler.api.overrides import Patch
from reconciler.importers.fields import InputField
from reconciler.importers.shaping import carried, checked, present
from reconciler.plan.paths import spell
from reconciler.render.yaml_writer import dump


def patches(field: InputField) -> list[Json]:
    return [checked(Patch, carried(Patch, patch), patch) for patch in field.items()]


def patch_for_all(labels: InputField, annotations: InputField) -> list[Json]:
    """Top-level metadata only."""
    metadata = present(labels=labels.text_map(), annotations=annotations.text_map())
    body = {"apiVersion": "v1", "kind": "Any", "metadata": {"name": "any"} | metadata}
    return [{"target": {"name": ".*"}, "patch": dump([body])}] if metadata else []


def image(field: InputField, name: str, new_name: str, version: str) -> list[Json]:
    """`version` starts with its `:` or `@`."""
    if not version or version == ":*":
        field.warn("left out: images cannot keep the tag while they change the name. Set it in the chart's values.")
        return []
    return [{"name": name, "newImage": f"{new_name or name}{version}"}]


def pointer_path(field: InputField) -> str:
    """A JSON pointer as diffs spell it. The whole object is the empty path."""
    steps = [step.replace("~1", "/").replace("~0", "~") for step in field.text().split("/")[1:]]
    if field.text()[:1] not in ("", "/"):
        raise field.error("should be a JSON pointer, such as /spec/replicas")
    return spelled_path([0 if step.isdecimal() else step for step in steps], field)


def spelled_path(steps: list[str | int], field: InputField) -> str:
    if any(isinstance(step, int) for step in steps):
        field.note("covers every item of the list, since diffs name items by key. Put the item's name for the *.")
    return re.sub(r"\[[0-9]+\]", "[*]", spell(tuple(steps)))
