"""Leaders, standbys and shards, as real processes."""

import json
import os
import signal
import socket
import sys
import threading

import pytest

from reconciler.api.objects import Owner
from reconciler.controllers.settings import Settings
from reconciler.daemon.leader import Leader
from reconciler.daemon.metrics import Metrics
from reconciler.errors import ClusterError, HaltedError, SourceError
from reconciler.kube.client import CONFIG_MAPS, Client
from reconciler.kube.lease import Lease, Timing
from tests.support.daemon import cluster_of
from tests.support.manifests import config_map
from tests.support.proxy import CUT, SWALLOW, Proxy
from tests.support.waiting import eventually


def settings(colour, name="settings"):
    return {f"{name}.json": json.dumps(config_map(name, colour=colour))}


def leads(daemon):
    return daemon.metric("reconciler_leader") == 1


def test_a_frozen_leader_undoes_nothing_when_it_thaws(start_daemon, repo, kubectl, colour, tmp_path_factory):
    first = repo.commit(settings("blue") | settings("grey", "dropped"))
    with start_daemon("--lease", "test") as old:
        env = old.deploy(repo, drift={"mode": "heal"})
        env.until_applied(first, Drifted=False)
        # With a cache of its own, as in a Pod: the frozen one may hold the lock on its cache.
        with start_daemon("--lease", "test", folder=tmp_path_factory.mktemp("standby")) as new:
            eventually(lambda: new.get("/readyz")[0] == 200)
            assert leads(old) and not leads(new) and new.metric("reconciler_environment_status") is None

            os.kill(old.child.process.pid, signal.SIGSTOP)
            try:
                revision = repo.commit(settings("green") | {"dropped.json": None})
                eventually(lambda: leads(new))
                env.until_applied(revision, Drifted=False)
                versions = {
                    body["metadata"]["resourceVersion"] for body in (kubectl.json("configmap/settings"), env.body)
                }
            finally:
                os.kill(old.child.process.pid, signal.SIGCONT)
            # To the old leader, both changes are drift, and their events are waiting on its connections.
            eventually(lambda: "lost the Lease test-0" in old.child.output())
            eventually(lambda: old.child.output().count("standing by") == 2 and old.get("/readyz")[0] == 200)
            assert not leads(old) and old.metric("reconciler_environment_status") is None
            assert {
                body["metadata"]["resourceVersion"] for body in (kubectl.json("configmap/settings"), env.body)
            } == versions
            assert not kubectl("get", "configmap", "dropped", "--ignore-not-found")

            new.stop()
            colour("red")
            eventually(lambda: colour() == "green")
            lease = kubectl.json("lease/test-0")["spec"]
            assert (lease["leaseTransitions"], lease["leaseDurationSeconds"]) == (2, 15)
            old.stop()
            assert not kubectl.json("lease/test-0")["spec"].get("holderIdentity")


def test_a_lease_is_handed_over_on_release_and_its_rights_end_when_it_is_taken(control_plane, namespace, kubectl):
    cluster, never = cluster_of(control_plane.kubeconfig), threading.Event()
    # It would not lapse within the test, so only the release can free it.
    # A request may take as long as the pause between renewals, and a release is tried only once.
    lease, other = (
        Lease(cluster, namespace, "shared", name, Timing(duration=3600, write_for=3000, renew_every=pause))
        for name, pause in (("one", 600), ("other", 1))
    )
    assert lease.acquire(never)
    standby = threading.Thread(target=other.acquire, args=(never,), daemon=True)
    standby.start()
    eventually(lambda: other.problem is None)
    assert not other.is_held
    lease.release()
    eventually(lambda: other.is_held)
    assert not lease.is_held

    kubectl("patch", "lease", "shared", "-p", json.dumps({"spec": {"holderIdentity": "a third"}}))
    eventually(lambda: not other.is_held)
    with pytest.raises(HaltedError):
        other.check_held()


def test_a_leader_that_cannot_renew_has_stopped_before_a_standby_leads(control_plane, namespace, tmp_path):
    timing, never = Timing(duration=6, write_for=4, renew_every=1), threading.Event()
    assert Timing().duration - Timing().write_for >= Timing().renew_every
    with Proxy(control_plane, tmp_path) as proxy:
        lease, other = (
            Lease(cluster_of(kubeconfig), namespace, "shared", name, timing)
            for name, kubeconfig in (("one", proxy.kubeconfig), ("other", control_plane.kubeconfig))
        )
        assert lease.acquire(never)
        proxy.rule = lambda method, path: SWALLOW
        assert other.acquire(never)
        with pytest.raises(HaltedError):
            lease.check_held()
        other.release()


def test_without_its_lease_a_leader_can_read_and_cannot_write(control_plane, namespace, tmp_path):
    """The frozen leader above may stand by before it tries."""
    admin = cluster_of(control_plane.kubeconfig)
    lease = Lease(admin, namespace, "test-0", "one", Timing(duration=3600, write_for=3000, renew_every=600))
    leader = Leader(admin.transport.connection, Settings("", namespace, tmp_path), Metrics(list), lease)
    cluster = leader.services.cluster
    assert lease.acquire(threading.Event())
    cluster.create(CONFIG_MAPS, config_map("settings", namespace=namespace))
    lease.release()
    for transport in (cluster.transport, leader.services.resolver.remotes.like):
        with pytest.raises(HaltedError):
            Client.over(transport).delete(CONFIG_MAPS, namespace, "settings")
    assert cluster.get(CONFIG_MAPS, namespace, "settings")


def test_each_shard_takes_its_own_owners_and_a_read_only_one_only_observes(start_daemon, repo, namespace, kubectl):
    by_shard = {int(Owner("Environment", namespace, name).id, 16) % 2: name for name in map("app-{}".format, range(40))}
    revision = repo.commit(settings("blue"))
    with start_daemon("--shards=2", "--shard=0", "--read-only") as zero, start_daemon("--shards=2", "--shard=1") as one:
        observed = zero.deploy(repo, by_shard[0], drift={"mode": "heal"})
        observed.until(Synced="Observing", Drifted=True)
        assert not kubectl("get", "configmap", "settings", "--ignore-not-found")
        one.deploy(repo, by_shard[1]).until_applied(revision)
        for daemon, own, foreign in ((zero, *map(by_shard.get, (0, 1))), (one, *map(by_shard.get, (1, 0)))):
            series = daemon.get("/metrics")[1]
            assert f'{namespace}/{own}"' in series and f'{namespace}/{foreign}"' not in series


def test_liveness_fails_while_a_worker_is_stuck(start_daemon, tmp_path, monkeypatch):
    """The limit is minutes, so this process starts with a lower one. Its Git waits without a sign of life."""
    lowered = "import reconciler.daemon.leader as it\nit._STUCK_AFTER, it._STUCK_AFTER_GIT_TIMEOUTS = 1, 0"
    (tmp_path / "sitecustomize.py").write_text(lowered)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    with socket.create_server(("127.0.0.1", 0)) as silent, start_daemon(forked=False) as daemon:
        eventually(lambda: daemon.get("/healthz")[0] == 200)
        daemon.create("app", {"source": {"repo": f"git://127.0.0.1:{silent.getsockname()[1]}/app"}})
        code, text = eventually(lambda: (answer := daemon.get("/healthz"))[0] != 200 and answer)
        assert (code, "a sync worker has been stuck on" in text) == (503, True)
        silent.close()
        eventually(lambda: daemon.get("/healthz")[0] == 200)


def test_a_fetch_or_a_request_that_fails_is_a_sign_of_life(control_plane, namespace, tmp_path, monkeypatch):
    signs = []
    monkeypatch.setattr("reconciler.daemon.leader.note_progress", lambda: signs.append("alive"))
    with Proxy(control_plane, tmp_path) as proxy:
        proxy.rule = lambda method, path: CUT
        connection = cluster_of(proxy.kubeconfig).transport.connection
        services = Leader(connection, Settings("", namespace, tmp_path), Metrics(list), None).services
        with pytest.raises(ClusterError):
            services.cluster.get(CONFIG_MAPS, namespace, "settings")
        assert signs
        signs.clear()
        with pytest.raises(SourceError):
            services.repositories.resolve(f"{connection.host}/app.git", "main", None, fetched_since=0)
        assert signs
