"""Who changed it, and what they meet at the keyboard, with admission on a real server."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.api.objects import canonical
from reconciler.kube.client import CONFIG_MAPS, Client
from tests.support.daemon import cluster_of
from tests.support.manifests import config_map, deployment, secret
from tests.support.waiting import eventually

IMAGE = "spec.template.spec.containers[app].image"


@pytest.fixture
def daemon(start_daemon):
    with start_daemon(admission=True) as running:
        yield running


@pytest.fixture
def users(control_plane, kubectl, namespace):
    """The three people, and an operator's ServiceAccount, may all edit."""
    operator = f"system:serviceaccount:{namespace}:operator"
    names = [f"--user={name}" for name in ("alice", "bob", "carol", operator)]
    kubectl("create", "rolebinding", "editors", "--clusterrole=cluster-admin", *names)
    return operator


@pytest.fixture
def by(control_plane, namespace, users):
    """Runs kubectl as a user, and gives what it said on standard error."""

    def run(user, *args, code=0, stdin=None):
        command = ["kubectl", "--kubeconfig", control_plane.kubeconfig, "-n", namespace, f"--as={user}", *args]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
        assert done.returncode == code, done.stderr
        return done.stderr

    return run


@pytest.fixture
def patch(control_plane, namespace, users):
    """Sets keys of a ConfigMap as a user, under the name of a controller."""
    transport = cluster_of(control_plane.kubeconfig).transport

    def send(user, name="settings", **data):
        cluster = Client.over(transport.acting_as(user), "manager")
        return cluster.patch(CONFIG_MAPS, namespace, name, canonical({"data": data}))

    return send


def names_in(resources):
    """For each drifted field, and for each object that is gone."""
    return {
        (resource["name"], entry.get("path")): entry.get("user")
        for resource in resources
        for entry in resource.get("fields") or [resource]
    }


def until_named(env, expected):
    __tracebackhide__ = True
    return env.until(lambda status: names_in(status.get("drift", ())) == expected)


def test_each_kind_of_edit_names_its_user_everywhere_and_after_a_restart(
    daemon, repo, cli, by, patch, users, target, slack, receiver
):
    targets = [
        target("slack", "slack", {"url": slack.url}, events=["drift"]),
        target("webhook", "hook", {"url": receiver.url}, events=["drift"]),
        target("alertmanager", "alerts", {"url": receiver.url}, events=["drift"]),
    ]
    env = daemon.deploy(repo, notify=targets)
    objects = [
        deployment(replicas=2),
        config_map(colour="green", size="1"),
        config_map("old"),
        secret("db", key="hunter2"),
    ]
    env.until_applied(repo.commit({"shop.json": objects}), Drifted=False)
    daemon.until_admitting("deployments/scale", "secrets")

    warning = by("alice", "set", "image", "deployment/web", "app=app:debug")
    assert (
        f"Warning: Deployment {env.namespace}/web comes from shop.json:1 in the Environment {env.namespace}/app."
        in warning
    )
    assert ("stays until" in warning, "undone" in warning) == (True, False)
    eventually(lambda: "(by alice with kubectl-set at" in json.dumps(slack.messages))
    assert "is drift" in by("bob", "scale", "deployment/web", "--replicas=5")
    assert "This deletion is drift" in by("carol", "delete", "configmap/old")
    patch("bob", size=None)
    patch("carol", extra="1")
    patch(users, filled="1", colour="blue")
    about_a_secret = by("alice", "patch", "secret/db", "-p", '{"stringData": {"key": "swordfish"}}')
    assert ("reconciler capture" in warning, "reconciler capture" in about_a_secret) == (True, False)
    expected = {
        ("web", IMAGE): "alice",
        ("web", "spec.replicas"): "bob",
        ("old", None): "carol",
        ("settings", "data.size"): "bob",
        ("settings", "data.extra"): "carol",
        ("settings", "data.colour"): users,
        ("db", "data.key"): "alice",
    }
    until_named(env, expected)

    def posted(path):
        return [json.loads(request.body) for request in receiver.requests if request.path == path]

    eventually(lambda: names_in(resource for body in posted("/") for resource in body["resources"]) == expected)
    eventually(lambda: "deleted by carol" in json.dumps(posted("/api/v2/alerts")))
    eventually(lambda: 'data.size is (absent), should be "1" (removed by bob)' in " ".join(env.events("DriftDetected")))

    daemon.stop()
    patch("bob", colour="red")
    by("bob", "create", "configmap", "old")
    by("bob", "delete", "configmap/old")
    expected["old", None] = None
    expected["settings", "data.colour"] = expected["settings", "data.size"] = expected["settings", "data.extra"] = None
    assert names_in(cli("diff", repo.path, "--env", "app", "-o", "json", code=1).json["resources"]) == expected
    daemon.start()
    status = until_named(env, expected)
    assert not any(value in json.dumps(status) + daemon.log for value in ("swordfish", "c3dvcmRmaXNo"))

    env.patch(drift={"mode": "heal"})
    assert "authors" not in env.until(Drifted=False)
    assert patch("alice")["data"] == {"colour": "green", "size": "1", "filled": "1"}


def test_three_users_who_write_to_one_object_at_once_each_get_their_own_fields(daemon, repo, patch):
    env = daemon.deploy(repo)
    env.until_applied(repo.commit({"settings.json": config_map()}), Drifted=False)
    daemon.until_admitting("configmaps")
    people, rounds = ("alice", "bob", "carol"), range(15)

    def write(user):
        for number in rounds:
            patch(user, colour=f"{user}-{number}", **{f"{user}-{number}": "1"})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, people))
    expected = {f'["data","{user}-{number}"]': user for user in people for number in rounds}
    expected['["data","colour"]'] = patch("alice")["data"]["colour"].partition("-")[0]
    env.until(lambda status: {entry["path"]: entry.get("user") for entry in status["authors"]["entries"]} == expected)


def test_deny_refuses_only_a_persons_drift_and_a_heal_still_names_them(
    daemon, repo, cli, kubectl, by, users, colour, notify, slack
):
    env = daemon.deploy(repo, drift={"mode": "heal", "onEdit": "deny"}, notify=notify)
    env.until_applied(repo.commit({"shop.json": [config_map(), deployment(replicas=1)]}), Drifted=False)
    daemon.until_admitting("deployments/scale")
    red = ("patch", "configmap/settings", "-p", '{"data": {"colour": "red"}}')

    refusal = by("alice", *red, code=1)
    assert f"first run: reconciler snooze app -n {env.namespace} configmap/settings --for 2h" in refusal
    assert "is refused" in by("alice", "scale", "deployment/web", "--replicas=0", code=1)
    assert "is refused" in by("alice", "delete", "configmap/settings", code=1)
    assert by("alice", *red, "--dry-run=server") + by("alice", "rollout", "restart", "deployment/web") == ""
    assert by(users, *red) == ""
    eventually(lambda: colour() == "green" and f"by {users}" in json.dumps(slack.messages))
    assert "alice" not in json.dumps(slack.messages)

    assert by("bob", "annotate", "configmap/settings", "reconciler.dev/snooze-until=2999-01-01T00:00:00Z") == ""
    assert "will then be reported and undone" in by("bob", *red)
    cli("snooze", "app", "deployment/web")
    env.until()
    assert "is snoozed until" in by("bob", "scale", "deployment/web", "--replicas=0")
    cli("snooze", "app", "deployment/web", "--for", "0s")

    env.patch(drift={"onEdit": "warn"})
    env.until(lambda status: status["driftedResources"] == 1)
    assert "It will be reported and undone." in by("carol", "delete", "deployment/web", "--wait=false")
    eventually(lambda: "deleted by carol" in json.dumps(slack.messages))
    env.until(lambda status: status["driftedResources"] == 1)

    env.patch(drift={"onEdit": "deny"}, suspend=True)
    env.until()
    unlabelled = json.dumps(deployment(image="app:2", replicas=1))
    assert "once the Environment is resumed" in by("bob", "replace", "-f", "-", stdin=unlabelled)
    env.until(lambda status: names_in(status["drift"]).get(("web", IMAGE)) == "bob")
