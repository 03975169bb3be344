import pytest

from reconciler.masking import Masker
from reconciler.runners.local import LocalRunner
from tests.support.daemon import cluster_of


@pytest.fixture
def lines():
    return []


@pytest.fixture
def runner(control_plane, lines):
    cluster = cluster_of(control_plane.kubeconfig)
    return LocalRunner(cluster, control_plane.kubeconfig.read_bytes(), Masker(), lines.append)
