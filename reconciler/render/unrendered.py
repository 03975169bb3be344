"""Braces that are valid YAML and that the API server accepts, where they can only be a template left unrendered.

In a name they would get the real object pruned, and in an image they would roll out Pods that cannot start.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from reconciler.api.objects import Json, Manifest, dig, group_of, maps_in
from reconciler.errors import Culprit, InvalidInputError
from reconciler.plan.blame import IndexPath
from reconciler.plan.kinds import is_built_in

_POD_SPECS = (("spec",), ("spec", "template", "spec"), ("spec", "jobTemplate", "spec", "template", "spec"))
_CONTAINER_LISTS = [(*pod, name) for pod in _POD_SPECS for name in ("initContainers", "containers")]


def refuse_unrendered(manifests: Iterable[Manifest]) -> None:
    for manifest in manifests:
        for field, path, value in _never_templates(manifest.body):
            if isinstance(value, str) and "{{" in value:
                raise InvalidInputError(
                    f"{field} holds an unrendered {{{{ }}}} template. "
                    "Render the file first, or set interpolate: true for a variable.",
                    place=str(manifest.origin),
                    culprit=Culprit(path, value),
                )


def _never_templates(body: Json) -> Iterator[tuple[str, IndexPath, Any]]:
    yield "metadata.name", ("metadata", "name"), body["metadata"]["name"]
    yield "metadata.namespace", ("metadata", "namespace"), body["metadata"].get("namespace")
    # A custom kind may fill in an image itself, as a workflow does.
    if "spec" in body and is_built_in(group_of(body["apiVersion"])):
        for path in _CONTAINER_LISTS:
            for index, container in enumerate(maps_in(dig(body, *path))):
                yield (
                    f"the image of the container {container.get('name')}",
                    (*path, index, "image"),
                    container.get("image"),
                )
