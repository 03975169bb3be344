"""The whole job, on a control plane without controllers, so that every request that it counts is the daemon's."""

import json

import pytest

from reconciler.demo.counters import server_requests
from tests.support.daemon import Daemon, install_crds
from tests.support.git_servers import HttpGitServer
from tests.support.kubectl import Kubectl
from tests.support.manifests import config_map, deployment
from tests.support.waiting import eventually

MANAGED = ("deployments", "configmaps")


@pytest.fixture
def plane(new_plane):
    with new_plane() as own:
        yield own


def writes(counts):
    return {name: count for name, count in counts.items() if not name.startswith(("GET", "LIST", "dry-run"))}


def test_from_a_commit_to_a_healed_cluster(plane, repo, slack, headlines, tmp_path):
    kubectl = Kubectl(plane.kubeconfig, "default")

    def image():
        return kubectl.json("deployment/web")["spec"]["template"]["spec"]["containers"][0]["image"]

    first = repo.commit({"web.json": deployment(), "old.json": config_map("old")})
    with HttpGitServer(repo) as git, Daemon(plane.kubeconfig, "default", tmp_path) as daemon:
        eventually(lambda: "install the CRDs" in daemon.get("/readyz")[1])
        assert (daemon.get("/readyz")[0], daemon.get("/healthz")[0]) == (503, 200)
        install_crds(plane.kubeconfig)
        eventually(lambda: daemon.get("/readyz")[0] == 200)
        keys = [f"--from-literal={key}={value.decode()}" for key, value in git.secret.items()]
        kubectl("create", "secret", "generic", "git", *keys)
        kubectl("create", "secret", "generic", "slack", f"--from-literal=url={slack.url}")
        source = {"repo": git.url, "ref": "main", "secretRef": {"name": "git"}}
        notify = [{"type": "slack", "secretRef": {"name": "slack"}, "events": ["drift", "healed"]}]
        env = daemon.deploy(repo, source=source, notify=notify)
        env.until_applied(first, Ready=True, Drifted=False)

        env.until_applied(repo.commit({"web.json": deployment(image="registry.example/app:2")}))
        assert image() == "registry.example/app:2"

        env.until_applied(repo.commit({"old.json": None}), Drifted=False)
        assert kubectl("get", "configmap/old", "--ignore-not-found") == ""

        kubectl("set", "image", "deployment/web", "app=registry.example/app:debug")
        [drifted] = env.until(Drifted=True, Synced=True)["drift"]
        [field] = drifted["fields"]
        assert field.pop("time")
        assert field == {
            "path": "spec.template.spec.containers[app].image",
            "desired": "registry.example/app:2",
            "live": "registry.example/app:debug",
            "manager": "kubectl-set",
            "cause": "cluster",
        }
        assert (env.metric("reconciler_drifted_resources"), env.metric("reconciler_drift_events_total")) == (1, 1)
        assert daemon.metric("reconciler_environment_status", condition="Drifted", status="True") == 1
        assert "kubectl-set" in eventually(lambda: env.events("DriftDetected"))[0]
        told = json.dumps(eventually(lambda: slack.messages))
        assert all(
            word in told
            for word in ("default/app", "Deployment default/web", field["path"], "app:2", "app:debug", "kubectl-set")
        )

        env.until_told()
        daemon.restart()
        daemon.after_reconciles("sync", 3)
        assert (headlines(), image()) == (["Drift"], "registry.example/app:debug")

        env.patch(drift={"mode": "heal"})
        env.until(Drifted=False)
        assert (image(), env.metric("reconciler_heals_total")) == ("registry.example/app:2", 1)
        eventually(lambda: headlines() == ["Drift", "Healed"])

        git.stop()
        env.until_told(Ready="SourceUnavailable", Synced="Unknown")
        daemon.restart()
        kubectl("set", "image", "deployment/web", "app=registry.example/app:outage")
        eventually(lambda: headlines() == ["Drift", "Healed", "Drift", "Healed"])
        assert image() == "registry.example/app:2"
        git.start()
        env.until_told(Ready=True, Synced=True, Drifted=False)

        daemon.after_reconciles("sync", 1)  # The server counts a write only after it has answered.
        before = server_requests(daemon.cluster, (*MANAGED, "environments", "secrets"))
        status = env.status
        daemon.restart()
        daemon.after_reconciles("sync", 3)
        assert env.status == status
        assert writes(server_requests(daemon.cluster, (*MANAGED, "environments", "secrets")) - before) == {}

        at_rest = server_requests(daemon.cluster, (*MANAGED, "environments"))
        daemon.after_reconciles("sync", 3)
        assert server_requests(daemon.cluster, (*MANAGED, "environments")) - at_rest == {}

        assert env.metric("reconciler_last_success_timestamp_seconds") > 0
        kubectl("delete", "environment/app")
        eventually(lambda: env.metric("reconciler_drifted_resources") is None)
        assert image() == "registry.example/app:2"
    assert len(slack.messages) == 4
    assert {"timestamp", "level", "event"} <= set.intersection(
        *(set(json.loads(line)) for line in daemon.log.splitlines())
    )
    assert git.token not in daemon.log
    assert slack.url not in daemon.log


def test_it_says_unknown_while_the_api_server_is_away_and_heals_after(plane, repo, tmp_path):
    kubectl = Kubectl(plane.kubeconfig, "default")
    install_crds(plane.kubeconfig)
    revision = repo.commit({"settings.json": config_map()})
    with Daemon(plane.kubeconfig, "default", tmp_path, "--allow-local-repos") as daemon:
        env = daemon.deploy(repo, drift={"mode": "heal"})
        env.until_applied(revision, Drifted=False)

        plane.stop_api_server()
        eventually(lambda: daemon.metric("reconciler_environment_status", condition="Drifted", status="Unknown") == 1)
        eventually(lambda: daemon.get("/readyz")[0] == 503)
        assert daemon.get("/healthz")[0] == 200
        plane.start_api_server()

        kubectl("patch", "configmap/settings", "-p", '{"data":{"colour":"red"}}')
        eventually(lambda: kubectl.json("configmap/settings")["data"] == {"colour": "green"})
        env.until_applied(repo.commit({"settings.json": config_map(colour="blue")}), Ready=True, Drifted=False)


def test_a_commit_costs_the_same_requests_in_a_large_environment(plane, repo, tmp_path):
    install_crds(plane.kubeconfig)
    with Daemon(plane.kubeconfig, "default", tmp_path, "--allow-local-repos") as daemon:
        env, costs = daemon.deploy(repo), []
        for size in (20, 200):
            env.until_applied(
                repo.commit({f"{number}.json": config_map(f"map-{number}") for number in range(size)}), Drifted=False
            )
            daemon.after_reconciles("sync")
            before = server_requests(daemon.cluster, MANAGED)
            env.until_applied(repo.commit({"3.json": config_map("map-3", colour="blue")}), Drifted=False)
            costs.append(server_requests(daemon.cluster, MANAGED) - before)
    assert costs[0] == costs[1]
    assert writes(costs[0]) == {"APPLY configmaps": 1}
