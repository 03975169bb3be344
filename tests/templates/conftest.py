import pytest

from tests.support.templates import Platform


@pytest.fixture(scope="module")
def platform_daemon(crds, control_plane, tmp_path_factory):
    """One daemon for a module. It watches the whole cluster, so it must not outlive the module."""
    with Platform.daemon(control_plane.kubeconfig, tmp_path_factory.mktemp("daemon")) as daemon:
        yield daemon


@pytest.fixture
def platform(platform_daemon):
    with Platform(platform_daemon) as made:
        yield made
