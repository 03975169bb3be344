from dataclasses import dataclass
from pathlib import Path

import pytest

from reconciler.render.yaml_reader import read_documents
from tests.support.cli import Cli

FIXTURES = Path(__file__).parents[2] / "fixtures" / "import"
REPO = "https://git.example/library.git"


@dataclass
class Imported:
    out: str
    err: str

    @property
    def resources(self):
        return [document.value for document in read_documents(self.out.encode(), "out")]

    def named(self, name):
        (found,) = [resource for resource in self.resources if resource["metadata"]["name"] == name]
        return found

    @property
    def spec(self):
        (only,) = self.resources
        return only["spec"]

    @property
    def components(self):
        return {component["name"]: component for component in self.spec["components"]}


@pytest.fixture
def run_import(tmp_path):
    """Takes a path under fixtures/import, or a file's name and its text."""

    def run(name, text=None, *flags, code=0, namespace=""):
        path = FIXTURES / name
        if text is not None:
            (path := tmp_path / name).write_text(text)
        result = Cli(namespace)("import", path, "--repo", REPO, *flags, code=code)
        assert code == 0 or not result.out
        return Imported(result.out, result.err.replace(f"{path.parent}/", ""))

    return run
