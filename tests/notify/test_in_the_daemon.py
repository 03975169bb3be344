"""What the real daemon tells Slack and a webhook, also across its restarts."""

import base64
import hmac
import json
import shlex

from reconciler.api.objects import canonical
from reconciler.kube.client import CONFIG_MAPS
from tests.support.manifests import config_map
from tests.support.waiting import eventually

KEY = "key-of-the-receiver"


def test_each_event_reaches_the_targets_that_want_it(start_daemon, repo, cli, slack, receiver, target, headlines):
    def told(*latest):
        eventually(lambda: headlines()[-len(latest) :] == list(latest))
        return slack.messages[-1]

    bot = target("slack", "bot", {"token": slack.token, "apiUrl": slack.api_url}, channel=slack.CHANNEL)
    hook = target("webhook", "hook", {"url": receiver.url, "secret": KEY}, events=["drift", "applied", "recovered"])
    revision = repo.commit(
        {f"{number}.json": config_map(f"map-{number}") for number in range(12)}, "Ship it <!channel>"
    )
    with start_daemon() as daemon:
        env = daemon.deploy(repo, notify=[bot, hook, hook], autoApprove=False)
        plan = told("Approval needed")

        # Both targets refuse until the last edit has been seen, so the burst is one however slowly it comes.
        token, slack.token, receiver.status = slack.token, "another", 503
        cli(*shlex.split(plan["blocks"][1]["text"]["text"].removeprefix("reconciler ")))
        env.until_applied(revision)
        for number in range(12):
            daemon.cluster.patch(CONFIG_MAPS, env.namespace, f"map-{number}", canonical({"data": {"colour": "red"}}))
        env.until(lambda status: status["driftedResources"] == 12)
        slack.token, receiver.status = token, 200
        drift = told("Applied", "Drift")
        assert "Ship it &lt;!channel&gt;" in slack.messages[1]["text"]
        assert drift["blocks"][-3]["text"]["text"] == "And 2 more objects."
        env.patch(drift={"mode": "heal"}, source={"path": "absent"})
        eventually(lambda: len(slack.messages) == 5)
        env.patch(source={"path": None})
        told("Recovered")
        env.until_told(Ready=True)

    said = dict(zip(headlines(), slack.messages, strict=True))
    assert len(said) == len(slack.messages) == 6
    first_by_ts = {message["ts"]: headline for headline, message in said.items()}
    threads = {
        headline: first_by_ts[message["thread_ts"]] for headline, message in said.items() if "thread_ts" in message
    }
    assert threads == {"Applied": "Approval needed", "Healed": "Drift", "Recovered": "Failed"}

    assert receiver.events == ["applied", "drift", "recovered"]
    assert receiver.accepted[0]["revision"] == revision
    assert receiver.accepted[1]["resources"][0]["fields"][0]["live"] == "red"
    for request in receiver.requests:
        signed = "{webhook-id}.{webhook-timestamp}.".format_map(request.headers).encode() + request.body
        expected = base64.b64encode(hmac.digest(KEY.encode(), signed, "sha256")).decode()
        assert request.headers["webhook-signature"] == f"v1,{expected}"
    assert not any(secret in daemon.log for secret in (KEY, slack.token))


def test_a_stop_a_crash_and_a_new_leader_repeat_nothing_and_lose_nothing(
    start_daemon, repo, slack, receiver, target, colour
):
    bot = target("slack", "bot", {"token": slack.token, "apiUrl": slack.api_url}, channel=slack.CHANNEL)
    hook = target("webhook", "hook", {"url": receiver.url}, events=["applied", "drift", "healed"])
    repo.commit({"settings.json": config_map(), "other.json": config_map("other", {"reconciler.dev/drift": "heal"})})
    receiver.status = 503
    with start_daemon() as crashing:
        env = crashing.deploy(repo, notify=[bot | {"events": ["drift", "healed"]}, hook])
        env.until(Synced=True)
        colour("red")
        env.until(lambda status: receiver.requests and status["outbox"]["targets"][0]["threads"], Drifted=True)
        assert "was not told yet: it answered 503" in eventually(lambda: env.events("NotificationFailed"))[0]

    with start_daemon("--lease", "test") as leader:
        eventually(lambda: leader.reconciles("drift"), 60)
        with start_daemon("--lease", "test") as standby:
            receiver.gate.clear()
            receiver.status = 200
            assert eventually(lambda: receiver.accepted, 60) == [json.loads(receiver.requests[0].body)]

            # The receiver hangs, and the heal does not wait for it.
            colour("red", "other")
            eventually(lambda: colour(name="other") == "green")
            assert not leader.metric("reconciler_notifications_total", type="webhook", result="sent")

            # It answers only once the leader is on its way out.
            leader.child.process.terminate()
            eventually(lambda: "stopping" in leader.child.output(), longest_pause=0.01)  # It waits for only 2 s.
            receiver.gate.set()
            assert leader.child.process.wait(30) == 0

            colour("green")
            eventually(lambda: "DriftResolved" in [payload["reason"] for payload in receiver.accepted])
            env.until_told(Drifted=False)
            version = env.body["metadata"]["resourceVersion"]
            standby.after_reconciles("sync")
            assert env.body["metadata"]["resourceVersion"] == version

    reasons = [payload["reason"] for payload in receiver.accepted]
    assert reasons == ["Applied", "DriftDetected", "DriftDetected", "Healed", "DriftResolved"]
    first, second, healed, resolved = slack.messages
    assert ("settings" in first["text"], "other" in json.dumps(second)) == (True, True)
    assert (healed["thread_ts"], resolved["thread_ts"]) == (second["ts"], first["ts"])


def test_the_default_target_serves_those_that_name_none_and_is_free_of_the_host_rule(
    start_daemon, repo, slack, receiver, target
):
    default = target("slack", "everyone", {"url": slack.url})
    own = target("webhook", "own", {"url": receiver.url})
    repo.commit({"settings.json": config_map()})
    with start_daemon("--default-notify", json.dumps(default), "--allow-notify-host", "localhost") as daemon:
        daemon.deploy(repo, "plain")
        # Its spec is not valid as a whole, and it is still its own target that has to hear of that.
        named = daemon.deploy(repo, "named", notify=[own], components=[{"name": "no-path"}])
        assert "--allow-notify-host" in eventually(lambda: named.events("NotificationFailed"))[0]
        eventually(lambda: slack.messages)
        assert daemon.metric("reconciler_notifications_total", type="webhook", result="failed")
    assert [message["text"].partition(":")[0] for message in slack.messages] == [f"Applied in {daemon.namespace}/plain"]
    assert receiver.requests == []
