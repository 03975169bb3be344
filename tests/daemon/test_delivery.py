"""The parts of delivery that need no cluster."""

import json
from datetime import timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest

from reconciler.api import times
from reconciler.api.notify import NotifyTarget, TargetOutbox, valid_targets
from reconciler.api.objects import Owner, canonical
from reconciler.api.status import Condition, EnvironmentStatus, FieldStatus, ResourceStatus, RevisionStatus
from reconciler.errors import InvalidInputError
from reconciler.hosts import HostRefusedError, HostRule
from reconciler.hosts.retry_after import retry_after
from reconciler.notify import transitions
from reconciler.notify.notifier import DeliveryError, Endpoint
from reconciler.notify.notifiers import NOTIFIERS, alertmanager, webhook
from reconciler.notify.queues import ROOM, AlertQueue, NoticeQueue, enqueue, thread_of, threads_after
from reconciler.report.notice import Notice
from tests.support.certificates import loopback_tls
from tests.support.receiver import Receiver

OWNER = Owner("Environment", "shop", "prod")
SIGNS = {"-": "DriftDetected", "+": "Healed", "F": "Failed", "R": "Recovered", "P": "ApprovalNeeded", "A": "Applied"}
SAMPLE = Path(__file__).parents[2] / "fixtures/outbox-v1/status.json"


def notice(word):
    topic = SIGNS[word[0]]
    return Notice(topic, OWNER, objects=tuple(word[1:]), command="approve" if topic == "ApprovalNeeded" else None)


def spelled(notices):
    signs = {topic: sign for sign, topic in SIGNS.items()}
    return " ".join(signs[notice.topic] + "".join(notice.objects) for notice in notices)


def empty(queue_type=NoticeQueue):
    return queue_type(OWNER, "uid", TargetOutbox(target="any"), lambda: None)


def send(kind, secret, hosts=None, thread=None, **more):
    target = NotifyTarget.parse({"type": kind, "secretRef": {"name": "any"}} | more)
    sent = Notice("Failed", OWNER, "Why", id="msg_1")
    return NOTIFIERS[kind].send(Endpoint(target, secret, hosts or HostRule()), [sent], thread)


@pytest.mark.parametrize(
    ("sent", "waiting"),
    [
        ("-a -b", "-ab"),
        ("-a +a -a +a", "-a +a"),
        ("-a +a -b +b -c +c", "-abc +abc"),
        ("-a +a -a", "+a -a"),
        ("+a -a +b", "+ab -a"),
        ("+ab -ab +b", "+ab -ab +b"),
        ("F R F", "R F"),
        ("Pa Aa Pb Ab", "Pb Aab"),
    ],
)
def test_a_burst_is_joined_without_changing_the_last_word_on_an_object(sent, waiting):
    queue = []
    for word in sent.split():
        queue = enqueue(queue, notice(word))
    assert spelled(queue) == waiting


def test_a_message_that_may_have_arrived_keeps_its_id_and_content():
    queue = empty()
    queue.put(notice("-a"))
    [tried] = queue.take()
    queue.put(notice("-b"))
    restarted = NoticeQueue(OWNER, "uid", queue.stored(), lambda: None)
    restarted.put(notice("-c"))
    assert (spelled(restarted.waiting), restarted.take()) == ("-a -b -c", [tried])
    assert len({queued.id for queued in restarted.waiting}) == 3


def test_the_outbox_is_bounded_and_gives_up_details_first_then_the_oldest():
    queue, long = empty(), [FieldStatus(path="data.key", live="x" * 300)] * 5
    common = {"api_version": "v1", "kind": "ConfigMap", "state": "modified", "cause": "cluster", "fields": long}
    for turn in range(60):
        resources = tuple(ResourceStatus(name=f"{turn}-{number}", **common) for number in range(10))
        assert queue.put(Notice("DriftDetected", OWNER, resources=resources)) == 0
        assert queue.put(Notice("Healed", OWNER, objects=(f"ConfigMap {turn}-0", f"ConfigMap {turn + 1}-0"))) == 0
    assert len(canonical(queue.stored().to_json())) < ROOM + 100
    assert sum(len(queued.drifted) + queued.more for queued in queue.waiting if queued.topic == "DriftDetected") == 600
    queue.room, held = 100, len(queue.waiting)
    assert (queue.put(notice("F")), spelled(queue.waiting)) == (held, "F")


@pytest.mark.parametrize("queue_type", [NoticeQueue, AlertQueue])
def test_a_message_is_given_up_a_day_after_it_was_queued_however_old_its_subject(queue_type, monkeypatch):
    queue, now, old = empty(queue_type), times.now(), Notice("Failed", OWNER, time="2020-01-05T09:30:00Z")
    queue.put(old)
    queue.set_firing([old], ())
    queue.set_firing([], ())
    for hours, lost in ((0, ""), (23, ""), (25, "F")):
        monkeypatch.setattr(times, "now", lambda hours=hours: now + timedelta(hours=hours))
        queue = queue_type(OWNER, "uid", queue.stored(), lambda: None)
        assert (spelled(queue.waiting), spelled(queue.expired())) == ("F", lost)


@pytest.mark.parametrize(
    ("sent", "answers", "left"),
    [
        ("-a -b +a +b", "..01", 0),
        ("-ab +a -a +b +a", ".0.02", 0),
        ("-a +z", ".0", 1),
        ("F -a F R +a", "...21", 0),
        ("P P A A", "..1.", 0),
        ("+a R", "..", 0),
    ],
)
def test_a_follow_up_answers_the_message_about_its_subject(sent, answers, left):
    known, found = [], ""
    for ts, message in enumerate(map(notice, sent.split())):
        found += thread_of(known, message) or "."
        known = threads_after(known, message, str(ts))
    assert (found, len(known)) == (answers, left)


def test_a_drift_thread_outlasts_its_follow_up_and_no_more_even_if_that_names_other_objects():
    queue = empty()
    queue.put(notice("-a"))
    queue.settle(queue.take(), "1.0")
    queue.put(notice("+z"))
    queue.forget_drift_threads()
    assert queue.thread == "1.0"
    queue.settle(queue.take(), "2.0")
    queue.forget_drift_threads()
    assert queue.stored().threads == []


def test_a_failure_is_news_once_however_its_numbers_vary():
    def failing(message):
        ready = {"type": "Ready", "status": "False" if message else "True", "reason": "Any", "message": message}
        return EnvironmentStatus(conditions=[Condition(**ready, last_transition_time="")])

    story = [EnvironmentStatus(), *map(failing, ["", "slow: 3 ms", "slow: 41 ms", "refused", "", ""])]
    told = [spelled(transitions.changes(OWNER, *story[index : index + 2])) for index in range(len(story) - 1)]
    assert told == ["", "F", "", "F", "R", ""]


def test_each_new_revision_is_news_but_not_the_history_of_a_record_that_was_found():
    old, new = (RevisionStatus(number=number, time="2020-01-05T09:30:00Z") for number in (1, 2))
    found, later = EnvironmentStatus(history=[old]), EnvironmentStatus(history=[old, new])
    assert list(transitions.changes(OWNER, EnvironmentStatus(), found)) == []
    assert [change.text for change in transitions.changes(OWNER, found, later)] == ["Revision 2"]


def test_an_alert_outlasts_a_blind_spell_and_a_restart_and_is_then_resolved():
    queue = empty(AlertQueue)
    queue.set_firing([notice("-")], ())
    queue = AlertQueue(OWNER, "uid", queue.stored(), lambda: None)
    queue.set_firing([], ["DriftDetected"])
    assert [queued.is_over for queued in queue.take()] == [False]
    queue.set_firing([], ())
    assert [queued.is_over for queued in queue.take()] == [True]


@pytest.mark.parametrize("stands", [False, True], ids=["at once", "on the second try"])
def test_the_alert_of_a_healed_drift_outlasts_the_default_group_interval(stands):
    queue = empty(AlertQueue)
    queue.put(notice("-a"))
    queue.set_firing([notice("-")] * stands, ())
    queue.put(notice("+a"))
    queue.set_firing([], ())
    (alert,) = (alertmanager.alert(queued, {}) for queued in queue.take())
    assert times.parse_stamp(alert["endsAt"]) - times.now() > timedelta(minutes=5, seconds=30)


def test_an_alert_keeps_its_own_labels_and_passes_no_markup_on():
    drift = Notice("DriftDetected", OWNER, "<!channel> <@U1> <https://example.com|here> 1<2")
    alert = alertmanager.alert(drift, {"severity": "critical", "environment": "other/prod"})
    assert (alert["labels"]["severity"], alert["labels"]["environment"]) == ("critical", "shop/prod")
    assert alert["annotations"]["description"] == "< !channel> < @U1> < https://example.com|here> 1<2"


def test_the_stored_format_keeps_opening():
    outbox = EnvironmentStatus.read(json.loads(SAMPLE.read_text())).outbox
    stored = {target.target.partition("-")[0]: target for target in outbox.targets}
    queues = {kind: NOTIFIERS[kind].queue(OWNER, "uid", outbox, lambda: None) for kind, outbox in stored.items()}
    assert {kind: queue.stored() for kind, queue in queues.items()} == stored
    assert [queued.topic for queued in queues["webhook"].waiting] == ["Applied", "DriftDetected", "ApprovalNeeded"]
    assert queues["webhook"].waiting[1].resources[0].fields[0].live == "red"
    assert thread_of(stored["slack"].threads, notice("+a"))
    assert {queued.topic for queued in queues["alertmanager"].take()} == {"DriftDetected", "ApprovalNeeded"}


def test_a_message_that_cannot_be_read_does_not_hold_up_the_rest():
    stored = TargetOutbox(target="any", waiting=[{"topic": "Unheard"}, {"topic": "Failed", "id": "1", "newer": 1}])
    assert spelled(NoticeQueue(OWNER, "uid", stored, lambda: None).waiting) == "F"


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ({"type": "webhook", "channel": "ops"}, "channel is only for the type slack"),
        ({"labels": {"team": "a"}}, "labels is only for the type alertmanager"),
        ({"type": "alertmanager", "labels": {"my-team": "a"}}, "'my-team' is no label name"),
        ({"events": ["drfit"]}, r"events\[0\]: should be 'drift', 'healed'"),
        ({"events": []}, "events: .*at least 1"),
    ],
)
def test_a_wrong_target_is_explained(more, complaint):
    right = {"type": "slack", "secretRef": {"name": "any"}}
    with pytest.raises(InvalidInputError, match=complaint):
        NotifyTarget.parse(right | more)
    assert valid_targets([right | more, right]) == [NotifyTarget.parse(right)]


def test_the_signature_is_that_of_standard_webhooks():
    """The value that the specification's own Python library gives."""
    signed = webhook.signature("whsec_c2lnbmluZy1rZXktZm9yLXRlc3Rz", "msg_1", "1767605400", b'{"a":1}')
    assert (
        signed
        == webhook.signature("signing-key-for-tests", "msg_1", "1767605400", b'{"a":1}')
        == "v1,j7rk7xzXB6pC1R14IMlHsLrTD3Q1ZDfeUztVeSiOKi0="
    )


def test_retry_after_is_seconds_or_a_date():
    assert [retry_after(header) for header in ("7", "", "soon", "-3", "9" * 400, "²")] == [7, 0, 0, 0, 3600, 0]
    assert 500 < retry_after(format_datetime(times.now() + timedelta(minutes=10), usegmt=True)) <= 600


@pytest.mark.parametrize(("status", "retryable"), [(302, True), (307, True), (400, False), (404, True), (503, True)])
def test_a_refusal_shows_nothing_of_the_url_or_the_answer_and_no_redirect_is_followed(receiver, status, retryable):
    receiver.answers.append((status, {"Location": f"{receiver.url}/elsewhere", "Retry-After": "4"}))
    with pytest.raises(DeliveryError, match=rf"^it answered {status}( \(a redirect, which is not followed\))?$") as no:
        send("webhook", {"url": f"{receiver.url}/private"})
    assert (no.value.retryable, no.value.retry_after, len(receiver.requests)) == (retryable, 4, 1)


def test_a_secret_that_will_not_do_is_explained_and_nothing_is_sent(receiver, tmp_path):
    for kind, secret, complaint in [
        ("slack", {"token": "any"}, "needs a key url .* give the target a channel"),
        ("alertmanager", {"url": receiver.address}, "no http or https URL"),
        ("webhook", {"url": tmp_path.as_uri()}, "no http or https URL"),
        ("webhook", {"url": receiver.url.replace(".1:", ".%31:")}, "no http or https URL"),
        ("webhook", {"url": receiver.url, "secret": ""}, "needs a key secret"),
        ("webhook", {"url": receiver.url, "secret": "whsec_?"}, "not base64"),
        ("alertmanager", {"url": receiver.url, "token": "two\nlines"}, r"^it cannot be reached \(ValueError\)$"),
    ]:
        with pytest.raises(DeliveryError, match=complaint):
            send(kind, secret)
    with pytest.raises(HostRefusedError):
        send("slack", {"token": "any", "apiUrl": receiver.url}, HostRule("--flag", ("localhost",)), channel="ops")
    assert receiver.requests == []


def test_alertmanager_takes_a_password_or_a_token(receiver):
    send("alertmanager", {"url": f"http://me:p%40ss@{receiver.address}/prefix/"})
    send("alertmanager", {"url": f"{receiver.url}/api/v2/alerts", "token": "abc"})
    seen = [(request.path, request.headers["Authorization"]) for request in receiver.requests]
    assert seen == [("/prefix/api/v2/alerts", "Basic bWU6cEBzcw=="), ("/api/v2/alerts", "Bearer abc")]


def test_a_bot_reads_slacks_errors_from_the_body(slack):
    secret = {"token": slack.token, "apiUrl": slack.api_url}
    with pytest.raises(DeliveryError, match="it answered invalid_auth") as wrong_token:
        send("slack", secret | {"token": "xoxb-wrong"}, channel=slack.CHANNEL)
    with pytest.raises(DeliveryError, match="it answered channel_not_found"):
        send("slack", secret, channel="elsewhere")
    slack.fail_next(status=200, error="invalid_blocks")
    with pytest.raises(DeliveryError) as wrong_message:
        send("slack", secret, channel=slack.CHANNEL)
    assert (wrong_token.value.retryable, wrong_message.value.retryable, slack.messages) == (True, False, [])

    slack.fail_next(status=200, error="cannot_reply_to_message")
    assert send("slack", secret, thread="1.2", channel=slack.CHANNEL) == slack.messages[0]["ts"]
    assert "thread_ts" not in slack.messages[0]


def test_the_proxy_and_the_ca_come_from_the_environment(receiver, tmp_path, monkeypatch):
    ca, tls = loopback_tls(tmp_path)
    (tmp_path / "ca.pem").write_bytes(ca)
    for name in ("https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", receiver.url)
    receiver.status = 403
    with Receiver(tls) as secure:
        with pytest.raises(DeliveryError):
            send("webhook", {"url": secure.url})
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with pytest.raises(DeliveryError, match="certificate is not trusted"):
            send("webhook", {"url": secure.url})
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        send("webhook", {"url": secure.url})
    assert ([request.path for request in receiver.requests], secure.events) == ([secure.address], ["failed"])
