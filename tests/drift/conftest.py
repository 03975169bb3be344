import threading
from dataclasses import dataclass, field

import pytest
import yaml

from reconciler.kube.client import Client
from reconciler.kube.config import connect
from reconciler.kube.transport import Transport


@pytest.fixture
def client(control_plane):
    """Quicker than kubectl, and recorded under the name of `kubectl edit`."""
    return Client.over(Transport(connect()), manager="kubectl-edit")


@dataclass
class Traffic:
    writes: list[str] = field(default_factory=list)
    dry_runs: list[str] = field(default_factory=list)

    def clear(self):
        self.writes.clear()
        self.dry_runs.clear()


@pytest.fixture
def traffic(monkeypatch):
    """What this process sends to the API server, apart from reads and from threads that earlier tests have left."""
    seen, send, earlier = Traffic(), Transport.open, set(threading.enumerate()) - {threading.current_thread()}

    def watched(transport, method, url, *args, **options):
        if method != "GET" and threading.current_thread() not in earlier:
            (seen.dry_runs if "dryRun=" in url else seen.writes).append(f"{method} {url}")
        return send(transport, method, url, *args, **options)

    monkeypatch.setattr(Transport, "open", watched)
    return seen


class App:
    """A folder of manifests and its Environment, behind the command line."""

    def __init__(self, cli, folder, name="app"):
        self.cli, self.folder, self.name = cli, folder, name
        (folder / "deploy").mkdir(parents=True)
        self.configure()

    def declare(self, *bodies):
        (self.folder / "deploy" / "app.yaml").write_text(yaml.safe_dump_all(bodies))

    def configure(self, **drift):
        spec = {"source": {"repo": "https://git.example/app.git", "path": "deploy"}, "drift": drift}
        body = {"apiVersion": "reconciler.dev/v1alpha1", "kind": "Environment", "metadata": {"name": self.name}}
        (self.folder / "env.yaml").write_text(yaml.safe_dump(body | {"spec": spec}))

    def run(self, verb, *flags, code=0):
        return self.cli(verb, self.folder, "-f", self.folder / "env.yaml", *flags, code=code)

    def apply(self, *bodies):
        if bodies:
            self.declare(*bodies)
        return self.run("apply")

    def drifted(self, *flags):
        """The differing fields of all objects, by path."""
        result = self.run("diff", "-o", "json", *flags, code=None)
        assert result.code == int(bool(result.json["resources"])), result.text
        return {field["path"]: field for resource in result.json["resources"] for field in resource["fields"]}


@pytest.fixture
def app(cli, tmp_path):
    return App(cli, tmp_path / "app")


@pytest.fixture
def other_app(cli, tmp_path):
    return App(cli, tmp_path / "other", "other")
