"""Which writes a real API server shows the daemon, and to which process."""

import json

import pytest

from reconciler.api.names import API_VERSION, ENVIRONMENT_LABEL
from reconciler.api.objects import ObjectKey, Owner, canonical
from reconciler.daemon.admission import webhooks
from reconciler.daemon.admission.registration import CONFIGURATIONS, Registration
from reconciler.demo.child import free_port
from reconciler.kube.client import CLUSTERS, CONFIG_MAPS, SECRETS, Client
from tests.support.daemon import cluster_of
from tests.support.kubeconfigs import flattened
from tests.support.manifests import config_map, deployment, manifest
from tests.support.waiting import eventually


def acting_as(cluster, user, manager="kubectl-patch"):
    return Client(cluster.transport.acting_as(user), cluster.discovery, manager)


def is_shown(daemon, write):
    """The answer comes before the write ends, so there is nothing to wait for."""

    def count():
        return daemon.metric("reconciler_admission_requests_total", result="allowed") or 0

    before = count()
    write()
    return count() > before


def test_it_sees_writes_to_managed_objects_but_not_its_own_and_of_kubernetes_only_deletes(
    start_daemon, repo, kubectl, namespace
):
    system, deployer = (
        "system:serviceaccount:kube-system:some-controller",
        f"system:serviceaccount:{namespace}:deployer",
    )
    kubectl("create", "rolebinding", "all", "--clusterrole=admin", f"--user={system}", f"--user={deployer}")
    kubectl("create", "-f-", stdin=[config_map("other"), config_map("observed"), deployment("other")])
    kubectl.until_allowed(deployer, "patch", "configmaps")
    app = {"app/a.json": config_map(), "app/b.json": deployment(replicas=1), "app/c.json": config_map("old")}
    app |= {"app/d.json": [config_map("collected"), config_map("unlabelled")]}
    revision = repo.commit(app | {"audit/a.json": config_map("observed")})
    with start_daemon(admission=True) as daemon:
        source, cluster = {"repo": repo.url, "path": "app"}, daemon.cluster
        drift, target = {"onEdit": "allow"}, {"serviceAccountName": "deployer"}
        env = daemon.deploy(repo, source=source, drift=drift, target=target)
        daemon.deploy(repo, "audit", source=source | {"path": "audit"}, drift={"mode": "observe"})
        env.until_applied(revision)
        registered = daemon.until_admitting("deployments/scale", "observed")["webhooks"]
        assert {(webhook["failurePolicy"], webhook["timeoutSeconds"]) for webhook in registered} == {("Ignore", 1)}
        deployments = cluster.discovery.named("deployments")

        def edit(name, by=cluster, change=None):
            return lambda: by.patch(CONFIG_MAPS, namespace, name, canonical(change or {"data": {"colour": "red"}}))

        def scale(name):
            return lambda: cluster.patch(deployments, namespace, name, b'{"spec":{"replicas":3}}', subresource="scale")

        unlabel, kubernetes = {"metadata": {"labels": {ENVIRONMENT_LABEL: None}}}, acting_as(cluster, system)
        writes = {
            "an edit": edit("settings"),
            "an edit of an observed object": edit("observed"),
            "kubectl with the tenant's account": edit("settings", acting_as(cluster, deployer)),
            "a scale": scale("web"),
            "a suspension": lambda: env.patch(suspend=True),
            "the removal of our label": edit("settings", change=unlabel),
            "a delete": lambda: kubectl("delete", "deployment/web"),
            "a controller's delete": lambda: kubernetes.delete(CONFIG_MAPS, namespace, "collected"),
            "a controller's removal of our label": edit("unlabelled", kubernetes, unlabel),
        }
        others = {
            "an unmanaged object": edit("other"),
            "an unmanaged scale": scale("other"),
            "a controller": edit("settings", kubernetes),
            "a controller, on an observed object": edit("observed", kubernetes),
            "the daemon": edit("settings", Client(cluster.transport, cluster.discovery)),
            "the daemon as a tenant": edit("settings", acting_as(cluster, deployer, "reconciler")),
            "a prune": lambda: cluster.delete(CONFIG_MAPS, namespace, "old"),
        }
        assert [title for title, write in (others | writes).items() if is_shown(daemon, write)] == list(writes)

        daemon.stop()
        assert not daemon.registrations()


def test_only_the_leader_of_an_objects_shard_is_asked_also_after_a_takeover(
    start_daemon, repo, namespace, colour, tmp_path_factory
):
    shard = int(Owner("Environment", namespace, "app").id, 16) % 2

    def replica(number):
        flags = ("--lease=test", "--shards=2", f"--shard={number}")
        return start_daemon(*flags, folder=tmp_path_factory.mktemp("replica"), admission=True)

    with replica(shard) as old, replica(1 - shard) as other:
        old.deploy(repo, drift={"onEdit": "allow"}).until_applied(repo.commit({"a.json": config_map()}))
        old.until_admitting()
        eventually(lambda: other.metric("reconciler_admission_reachable"))
        with replica(shard) as new:
            eventually(lambda: new.get("/readyz")[0] == 200)
            assert [is_shown(daemon, lambda: colour("red")) for daemon in (old, other, new)] == [True, False, False]

            old.stop()
            new.until_admitting()
            assert is_shown(new, lambda: colour("blue"))

            new.child.kill()
            assert new.registrations() and colour("black") == colour()


@pytest.fixture
def cluster_named(control_plane, namespace):
    """Clusters that lead back to the one API server, each with a registration of its own there."""
    cluster, made = cluster_of(control_plane.kubeconfig), []

    def make(name, token=None):
        metadata = {"name": name, "namespace": namespace}
        cluster.create(SECRETS, {"metadata": metadata, "stringData": {"config": flattened(control_plane, token)}})
        made.append(f"{namespace}-{name}")
        cluster.create(CLUSTERS, manifest(API_VERSION, "Cluster", made[-1], spec={"kubeconfRef": metadata}))
        return made[-1]

    yield make
    for name in made:
        cluster.delete(CLUSTERS, "", name)


def test_another_cluster_gets_it_if_it_can_reach_us_and_allows_it(
    start_daemon, cluster_named, repo, kubectl, namespace, colour
):
    kubectl.service_account("narrow", {"*": "*"})
    edge, narrow = cluster_named("edge"), cluster_named("narrow", kubectl("create", "token", "narrow").strip())
    revision = repo.commit({"edge/a.json": config_map(), "narrow/a.json": config_map("narrow")})
    port = free_port()
    # The home cluster is given a port on which nothing listens.
    flags = (f"--admission-listen=127.0.0.1:{port}", f"--admission-url=https://127.0.0.1:{free_port()}")
    with start_daemon(*flags, f"--admission-external-url=https://127.0.0.1:{port}/behind/a/proxy") as daemon:
        daemon.admission_address = f"127.0.0.1:{port}"
        for path, name in (("edge", edge), ("narrow", narrow)):
            source, target = {"repo": repo.url, "path": path}, {"cluster": name, "namespace": namespace}
            daemon.deploy(repo, path, source=source, target=target, drift={"onEdit": "allow"}).until_applied(revision)
        daemon.until_admitting()
        assert is_shown(daemon, lambda: colour("red"))

        reachable = {name: daemon.metric("reconciler_admission_reachable", target=name) for name in ("", edge, narrow)}
        assert reachable == {"": 0, edge: 1, narrow: None}
        at_home = daemon.cluster.get(CONFIGURATIONS, "", f"reconciler-0.{namespace}.reconciler.dev")
        assert [webhook["name"] for webhook in at_home["webhooks"]] == ["probe.reconciler.dev"]

        kubectl("delete", "environment", "edge")
        eventually(lambda: not daemon.registrations())
        daemon.stop()
    assert daemon.log.count("it may not register") == 1


def test_the_server_takes_the_largest_registration_and_the_oddest_names(control_plane, namespace):
    coverage = webhooks.Coverage({f"system:serviceaccount:{namespace}:account-{number}" for number in range(2000)})
    names = ['a"b\\', "é\n", *(f"{number:0200}" for number in range(5000))]
    keys = {ObjectKey("", "ConfigMap", place, name) for name in names for place in (namespace, "not a name")}
    coverage.add("id", CONFIG_MAPS, keys, keys)
    cluster = cluster_of(control_plane.kubeconfig)
    registration = Registration(cluster, namespace, f"https://127.0.0.1:{free_port()}", namespace)
    try:
        assert registration.apply(webhooks.for_objects(coverage), "")
        assert len(json.dumps(cluster.get(CONFIGURATIONS, "", namespace))) > 700_000

        registration.notice_changes()
        assert not registration.apply(webhooks.for_objects(coverage), "")
        cluster.delete(CONFIGURATIONS, "", namespace)
        registration.notice_changes()
        assert registration.apply([], "")
    finally:
        registration.remove()
