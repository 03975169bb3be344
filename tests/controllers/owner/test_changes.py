"""What the daemon puts into the change log, and what it says became of each edit."""

from datetime import timedelta

import pytest

from reconciler.api import times
from reconciler.api.admission import AdmittedRequest
from reconciler.api.objects import ObjectKey, canonical
from reconciler.controllers.owner.writes import AdmittedWrite
from reconciler.kube.client import CHANGE_LOGS, CONFIG_MAPS, EVENTS, SECRETS
from tests.support.daemon import cluster_of
from tests.support.manifests import config_map, encoded, secret
from tests.support.waiting import eventually

ALERT = {"mode": "alert"}


@pytest.fixture
def logged(app, cli):
    """Lets the owner look at everything and write its log. Gives the entries with these actions."""

    def read(*actions):
        for _ in range(2):
            app.state.pending.full_comparison = True
            app.check()
            app.state.changes.reconcile()
        filters = (f"--action={action}" for action in actions or ["edit"])
        return cli("changes", "app", "-o", "json", *filters).json["changes"]

    return read


@pytest.fixture
def write(app, control_plane, namespace):
    """Sets a key by hand, or with none deletes the ConfigMap. Gives the call by which admission would name the user."""
    cluster, key = (
        cluster_of(control_plane.kubeconfig, "kubectl-patch"),
        ObjectKey("", "ConfigMap", namespace, "settings"),
    )

    def make(**data):
        old, live = cluster.get(CONFIG_MAPS, namespace, "settings"), None
        if data:
            live = cluster.patch(CONFIG_MAPS, namespace, "settings", canonical({"data": data}))
        else:
            cluster.delete(CONFIG_MAPS, namespace, "settings")

        def name(user):
            request = AdmittedRequest(
                key, "UPDATE" if data else "DELETE", user, manager=cluster.manager, old=old, new=live
            )
            app.state.changes.edited(key, AdmittedWrite.of(request), live)

        return name

    return make


def fates(entries):
    return [(entry["user"], entry["outcome"]) for entry in entries]


def values(entry):
    return {field["path"]: field.get("live") for field in entry["resources"][0]["fields"]}


@pytest.mark.parametrize("restarts", [False, True])
def test_an_edit_is_open_until_it_is_reverted_replaced_committed_or_overwritten(deploy, write, logged, repo, restarts):
    app = deploy(drift=ALERT)

    def then():
        found = logged()
        if restarts:
            app.restart()
            app.hear().sync()
            app.state.changes.reconcile()
        return found

    def commit(colour):
        revision = repo.commit({"settings.yaml": config_map("settings", colour=colour)})
        app.state.fetch_now()
        app.sync()
        return revision

    write(colour="red")
    assert fates(then()) == [(None, "open")]
    write(colour="blue")
    assert fates(then()) == [(None, "reverted")]
    write(colour="pink")("alice")
    then()
    write(colour="grey")("bob")
    assert fates(then())[1:] == [("alice", "overwritten"), ("bob", "open")]
    commit("grey")
    assert fates(then())[2:] == [("bob", "kept")]
    write(colour="black")
    then()
    revision = commit("white")
    *_, last = entries = then()
    assert [(entry["author"], len(entry["resources"])) for entry in logged("apply")] == [
        ("Test <test@example.com>", written) for written in (1, 0, 1)
    ]
    assert (len(entries), last["outcome"], last["revision"], last["manager"]) == (
        4,
        "overwritten",
        revision,
        "kubectl-patch",
    )


def test_a_write_is_one_entry_whether_its_name_comes_before_or_after_the_heal(deploy, write, logged):
    deploy()
    write(colour="red")("alice")
    logged()
    names = write(colour="pink"), write(size="big")
    assert fates(logged()) == [("alice", "healed"), (None, "healed")]
    names[0]("bob")
    names[1]("carol")
    write()("dave")
    logged()
    name = write()
    logged()
    name("erin")
    entries = sorted(logged(), key=lambda entry: entry["user"])
    assert fates(entries) == [(user, "healed") for user in ("alice", "bob", "carol", "dave", "erin")]
    assert list(map(values, entries)) == [{"data.colour": "red"}, {"data.colour": "pink"}, {"data.size": "big"}, {}, {}]


def test_an_edit_that_comes_during_a_heal_is_healed_with_it(deploy, write, logged):
    app, late = deploy(), [lambda: write(size="big")("bob")]

    def edit_before_the_heal(method, path):
        if method == "PATCH" and "configmaps" in path and "dryRun" not in path and late:
            late.pop()()

    write(colour="red")("alice")
    app.proxy.rule = edit_before_the_heal
    assert fates(logged()) == [("alice", "healed"), ("bob", "healed")]


def test_an_edit_is_logged_under_an_ignore_rule_and_under_a_snooze(deploy, write, logged):
    app = deploy(drift={"mode": "heal", "ignore": [{"paths": ["data.size"]}]})
    until = times.stamp(app.clock.now() + timedelta(hours=1))
    app.patch(requests={"snoozes": [{"until": until, "reason": "hot fix"}]})
    write(size="big")("alice")
    write(colour="red")("bob")
    assert fates(logged()) == [("alice", "kept"), ("bob", "open")]
    app.clock.advance(3601)
    assert fates(logged()) == [("alice", "kept"), ("bob", "healed")]
    assert [(entry["reason"], entry["manager"]) for entry in logged("snooze")] == [("hot fix", "test")]


def test_a_fight_is_one_entry(deploy, logged, control_plane, namespace):
    app, operator = deploy(), cluster_of(control_plane.kubeconfig, "an-operator")
    for turn in range(5):
        operator.patch(CONFIG_MAPS, namespace, "settings", canonical({"data": {"colour": str(turn)}}))
        app.clock.advance(200)
        entries = logged()
    assert [(entry["manager"], entry["count"], values(entry)) for entry in entries] == [
        ("an-operator", 5, {"data.colour": "4"})
    ]


def test_no_secret_value_is_stored(deploy, repo, write, logged, kubectl, namespace):
    repo.commit({"db.yaml": secret("db", password="first-password")})
    app = deploy(suspendReason="unused", drift={"ignore": [{"kind": "ConfigMap"}]})
    app.admin.patch(SECRETS, namespace, "db", canonical({"data": encoded(password="second-password")}))
    app.patch(suspend=True, suspendReason="first-password has leaked")
    assert [entry["action"] for entry in logged("edit", "suspend")] == ["suspend", "edit"]
    kubectl("create", "-f-", stdin=[secret("theirs", key="third-password")])
    write(secretName="theirs", pasted="third-password")("alice")
    assert values(logged()[-1]) == {"data.pasted": "***", "data.secretName": "theirs"}
    stored = canonical(list(app.admin.objects(CHANGE_LOGS, namespace))).decode()
    assert "data.password" in stored and "has leaked" in stored
    assert not any(word in stored for word in ("-password", *encoded(a="first-password", b="second-password").values()))


def test_what_cannot_be_written_is_told_and_then_written_or_counted(deploy, write, logged, cli):
    app = deploy()
    logged()

    def fail_to_log(colour):
        app.proxy.rule = lambda method, path: 403 if "changelogs" in path else None
        write(colour=colour)
        logged()
        app.check()
        assert app.state.changes.reconcile().after and "are not written yet: 1" in cli("changes").err
        app.proxy.rule = None

    fail_to_log("red")
    assert fates(logged()) == [(None, "healed")] and not cli("changes").err
    fail_to_log("pink")
    app.restart()
    app.hear().sync()
    assert len(logged()) == 1 and "may be missing, since a daemon could not write them: 1" in cli("changes").err
    eventually(lambda: "ChangeLogFailed" in canonical(list(app.admin.objects(EVENTS, app.owner.namespace))).decode())


def test_a_log_at_rest_makes_no_request_also_with_an_open_edit(deploy, write, logged):
    app, requests = deploy(drift=ALERT), []
    write(colour="red")
    logged()
    app.proxy.rule = lambda method, path: requests.append(path)
    assert fates(logged()) == [(None, "open")]
    assert requests and not any("changelogs" in path for path in requests)


def test_what_was_asked_while_no_daemon_ran_is_logged_once(deploy, logged):
    app = deploy()
    logged()
    app.restart()
    app.patch(suspend=True, suspendReason="incident").state.changes.reconcile()
    app.restart()
    app.hear().reconcile()
    entries = logged("create", "suspend", "configure")
    assert [(entry["action"], entry["reason"]) for entry in entries] == [("create", None), ("suspend", "incident")]
