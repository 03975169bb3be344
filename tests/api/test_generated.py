from pathlib import Path

import jsonschema
import pytest
import yaml

from charts import generate
from reconciler.api import reference
from reconciler.api.crds import editor_schema

ROOT = Path(__file__).parents[2]
GENERATED = reference.generated_files() | generate.generated_files()


@pytest.mark.parametrize("file", GENERATED)
def test_the_generated_file_is_fresh(file):
    # Not compared in the assert, where pytest would spend minutes on a diff of the CRDs.
    is_fresh = (ROOT / file).read_text() == GENERATED[file]
    assert is_fresh, "run: make generate"


def test_the_editors_schema_accepts_the_example_and_refuses_a_slip():
    example = yaml.safe_load((ROOT / "fixtures/shop/environments/production.yaml").read_text())
    jsonschema.validate(example, editor_schema())
    example["spec"]["components"][2]["dependOn"] = []
    with pytest.raises(jsonschema.ValidationError, match="dependOn"):
        jsonschema.validate(example, editor_schema())
