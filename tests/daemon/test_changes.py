"""The change log as an auditor uses it, with the real daemon and admission."""

import csv
import json
from datetime import timedelta

import pytest

from reconciler.api import times
from reconciler.api.changes import ChangeEntry
from reconciler.api.objects import Owner
from reconciler.record.changes import ChangeStore
from tests.support.manifests import config_map, deployment
from tests.support.waiting import eventually


@pytest.fixture
def login(control_plane, tmp_path):
    """The option with which the CLI or kubectl acts as that user."""

    def as_user(name):
        config = json.loads(control_plane.kubeconfig.read_text())
        config["users"][0]["user"] |= {"as": name, "as-groups": ["system:masters"]}
        (file := tmp_path / f"{name}.kubeconfig").write_text(json.dumps(config))
        return f"--kubeconfig={file}"

    return as_user


def test_one_command_tells_every_manual_change_of_the_last_month_who_made_it_and_what_became_of_it(
    start_daemon, repo, cli, kubectl, login, kubeconfig_of, namespace, receiver, target
):
    def logged(*options):
        return cli("changes", "prod", "-o", "json", *options).json["changes"]

    def edit(user, *command, outcome):
        kubectl(*command, login(user))
        eventually(lambda: [entry["outcome"] for entry in logged("--by", user, "--action", "edit")] == [outcome])

    def patch(**data):
        return "patch", "configmap/settings", "-p", json.dumps({"data": data})

    files = {"web.yaml": deployment(replicas=2), "settings.yaml": config_map(colour="blue")}
    first = repo.commit(files | {"old.yaml": config_map("old")})
    drift, archive = (
        {"mode": "heal", "ignore": [{"paths": ["data.note"]}]},
        target("webhook", "hook", {"url": receiver.url}),
    )
    with start_daemon(admission=True) as daemon:
        long_ago = ChangeEntry(action="edit", user="zoe", time=times.stamp(times.now() - timedelta(days=40)))
        ChangeStore(daemon.cluster, Owner("Environment", namespace, "prod"), namespace).write([long_ago])
        prod = daemon.deploy(repo, "prod", drift=drift, autoApprove=False, notify=[archive])
        prod.until_pending()
        cli("approve", "prod")
        prod.until_applied(first)
        daemon.until_admitting("deployments", "configmaps")

        edit("alice", "scale", "deployment/web", "--replicas=5", outcome="healed")
        edit("dave", "delete", "configmap/settings", outcome="healed")
        edit("carol", *patch(note="ignored"), outcome="kept")
        cli("snooze", "prod", "--reason", "=hot fix", login("bob"))
        prod.until()
        edit("bob", *patch(colour="red"), outcome="open")
        edit("erin", "set", "image", "deployment/web", "app=app:debug", outcome="open")

        daemon.restart()
        files = {"web.yaml": deployment(image="app:2", replicas=2), "settings.yaml": config_map(colour="red")}
        second = repo.commit(files, "Take in the fix")
        prod.until_pending(second)
        daemon.until_admitting("deployments")
        cli("approve", "prod", login("frank"))
        prod.until_applied(second, Drifted=False)
        cli("suspend", "prod", "--reason", "audit", login("grace"))
        prod.until()
        repo.commit({"more.yaml": config_map("more"), "old.yaml": None}, "By hand")
        cli("apply", repo.path, "--env", "prod", "--yes", login("heidi"))
        cli("resume", "prod", login("grace"))
        prod.until(lambda status: len(status["history"]) == 3)
        cli("rollback", "prod", "--reason", "too slow", login("ivan"))
        prod.until(lambda status: len(status["history"]) == 4)
        kubectl("delete", "environment/prod", login("judy"))

        def is_archived():
            kept = {message["change"]["id"]: message["change"] for message in receiver.accepted if message["change"]}
            assert kept == {entry["id"]: entry for entry in logged("--since", "30d")}
            return logged("--action", "delete")

        eventually(is_archived)

    auditor = kubeconfig_of("auditor", {"changelogs.reconciler.dev": "list"})
    answer = logged("--since", "30d", "--action", "edit", "--kubeconfig", auditor)
    assert [
        (entry["user"], resource["name"], [field["path"] for field in resource["fields"]], entry["outcome"])
        for entry in answer
        for resource in entry["resources"]
    ] == [
        ("alice", "web", ["spec.replicas"], "healed"),
        ("dave", "settings", [], "healed"),
        ("carol", "settings", ["data.note"], "kept"),
        ("bob", "settings", ["data.colour"], "kept"),
        ("erin", "web", ["spec.template.spec.containers[app].image"], "overwritten"),
    ]
    rows = list(csv.DictReader(cli("changes", "-o", "csv").out.splitlines()))
    assert {(row["action"], row["user"], row["reason"] or row["author"]) for row in rows} >= {
        ("snooze", "bob", "'=hot fix"),
        ("approve", "frank", ""),
        ("apply", "", "Test <test@example.com>"),
        ("suspend", "grace", "audit"),
        ("apply", "heidi", "Test <test@example.com>"),
        ("resume", "grace", ""),
        ("rollback", "ivan", "too slow"),
        ("delete", "judy", ""),
    }
    applies = [row["message"] for row in rows if row["action"] == "apply"]
    assert applies == ["Change the manifests", "Take in the fix", "By hand", "Rollback to revision 2"]
    assert cli("changes", "--action", "rollback").out.endswith("Back to revision 2.\n    reason: too slow\n")
    assert "there is no Environment prud" in cli("changes", "prud", code=2).err
    assert "no duration or time" in cli("changes", "--since", "a month", code=2).err
