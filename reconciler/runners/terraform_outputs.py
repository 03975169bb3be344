"""A module's outputs, with their types and their sensitivity."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from reconciler.api.component import Output
from reconciler.api.objects import Json
from reconciler.errors import InvalidInputError, ReconcilerError, did_you_mean
from reconciler.masking import texts_in
from reconciler.runners.model import Succeeded
from reconciler.runners.terraform_module import MODULE_OUTPUTS, MODULE_SENSITIVITY

OUTPUTS_FILE = "outputs.json"


@dataclass(frozen=True)
class TerraformOutput:
    value: Any = field(repr=False)
    sensitive: bool

    @property
    def secrets(self) -> list[str]:
        """What a masker must learn."""
        return list(texts_in(self.value)) if self.sensitive else []


def read_outputs(result: Succeeded, declared: Sequence[Output] = ()) -> dict[str, TerraformOutput]:
    """All that the module has. `declared` are the component's `outputs`, which must exist. Give none for a destroy."""
    outputs = outputs_in(json_artifact(result, OUTPUTS_FILE), declared)
    for output in declared:
        if output.name not in outputs:
            hint = did_you_mean(output.name, outputs)
            raise InvalidInputError(f"the module has no output {output.name}, or its value is null.{hint}")
    return outputs


def outputs_in(listed: Mapping[str, Json], declared: Sequence[Output]) -> dict[str, TerraformOutput]:
    """Reads the form of `output -json`. A component can make an output sensitive, and never the reverse."""
    found = {name: (output.get("value"), bool(output.get("sensitive"))) for name, output in listed.items()}
    called, _ = found.pop(MODULE_OUTPUTS, (None, True))
    sensitivity, _ = found.pop(MODULE_SENSITIVITY, (None, True))
    found = {name: (value, bool((sensitivity or {}).get(name))) for name, value in (called or {}).items()} | found
    marked = {output.name for output in declared if output.sensitive}
    return {name: TerraformOutput(value, sensitive or name in marked) for name, (value, sensitive) in found.items()}


def artifact(result: Succeeded, name: str) -> bytes:
    return next(content for path, content in result.artifacts.items() if posixpath.basename(path) == name)


def json_artifact(result: Succeeded, name: str) -> Json:
    try:
        document: Json = orjson.loads(artifact(result, name))
    except orjson.JSONDecodeError:
        raise ReconcilerError(
            f"the {name} that Terraform wrote is no JSON. Does a wrapper print to its output?"
        ) from None
    return document
