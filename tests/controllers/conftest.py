import pytest

from reconciler.api import times
from tests.support.manifests import config_map
from tests.support.owners import SteppedOwner


@pytest.fixture
def app(crds, control_plane, namespace, tmp_path, monkeypatch):
    with SteppedOwner(control_plane, namespace, tmp_path) as owner:
        monkeypatch.setattr(times, "now", owner.clock.now)
        yield owner


@pytest.fixture
def deploy(app, repo):
    """Makes an Environment whose one ConfigMap is blue, and reconciles it once."""

    def make(**spec):
        repo.commit({"settings.yaml": config_map("settings", colour="blue")})
        usual = {"source": {"repo": repo.url}, "autoApprove": True, "drift": {"mode": "heal"}}
        return app.create(**usual | spec).reconcile()

    return make
