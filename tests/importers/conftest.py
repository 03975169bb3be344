from dataclasses import dataclass
from pathlib import Path

import pytest

from reconciler.api.environment_set import SetSpec
from reconciler.engine.sets.template import check_template
from reconciler.importers.templating import MARK
from reconciler.render.yaml_reader import read_documents
from reconciler.render.yaml_writer import dump
from tests.support.cli import Cli
from tests.support.manifests import write_files

FIXTURES = Path(__file__).parents[2] / "fixtures" / "import"
REPO = "https://git.example/library.git"


@dataclass
class Imported:
    out: str
    err: str

    @property
    def resources(self):
        return [document.value for document in read_documents(self.out.encode(), "out")]

    @property
    def sets(self):
        return [resource for resource in self.resources if resource["kind"] == "EnvironmentSet"]

    @property
    def template(self):
        return self.spec["template"]["spec"]

    @property
    def warnings(self):
        return "\n".join(line for line in self.err.splitlines() if line.startswith("warning:"))

    def environments(self):
        """Their specs by name, with the sets rendered from the working directory."""
        found = [resource for resource in self.resources if resource["kind"] == "Environment"]
        for resource in self.sets:
            (file := Path("../set.yaml")).write_text(dump([resource]))
            found += Imported(Cli("ops")("render", ".", "-f", file).out, "").resources
        specs = {resource["metadata"]["name"]: resource["spec"] for resource in found}
        assert len(specs) == len(found)
        return specs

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


@pytest.fixture
def import_tree(tmp_path, monkeypatch):
    """Takes documents, and the other files of their checkout."""
    monkeypatch.setattr("reconciler.source.git.worktree.toplevel", lambda _: None)  # Asking Git takes most of the time.
    (root := tmp_path / "repo").mkdir()
    monkeypatch.chdir(root)

    def run(documents, files=None, *, code=0):
        write_files(root, {"input.yaml": dump(documents)} | (files or {}))
        result = Cli("ops")("import", "input.yaml", "--repo", REPO, "--take-over", "--all-notes", code=code)
        assert not MARK.search(result.text)
        imported = Imported(result.out, result.err)
        for resource in imported.sets:
            check_template(SetSpec.parse(resource["spec"]), "ops")
        return imported

    return run
