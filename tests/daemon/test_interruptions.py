"""Requests, approvals and secrets while something else goes wrong."""

import os
from pathlib import Path
from signal import SIGTERM

from tests.support.git_servers import HttpGitServer
from tests.support.manifests import config_map, deployment, service
from tests.support.waiting import eventually


def test_a_failing_start_neither_replays_a_sync_nor_unmasks_a_secret(daemon, repo, cli, kubectl, colour):
    kubectl("create", "secret", "generic", "keys", "--from-literal=KEY=walnut-beacon")
    revision = repo.commit({"settings.json": config_map(colour="{{ env.vars.KEY }}")})
    main = {"name": "main", "path": ".", "interpolate": True}
    env = daemon.deploy(repo, components=[main], variablesFrom=[{"secretRef": {"name": "keys"}}])
    env.until_applied(revision)
    cli("sync", "app")
    env.until(lambda status: "sync" in status["requests"])
    colour("hot-fix")
    env.until(Drifted=True)

    daemon.stop()
    env.patch(components=[main | {"dependsOn": ["main"]}])
    daemon.start()
    status = env.until(Ready=False, Drifted=True)
    assert status["drift"][0]["fields"][0]["desired"] == "***"
    env.patch(components=[main])
    env.until(Ready=True, Drifted=True)
    daemon.after_reconciles("sync")
    assert colour() == "hot-fix"


def test_an_approval_is_used_once_also_beside_a_broken_component(daemon, repo, cli, kubectl, colour):
    repo.commit({"good/settings.json": config_map()})
    env = daemon.deploy(
        repo, autoApprove=False, components=[{"name": name, "path": name} for name in ("good", "absent")]
    )
    env.until(lambda status: "pendingPlan" in status, Ready=False)
    cli("approve", "app")
    env.until(lambda status: "pendingPlan" not in status)
    eventually(lambda: kubectl.json("approvals")["items"] == [])
    assert colour() == "green"


def test_an_approval_outlasts_a_stop_in_the_same_pass(daemon, repo, cli):
    env = daemon.deploy(repo)
    env.until_applied(repo.commit({"web.json": deployment()}))
    env.patch(autoApprove=False, suspend=True, stopped=True)
    env.until()
    revision = repo.commit({"settings.json": config_map()})
    env.until(lambda status: "pendingPlan" in status)
    cli("approve", "app")
    cli("resume", "app")
    env.until_applied(revision)


def test_a_spec_that_changes_during_a_fetch_is_the_one_that_counts(daemon, repo, colour):
    first = repo.commit({"settings.json": config_map()})
    with HttpGitServer(repo, tls=False, private=False) as git:
        env = daemon.deploy(repo, source={"repo": git.url}, interval="1h")
        env.until_applied(first)
        git.answering.clear()
        second, before = repo.commit({"settings.json": config_map(colour="blue")}), len(git.logins)
        env.patch(timeout="9m")
        eventually(lambda: len(git.logins) > before)
        env.patch(autoApprove=False, interval="2h")
        eventually(lambda: env.metric("reconciler_environment_interval_seconds") == 7200)
        git.answering.set()
        env.until_pending(second)
    assert colour() == "green"


def test_rollback_goes_one_revision_back_after_a_failed_rollout_was_reverted(daemon, repo, cli, colour):
    env = daemon.deploy(repo)
    for value in ("first", "second"):
        env.until_applied(repo.commit({"settings.json": config_map(colour=value)}))
    clash = [service(name, node_port=30082) for name in "ab"]  # Below the ports that are handed out.
    repo.commit({"settings.json": config_map(colour="third"), "clash.json": clash})
    env.until(lambda status: status.get("unfinishedRollout"), Ready=False)
    env.until_applied(repo.commit({"settings.json": config_map(colour="second"), "clash.json": None}))
    cli("rollback", "app")
    env.until(Synced="RolledBack")
    assert colour() == "first"


def test_it_stops_whichever_thread_the_signal_reaches(start_daemon):
    with start_daemon() as daemon:
        eventually(lambda: daemon.get("/readyz")[0] == 200)
        _main, oldest, *_ = Path(f"/proc/{daemon.child.process.pid}/task").iterdir()
        os.kill(int(oldest.name), SIGTERM)  # Linux gives it to that thread, as it may do unasked.
        assert daemon.child.process.wait(20) == 0
