"""How long healing pauses when the leader crashes, and when it stops in order."""

import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.commands import spread
from reconciler.api.objects import canonical
from reconciler.demo.control_plane import ControlPlane
from reconciler.kube.client import CONFIG_MAPS
from tests.support.daemon import Daemon, install_crds
from tests.support.git_repo import GitRepo
from tests.support.manifests import config_map
from tests.support.waiting import eventually

_PATIENCE, _LOOK_EVERY = 120, 0.02


def measure(runs: int) -> Iterator[str]:
    for name, ending in (("a crash", signal.SIGKILL), ("a clean stop", signal.SIGTERM)):
        leads, heals = zip(*(_take_over(ending) for _ in range(runs)), strict=True)
        yield f"after {name}, the standby leads in {spread(list(leads))} and has healed in {spread(list(heals))}"


def _take_over(ending: signal.Signals) -> tuple[float, float]:
    """The seconds from the signal until the standby leads, and until it has undone an edit made with no leader."""
    with ExitStack() as running:
        name = running.enter_context(tempfile.TemporaryDirectory())
        plane = running.enter_context(ControlPlane(Path(name) / "plane", controllers=False))
        install_crds(plane.kubeconfig)
        repo, flags = GitRepo(Path(name) / "repo"), ("--allow-local-repos", "--lease", "bench")

        def replica() -> Daemon:
            daemon = Daemon(plane.kubeconfig, "default", Path(tempfile.mkdtemp(dir=name)), *flags, forked=False)
            daemon.start()
            running.callback(daemon.child.kill)
            eventually(lambda: daemon.get("/readyz")[0] == 200, _PATIENCE)
            return daemon

        leader, revision = replica(), repo.commit({"settings.json": config_map()})
        leader.deploy(repo, drift={"mode": "heal"}, interval="1m").until_applied(revision, Drifted=False)
        return _timed(leader, replica(), ending)


def _timed(leader: Daemon, standby: Daemon, ending: signal.Signals) -> tuple[float, float]:
    cluster, settings, started = standby.cluster, (CONFIG_MAPS, "default", "settings"), time.perf_counter()
    leader.child.process.send_signal(ending)
    leader.child.process.wait()
    cluster.patch(*settings, canonical({"data": {"colour": "red"}}))
    eventually(lambda: standby.metric("reconciler_leader"), _PATIENCE, _LOOK_EVERY)
    leads = time.perf_counter() - started
    eventually(lambda: cluster.get(*settings)["data"]["colour"] != "red", _PATIENCE, _LOOK_EVERY)
    return leads, time.perf_counter() - started
