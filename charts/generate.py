"""The chart's files that come from the models. `make generate` writes them, and a test fails when they are stale."""

import json
from pathlib import Path

import yaml

from reconciler.api.crds import definitions
from reconciler.api.environment import EnvironmentSpec


def generated_files() -> dict[str, str]:
    """By their paths in the repository."""
    schema = yaml.safe_load(Path(__file__).with_name("values.schema.yaml").read_text())
    # With the spec in the values' schema, helm refuses a slip in `environments` before it installs anything.
    spec = EnvironmentSpec.model_json_schema()
    schema["$defs"] |= spec.pop("$defs") | {"EnvironmentSpec": spec}
    files = {"files/crds.json": definitions(), "values.schema.json": schema}
    return {f"charts/reconciler/{name}": json.dumps(content, indent=1) + "\n" for name, content in files.items()}


if __name__ == "__main__":
    for file, text in generated_files().items():
        Path(file).write_text(text)
