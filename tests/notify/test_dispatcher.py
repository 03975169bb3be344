"""Many owners, one destination: the dispatchers in this process, with Secrets and Events on a real API server."""

import json
import threading
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from reconciler.api.changes import ChangeEntry
from reconciler.api.names import API_VERSION
from reconciler.api.notify import NotifyTarget
from reconciler.api.objects import Owner, canonical
from reconciler.errors import HaltedError
from reconciler.hosts import HostRule
from reconciler.kube.client import ENVIRONMENTS, EVENTS, SECRETS, Client
from reconciler.kube.discovery import Resource
from reconciler.masking import Masker
from reconciler.notify.events import Recorder
from reconciler.notify.outbox import Delivery
from reconciler.report.notice import Notice
from reconciler.runtime.manager import Manager
from tests.support.daemon import cluster_of
from tests.support.fake_clock import FakeClock
from tests.support.waiting import eventually


@pytest.fixture
def post(crds, control_plane, namespace):
    """Its clock stands still until the test moves it, or waits with `until`."""

    def check_leading():
        harness.checks += 1
        if not harness.leads:
            raise HaltedError("the Lease is lost")

    def open_for(owner, target, uid=None):
        return delivery.open(owner, uid or owner.id, None, lambda: [NotifyTarget.parse(target)], lambda: None, Masker())

    def tell(name, target, *, saved=True, kind="Environment", within=namespace):
        owner_outbox = open_for(owner := Owner(kind, within, name), target)
        owner_outbox.put(Notice("Failed", owner, "Why"))
        owner_outbox.note_saved(owner_outbox.stored() if saved else None)
        return owner_outbox

    def until(check, step=1):
        return eventually(lambda: check() or clock.advance(step), longest_pause=0.05)

    cluster, clock, results = cluster_of(control_plane.kubeconfig), FakeClock(), Counter()
    manager = Manager(cluster, clock=clock)
    delivery = Delivery(manager, namespace, (), HostRule(), lambda result, _: results.update([result]), check_leading)
    harness = SimpleNamespace(tell=tell, open=open_for, until=until, delivery=delivery, cluster=cluster, clock=clock)
    harness.results, harness.leads, harness.checks = results, True, 0
    yield harness
    delivery.flush(60)


@pytest.fixture
def by_hand(post):
    """Stops the workers. Gives a function that reconciles the only dispatcher after so many seconds."""

    def pause_after(seconds):
        post.clock.advance(seconds)
        [dispatcher] = post.delivery._dispatchers.values()
        while (pause := dispatcher.reconcile().after) == 0:
            pass
        return pause and round(pause, 3)

    post.delivery._senders.close()
    return pause_after


def test_a_burst_over_many_environments_is_one_message_and_all_wait_for_retry_after(post, by_hand, slack, target):
    shared = target("slack", "shared", {"url": slack.url})
    slack.fail_next(status=429, retry_after=3)
    owners = [post.tell(f"env-{number}", shared) for number in range(19)]
    assert (by_hand(0), slack.requests) == (1, 0)
    assert (by_hand(1.5), post.results) == (3, {"failed": 1})
    owners.append(post.tell("late", shared))
    assert (by_hand(2.5), slack.requests) == (0.5, 1)
    assert (by_hand(1), post.results["sent"]) == (None, 1)
    [message] = slack.messages
    assert message["text"].startswith("Failed in 20 environments")
    assert all(f"{owner.owner}\\nWhy" in json.dumps(message) for owner in owners)
    assert slack.requests == 2


def test_a_burst_that_does_not_end_is_sent_after_five_seconds(post, by_hand, slack, target):
    shared, sent = target("slack", "shared", {"url": slack.url}), []
    for number in range(6):
        post.tell(f"env-{number}", shared)
        by_hand(0.9)
        sent.append(slack.requests)
    assert sent == [0, 0, 0, 0, 0, 1]


def test_retries_slow_down_to_one_a_minute_and_a_success_resets_that(post, by_hand, receiver, target):
    hook, receiver.status = target("webhook", "hook", {"url": receiver.url}), 503
    first = post.tell("first", hook)
    assert [by_hand(61) for _ in range(8)] == [1, 2, 4, 8, 16, 32, 60, 60]
    receiver.status = 200
    assert (by_hand(61), first.stored()) == (None, None)
    receiver.status = 503
    post.tell("second", hook)
    assert by_hand(2) == 1


def test_only_a_leader_sends_and_a_status_that_cannot_be_written_silences_nothing(post, by_hand, receiver, target):
    post.leads = False
    post.tell("app", target("webhook", "hook", {"url": receiver.url}), saved=False)
    assert (by_hand(4), post.checks) == (1, 0)
    assert (by_hand(2), post.checks, receiver.requests, post.results) == (1, 1, [], {})
    post.leads = True
    assert (by_hand(2), receiver.events) == (None, ["failed"])


def test_targets_that_hang_delay_no_other(post, receiver, slack, target):
    receiver.gate.clear()
    for number in range(5):
        post.tell(f"env-{number}", target("webhook", f"hook-{number}", {"url": receiver.url}))
    post.until(lambda: len(receiver.requests) == 5)
    post.tell("other", target("slack", "slack", {"url": slack.url}))
    post.until(lambda: slack.messages)
    assert post.results["failed"] == 0
    receiver.gate.set()


def test_a_mended_secret_delivers_what_waited_and_a_refused_message_is_dropped(post, receiver, target, namespace):
    def complaints():
        return [
            event["message"]
            for event in post.cluster.objects(EVENTS, "default")
            if event["involvedObject"]["name"] == namespace
        ]

    receiver.answers.append((400, {}))
    owner_outbox = post.tell(
        namespace, target("webhook", "hook", {"uri": "a slip"}), kind="ClusterTemplateInstance", within=""
    )
    assert f"{namespace}/hook was not told yet: its Secret needs a key url" in post.until(complaints)[0]
    post.cluster.patch(SECRETS, namespace, "hook", canonical({"stringData": {"url": receiver.url}}))
    post.until(lambda: any("given up: it answered 400" in complaint for complaint in complaints()))
    assert (owner_outbox.stored(), post.results["dropped"]) == (None, 1)  # The first waits for the dispatcher's lock.
    assert json.loads(receiver.requests[0].body)["owner"]["namespace"] is None


def test_alerts_are_refreshed_together_and_resolved_when_their_owner_goes(post, by_hand, receiver, target, namespace):
    shared = target("alertmanager", "alerts", {"url": receiver.url})
    owners = [post.open(Owner("Environment", namespace, name), shared) for name in ("one", "two")]
    for owner_outbox in owners:
        owner_outbox.set_firing([Notice("Failed", owner_outbox.owner, "Why", time="2020-01-05T09:30:00Z")], ())
    assert all(0 < by_hand(seconds) <= 60 for seconds in (0, 0, 60, 60))
    assert [len(alerts) for alerts in receiver.accepted] == [2, 2, 2]
    firing = receiver.accepted[-1][0]
    for owner_outbox in owners:
        post.delivery.close(owner_outbox)
    assert by_hand(0) is None and not any(owner.stored() for owner in owners)
    assert receiver.accepted[-1][0]["endsAt"] < firing["endsAt"]


def test_a_clean_stop_notes_what_was_sent_after_the_workers_have_ended(post, receiver, target, namespace):
    def waiting():
        outbox = post.cluster.get(ENVIRONMENTS, namespace, "app")["status"]["outbox"]
        return [queued["topic"] for queued in outbox["targets"][0]["waiting"]]

    metadata, spec = {"name": "app", "namespace": namespace}, {"source": {"repo": "file:///unused"}}
    body = {"apiVersion": API_VERSION, "kind": "Environment", "metadata": metadata, "spec": spec}
    owner, uid = Owner("Environment", namespace, "app"), post.cluster.create(ENVIRONMENTS, body)["metadata"]["uid"]
    owner_outbox = post.open(owner, target("webhook", "hook", {"url": receiver.url}), uid)
    for topic in ("Failed", "Recovered"):
        owner_outbox.put(Notice(topic, owner, "Why"))
    status = canonical({"status": {"outbox": owner_outbox.stored().to_json()}})
    post.cluster.patch(ENVIRONMENTS, namespace, "app", status, subresource="status")
    receiver.answers.extend([(200, {}), (503, {"Retry-After": "600"})])
    owner_outbox.note_saved(owner_outbox.stored())
    post.until(lambda: post.results["failed"])
    assert waiting() == ["Failed", "Recovered"]
    post.delivery.flush(60)
    assert waiting() == ["Recovered"]


def test_a_stop_waits_for_no_slow_api_server_and_events_do_not_pile_up(post, receiver, target, namespace):
    def hold():
        held.append(threading.current_thread().name)
        released.wait()

    held, released = [], threading.Event()
    slow = Client.over(replace(post.cluster.transport, before_write=hold))
    delivery = Delivery(Manager(slow), namespace, (), HostRule(), lambda *_: None, lambda: None)
    hook = NotifyTarget.parse(target("webhook", "hook", {"url": receiver.url}))
    owner_outbox = delivery.open(
        Owner("Environment", namespace, "app"), "uid", None, lambda: [hook], lambda: None, Masker()
    )
    recorder = Recorder(slow, room=2)
    for number in range(6):
        recorder.record(Notice("Failed", owner_outbox.owner, f"Number {number}"), "uid")
        eventually(lambda: held)
    owner_outbox.put(late := Notice("Failed", owner_outbox.owner, "Late"))
    delivery.record(late, "uid")
    eventually(lambda: len(held) == 2)
    # On a busy machine the time could be up before it has tried to save.
    join = delivery._saver.join
    delivery._saver.join = lambda limit: eventually(lambda: len(held) == 3) and join(limit)
    delivery.flush(0.1)
    eventually(lambda: sorted(held) == ["events", "events", "outbox"])
    released.set()
    recorder.close(30)
    told = {event["message"] for event in post.cluster.objects(EVENTS, namespace)}
    assert told - {"Late"} == {"Number 0", "Number 1", "Number 2"}


def test_a_service_accounts_token_is_not_sent(post, receiver, namespace):
    metadata = {"name": "robot", "namespace": namespace, "annotations": {"kubernetes.io/service-account.name": "robot"}}
    post.cluster.create(Resource("v1", "ServiceAccount", "serviceaccounts", True), {"metadata": metadata})
    values = {"url": receiver.url, "token": "made-up"}
    post.cluster.create(
        SECRETS, {"metadata": metadata, "type": "kubernetes.io/service-account-token", "stringData": values}
    )
    post.tell("app", {"type": "alertmanager", "secretRef": {"name": "robot"}}).set_firing(
        [Notice("Failed", Owner("Environment", namespace, "app"))], ()
    )
    [event] = post.until(lambda: list(post.cluster.objects(EVENTS, namespace)))
    assert ("service-account-token, which is sent to no host" in event["message"], receiver.requests) == (True, [])


def test_a_burst_of_log_entries_delays_no_alert_and_outlasts_a_restart(post, by_hand, receiver, target, namespace):
    owner, hook = Owner("Environment", namespace, "app"), target("webhook", "hook", {"url": receiver.url})
    entries = [ChangeEntry(action="edit", message="x" * 500) for _ in range(40)]
    first, receiver.status = post.open(owner, hook), 500
    first.archive(entries)
    for _ in range(8):
        by_hand(60)
    # A receiver that fails on them is not kept waiting for other news.
    first.put(Notice("Failed", owner, "Why"))
    first.note_saved(stored := first.stored())
    receiver.answers.append((200, {}))
    by_hand(1)
    assert receiver.events == ["failed"] and len(canonical(stored.to_json())) < 16_000

    stored, receiver.status = first.stored(), 200
    post.delivery._dispatchers[stored.targets[0].target]._queues.clear()
    second = post.delivery.open(owner, owner.id, stored, lambda: [NotifyTarget.parse(hook)], lambda: None, Masker())
    second.archive(entries, catching_up=True)
    while second.stored():
        by_hand(60)
    assert {message["change"]["id"] for message in receiver.accepted[1:]} == {entry.id for entry in entries}
