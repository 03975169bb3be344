"""Many owners, one destination: the dispatchers in this process, with Secrets and Events on a real API server."""

import json
import threading
import time
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from reconciler.api.names import API_VERSION
from reconciler.api.notify import NotifyTarget
from reconciler.api.objects import Owner, canonical
from reconciler.controllers.delivery import Delivery
from reconciler.controllers.settings import Settings
from reconciler.errors import HaltedError
from reconciler.kube.client import ENVIRONMENTS, EVENTS, SECRETS, Client
from reconciler.kube.discovery import Resource
from reconciler.masking import Masker
from reconciler.notify import queues
from reconciler.notify.events import Recorder
from reconciler.report.notice import Notice
from tests.support.daemon import cluster_of
from tests.support.waiting import eventually


@pytest.fixture
def post(crds, control_plane, namespace, tmp_path, monkeypatch):
    def note(result, _):
        results.update([result])
        harness.goes_on.wait()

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

    cluster, results = cluster_of(control_plane.kubeconfig), Counter()
    settings = Settings("", namespace, tmp_path)
    delivery = Delivery(cluster, settings, note, check_leading)
    harness = SimpleNamespace(
        tell=tell, open=open_for, delivery=delivery, cluster=cluster, results=results, leads=True, checks=0
    )
    harness.goes_on = threading.Event()  # While it is clear, a dispatcher stands still after its request.
    harness.goes_on.set()
    monkeypatch.setattr(queues, "_WAIT_FOR_STATUS", 600)
    yield harness
    harness.goes_on.set()
    delivery.flush(60)


def test_a_burst_over_many_environments_is_one_message_and_all_wait_for_retry_after(post, slack, target, namespace):
    shared = target("slack", "shared", {"url": slack.url})
    slack.fail_next(status=429, retry_after=3)
    post.goes_on.clear()
    began = time.monotonic()
    owners = [post.tell(f"env-{number}", shared) for number in range(19)]
    eventually(lambda: post.results["failed"])
    owners.append(post.tell("late", shared))
    post.goes_on.set()
    eventually(lambda: post.results["sent"])
    assert time.monotonic() - began >= 1 + 3
    [message] = slack.messages
    assert message["text"].startswith("Failed in 20 environments")
    assert all(f"{owner.owner}\\nWhy" in json.dumps(message) for owner in owners)
    assert slack.requests == 2


def test_only_a_leader_sends_and_a_status_that_cannot_be_written_silences_nothing(post, receiver, target, monkeypatch):
    monkeypatch.setattr(queues, "_WAIT_FOR_STATUS", 1.5)
    post.leads, began = False, time.monotonic()
    post.tell("app", target("webhook", "hook", {"url": receiver.url}), saved=False)
    eventually(lambda: post.checks)
    assert (time.monotonic() - began >= 1.5, receiver.requests, post.results) == (True, [], {})
    post.leads = True
    eventually(lambda: receiver.events == ["failed"])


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
    assert f"{namespace}/hook was not told yet: its Secret needs a key url" in eventually(complaints)[0]
    post.cluster.patch(SECRETS, namespace, "hook", canonical({"stringData": {"url": receiver.url}}))
    eventually(lambda: any("given up: it answered 400" in complaint for complaint in complaints()))
    assert (owner_outbox.stored(), post.results["dropped"]) == (None, 1)  # The first waits for the dispatcher's lock.
    assert json.loads(receiver.requests[0].body)["owner"]["namespace"] is None


def test_alerts_are_refreshed_together_and_resolved_when_their_owner_goes(
    post, receiver, target, namespace, monkeypatch
):
    monkeypatch.setattr(queues, "REFRESH_EVERY", 0.3)
    shared = target("alertmanager", "alerts", {"url": receiver.url})
    owners = [post.open(Owner("Environment", namespace, name), shared) for name in ("one", "two")]
    for owner_outbox in owners:
        owner_outbox.set_firing([Notice("Failed", owner_outbox.owner, "Why", time="2020-01-05T09:30:00Z")], ())
    eventually(lambda: [len(alerts) for alerts in receiver.accepted[-3:]] == [2, 2, 2])
    firing = receiver.accepted[-1][0]
    for owner_outbox in owners:
        post.delivery.close(owner_outbox)
    eventually(lambda: not any(owner.stored() for owner in owners))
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
    eventually(lambda: post.results["failed"])
    assert waiting() == ["Failed", "Recovered"]
    post.delivery.flush(60)
    assert waiting() == ["Recovered"]


def test_a_stop_waits_for_no_slow_api_server_and_events_do_not_pile_up(
    post, receiver, target, namespace, tmp_path, monkeypatch
):
    def hold():
        held.append(threading.current_thread().name)
        released.wait()

    held, released = [], threading.Event()
    slow = Client.over(replace(post.cluster.transport, before_write=hold))
    delivery = Delivery(slow, Settings("", namespace, tmp_path), lambda *_: None, lambda: None)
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
    # Its clock stands still, or on a busy machine the time could be up before it has tried to save.
    monkeypatch.setattr("reconciler.controllers.delivery.time", SimpleNamespace(monotonic=lambda: 0))
    delivery.flush(0.1)
    eventually(lambda: sorted(held) == ["events", "events", "outbox"])
    released.set()
    recorder.close(time.monotonic() + 30)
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
    [event] = eventually(lambda: list(post.cluster.objects(EVENTS, namespace)))
    assert ("service-account-token, which is sent to no host" in event["message"], receiver.requests) == (True, [])
