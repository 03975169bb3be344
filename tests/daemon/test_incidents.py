"""Snoozes, fights and the brake."""

import json
import threading
from contextlib import chdir
from datetime import timedelta

from reconciler.api import times
from reconciler.api.objects import canonical
from reconciler.kube.client import CONFIG_MAPS
from reconciler.kube.parallel import REQUESTS_AT_ONCE
from tests.support.daemon import Daemon, cluster_of
from tests.support.manifests import config_map, config_maps
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

HEAL = {"mode": "heal"}


def test_a_snoozed_fix_outlives_a_restart_and_other_commits(daemon, repo, cli, colour, notify, headlines):
    env = daemon.deploy(repo, drift=HEAL, notify=notify)
    env.until_applied(repo.commit({"settings.json": config_map(), "other.json": config_map("other")}))
    cli("snooze", "app", "cm/settings", "--for", "2h", "--reason", "load spike")
    env.until(lambda status: status["snoozes"])
    colour("red")
    status = env.until(Drifted="Snoozed")
    assert status["snoozes"][0]["reason"] == "load spike"
    assert "ConfigMap settings until" in cli("status", "app").out
    assert env.metric("reconciler_drifted_resources") == 0

    daemon.restart()
    env.until_applied(repo.commit({"other.json": config_map("other", colour="blue")}), Drifted="Snoozed")
    assert (colour(), colour(name="other"), headlines()) == ("red", "blue", [])

    touching = repo.commit({"settings.json": config_map(colour="amber")})
    assert "snoozed" in env.until_pending(touching)["reason"]
    assert colour() == "red"
    cli("approve", "app")
    env.until_applied(touching, Drifted=False)
    assert colour() == "amber"


def test_the_annotation_snoozes_in_the_same_call_and_its_end_is_announced_and_healed(
    daemon, repo, kubectl, colour, notify, headlines
):
    env = daemon.deploy(repo, drift=HEAL, notify=notify)
    env.until_applied(repo.commit({"settings.json": config_map()}))

    def fix(length):
        until = times.stamp(times.now() + length)
        patch = {"metadata": {"annotations": {"reconciler.dev/snooze-until": until}}, "data": {"colour": "red"}}
        kubectl("patch", "configmap/settings", "-p", json.dumps(patch))
        return until

    until = fix(timedelta(minutes=15, seconds=4))
    assert env.until(Drifted="Snoozed")["snoozes"][0]["until"] == until
    eventually(lambda: headlines() == ["A snooze"])
    assert times.parse_stamp(until) - times.now() <= timedelta(minutes=15)
    assert colour() == "red"

    until = fix(timedelta(seconds=3))
    eventually(lambda: colour() == "green")
    assert times.now() >= times.parse_stamp(until)
    eventually(lambda: headlines()[-2:] == ["Drift", "Healed"])


def test_each_pause_is_told_once_and_nothing_extends_an_annotation_past_its_cap(
    daemon, repo, cli, kubectl, colour, target, slack, headlines
):
    env = daemon.deploy(repo, drift=HEAL, notify=[target("slack", "slack", {"url": slack.url}, events=["paused"])])
    env.until_applied(repo.commit({"settings.json": config_map()}), Drifted=False)
    patch = {"metadata": {"annotations": {"reconciler.dev/snooze-until": "2099-01-01T00:00:00Z"}}}
    kubectl("patch", "configmap/settings", "-p", json.dumps(patch))
    env.patch(suspend=True, suspendReason="incident 7")
    env.patch(suspend=None)
    eventually(lambda: sorted(headlines()) == ["Resumed", "Snoozed", "Suspended"])
    assert "Reason: incident 7" in eventually(lambda: env.events("Suspended"))[0]
    (told,) = eventually(lambda: env.events("Snoozed"))
    assert "that kubectl-patch set. It asks for longer than drift.maxSnooze, which is 24h" in told
    env.until_told()

    daemon.stop()
    colour("red")  # The same manager, so the object's own time for the annotation moves on.
    cli("snooze", "app", "cm/other", "--reason", "load spike")
    daemon.start()
    end = env.until(Drifted="Snoozed")["drift"][0]["snoozedUntil"]
    assert f"until {end} " in told
    assert times.parse_stamp(end) <= times.now() + timedelta(hours=24)
    eventually(lambda: "load spike" in slack.messages[-1]["text"])
    assert (len(headlines()), "settings" in slack.messages[-1]["text"]) == (4, False)

    env.patch(drift={"maxSnooze": "1s"})
    eventually(lambda: colour() == "green")


def test_a_fight_ends_the_write_storm_and_names_the_writer_once(
    daemon, repo, kubectl, control_plane, namespace, colour, notify, slack, headlines
):
    env = daemon.deploy(repo, drift=HEAL, notify=notify)
    env.until_applied(repo.commit({"settings.json": config_map(), "other.json": config_map("other")}))
    operator = cluster_of(control_plane.kubeconfig, "colour-operator")

    def undo_the_heal():
        operator.patch(CONFIG_MAPS, namespace, "settings", canonical({"data": {"colour": "red"}}))
        return env.metric("reconciler_heal_fights")

    undo_the_heal()
    eventually(lambda: env.events("Healed"))  # A heal that is undone before it has been checked is not announced.
    eventually(undo_the_heal)
    assert "colour-operator" in env.until(Drifted="HealFight")["drift"][0]["note"]
    daemon.after_reconciles("sync", 3)
    assert (colour(), env.metric("reconciler_heals_total")) == ("red", 3)
    fight = "Another writer keeps undoing a heal"
    eventually(lambda: fight in headlines())
    assert headlines() == ["Drift", "Healed", fight]
    assert "The writer is colour-operator" in json.dumps(slack.messages[-1])

    kubectl("label", "configmap/settings", "by=hand")
    eventually(lambda: headlines() == ["Drift", "Healed", fight, "Drift"])
    colour("red", "other")
    eventually(lambda: colour(name="other") == "green")


def test_the_annotation_overrides_the_mode_and_sync_undoes_drift(daemon, repo, cli, colour, notify, headlines):
    files = {f"{mode}.json": config_map(mode, {"reconciler.dev/drift": mode}) for mode in ("heal", "ignore")}
    repo.commit(files | {"settings.json": config_map()})
    env = daemon.deploy(repo, notify=notify, interval="1h")
    env.until(Synced=True)
    for name in ("ignore", "settings", "heal"):
        colour("red", name)
    eventually(lambda: colour(name="heal") == "green")
    env.until(lambda status: [resource["name"] for resource in status["drift"]] == ["settings"])

    revision = repo.commit({"new.json": config_map("new")})
    cli("sync", "app")
    status = env.until_applied(revision, Drifted=False)
    assert status["requests"]["sync"] == env.body["spec"]["requests"]["sync"]["id"]
    assert (colour(), colour(name="ignore")) == ("green", "red")

    colour("red")
    env.until(Drifted=True)
    colour("green")
    eventually(lambda: headlines()[-1] == "Drift resolved")


def test_a_plan_names_the_hand_edit_that_it_overwrites_and_so_does_the_message(
    daemon, repo, cli, colour, notify, slack, headlines
):
    env = daemon.deploy(repo, notify=notify)
    env.until_applied(repo.commit({"settings.json": config_map(), "other.json": config_map("other")}))
    env.patch(autoApprove=False)
    env.until()
    revision = repo.commit({f"{name}.json": config_map(name, colour="blue") for name in ("settings", "other")})
    env.until_pending(revision)
    colour("red")
    colour("blue", "other")
    note = f"It overwrites a hand edit of ConfigMap {env.namespace}/settings: data.colour (by kubectl-patch)."
    env.until(lambda status: status["pendingPlan"]["notes"] == [note] and status["driftedResources"] == 2)

    cli("approve", "app")
    eventually(lambda: headlines()[-2:] == ["A hand edit was overwritten", "Drift resolved"])
    overwritten, resolved = (message["text"] for message in slack.messages[-2:])
    assert ("data.colour is red" in overwritten, "/other" in overwritten) == (True, False)
    assert ("/settings" in resolved, "/other" in resolved) == (False, True)


def test_suspend_stops_applies_heals_and_prunes_but_not_detection(daemon, repo, cli, kubectl, colour):
    spec = {"source": {"repo": repo.url}, "interval": "1s", "autoApprove": True, "drift": HEAL}
    env = daemon.create("app", spec, labels={"tier": "prod"})
    env.until_applied(repo.commit({"settings.json": config_map(), "old.json": config_map("old")}))
    assert "no Environment matches" in cli("suspend", "-l", "tier=dev", code=2).err
    assert "the daemon manages" in cli("apply", repo.path, "--env", "app", code=2).err

    cli("suspend", "-l", "tier=prod", "--reason", "incident 7")
    env.until(Ready="Suspended")
    colour("red")
    revision = repo.commit({"old.json": None, "new.json": config_map("new")})
    env.until(lambda status: status["components"][0]["state"] != "Applied", Synced=False, Drifted=True)
    daemon.after_reconciles("sync")
    assert "incident 7" in cli("status", "-A").out
    assert kubectl("get", "configmap", "old", "new", "--ignore-not-found", "-o", "name").split() == ["configmap/old"]
    assert colour() == "red"

    cli("resume", "--all")
    env.until_applied(revision, Drifted=False)
    assert kubectl("get", "configmap", "old", "new", "--ignore-not-found", "-o", "name").split() == ["configmap/new"]
    assert colour() == "green"


def test_suspend_stops_a_rollout_part_way_and_sigterm_finishes_it(crds, control_plane, namespace, repo, tmp_path):
    def applied():
        return len(list(daemon.cluster.objects(CONFIG_MAPS, namespace, "reconciler.dev/environment-id")))

    def hold_up_writes(method, path):
        """So that the rollout is under way for as long as the test needs."""
        if method == "PATCH" and "/configmaps/" in path and "dryRun" not in path:
            writes.append(path)
            gate.wait()

    writes, gate = [], threading.Event()
    revision = repo.commit({"all.json": config_maps(40)})
    flags = ("--allow-local-repos", "--watch-namespace", namespace)
    with Proxy(control_plane, tmp_path) as proxy, Daemon(proxy.kubeconfig, namespace, tmp_path, *flags) as daemon:
        proxy.rule = hold_up_writes
        env = daemon.deploy(repo)
        eventually(lambda: writes)
        env.patch(suspend=True)
        eventually(lambda: env.metric("reconciler_environment_suspended"))
        gate.set()
        env.until(Synced="Suspended", Ready=True)
        part = applied()
        daemon.after_reconciles("sync")
        assert 0 < applied() == part <= REQUESTS_AT_ONCE

        gate.clear()
        writes.clear()
        env.patch(suspend=False)
        eventually(lambda: writes)
        daemon.child.process.terminate()
        eventually(lambda: "stopping" in daemon.child.output())
        gate.set()
        assert daemon.child.process.wait(60) == 0
        assert applied() == 40
        daemon.start()
        env.until_applied(revision)


def test_slack_gets_its_message_after_a_rate_limit_and_values_stay_text(daemon, repo, colour, notify, slack):
    env = daemon.deploy(repo, notify=notify)
    env.until_applied(repo.commit({"settings.json": config_map()}))
    slack.fail_next(1, status=429, retry_after=1)
    colour("<!channel>")
    [message] = eventually(lambda: slack.messages)
    assert "&lt;!channel&gt;" in message["text"]
    assert {block["text"]["type"] for block in message["blocks"]} == {"plain_text"}
    assert daemon.metric("reconciler_notifications_total", result="failed") == 1


def test_an_incident_goes_from_the_message_to_a_commit_that_ends_the_snooze(
    daemon, repo, cli, kubectl, colour, namespace, target, slack
):
    env = daemon.deploy(repo, drift=HEAL, notify=[target("slack", "slack", {"url": slack.url}, events=["drift"])])
    env.until_applied(repo.commit({"settings.json": config_map(), "other.json": config_map("other")}), Drifted=False)
    colour("red")
    *_, place, steps = (block["text"]["text"] for block in eventually(lambda: slack.messages)[0]["blocks"])
    _, snooze, _, capture = steps.split("\n")
    assert place.startswith(f"Declared in settings.json in {repo.url}")
    assert capture == f"reconciler capture app -n {namespace} --pull-request"
    eventually(lambda: colour() == "green")

    cli(*snooze.split()[1:])
    env.until(lambda status: status["snoozes"])
    env.until_applied(repo.commit({"notes.txt": "no edit yet"}))
    colour("red")
    until = times.stamp(times.now() + timedelta(hours=1))
    patch = {"metadata": {"annotations": {"reconciler.dev/snooze-until": until}}, "data": {"colour": "pink"}}
    kubectl("patch", "configmap/other", "-p", json.dumps(patch))
    env.until(lambda status: status["driftedResources"] == 2, Drifted="Snoozed")

    daemon.stop()
    with chdir(repo.path):
        cli("capture", "app", "--write")
    fix = repo.commit()
    daemon.start()
    env.until_applied(fix, Drifted=False)
    assert sorted(eventually(lambda: len(told := env.events("SnoozeEnded")) == 2 and told)) == [
        f"Git now holds the edit of ConfigMap {namespace}/{name}, so its snooze has ended."
        for name in ("other", "settings")
    ]
    env.until(lambda status: not status["snoozes"])
    assert (colour(), colour(name="other")) == ("red", "pink")
    colour("black"), colour("black", name="other")
    eventually(lambda: (colour(), colour(name="other")) == ("red", "pink"))
