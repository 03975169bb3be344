"""The reference page and the editors' schema. `make generate` writes them, and a test fails when they are stale."""

import json
from collections.abc import Iterator
from pathlib import Path

from reconciler.api.crds import editor_schema, structural_schema
from reconciler.api.kinds import KINDS, Kind
from reconciler.api.names import API_VERSION
from reconciler.api.objects import Json
from reconciler.api.runs import RunSettings

_INTRODUCTION = f"""\
# Resource reference

<!-- Generated from the models in reconciler/api by `make generate`. -->

All resources belong to `{API_VERSION}`. `reconciler crds` prints their definitions.
A duration is written like `30s`, `5m` or `1h30m`. For completion and checks in an editor, point it at
[environment.schema.json](environment.schema.json):

```yaml
# yaml-language-server: $schema=PATH/TO/environment.schema.json
```
"""


def generated_files() -> dict[str, str]:
    """By their paths in the repository."""
    sections = [section for kind in KINDS for section in _sections(kind)]
    return {
        "docs/reference.md": "\n".join([_INTRODUCTION, *sections]),
        "docs/environment.schema.json": json.dumps(editor_schema(), indent=2) + "\n",
    }


def _sections(kind: Kind) -> Iterator[str]:
    parts = ({"": kind.body} if kind.body else {}) | dict(kind.parts)
    for place, (root, model) in enumerate(parts.items()):
        scope = "Namespaced." if kind.namespaced else "Cluster-scoped."
        heading = f"## {kind.name} {root}\n" if place else f"## {kind.name}\n\n{scope}\n"
        rows = _rows(structural_schema(model, defaults=True), root, {})
        yield "\n".join([heading, "| Field | Type | Meaning |", "|---|---|---|", *rows, ""])


def _rows(schema: Json, parent: str, described: dict[str, str]) -> Iterator[str]:
    fields = list(schema.get("properties", {}).items())
    if parent == "spec.components[]":  # Inherited fields come first in a model, but these are the special case.
        fields.sort(key=lambda field: field[0] in RunSettings.model_fields)
    for name, field in fields:
        path, inner = f"{parent}.{name}".lstrip(".") + ("[]" if "items" in field else ""), field.get("items", field)
        first = described.setdefault(json.dumps(inner["properties"]), path) if "properties" in inner else path
        kind = _type_of(inner) if first == path else f"as `{first}`"
        default = field.get("default")
        need = ", required" if name in schema.get("required", ()) else ""
        usual = f" Default: `{json.dumps(default).strip(chr(34))}`." if default not in (None, "") else ""
        yield f"| `{path}` | {kind}{need} | {field['description']}{usual} |"
        if first == path:
            yield from _rows(inner, path, described)


def _type_of(field: Json) -> str:
    return " or ".join(f"`{choice}`" for choice in field.get("enum", ())) or str(field.get("type", "any"))


if __name__ == "__main__":
    for file, text in generated_files().items():
        Path(file).write_text(text)
