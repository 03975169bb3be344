"""What waits for one target: joining, bounds, threads, alerts and the stored format."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from reconciler.api import times
from reconciler.api.notify import TargetOutbox
from reconciler.api.objects import Owner, canonical
from reconciler.api.status import EnvironmentStatus, FieldStatus, ResourceStatus
from reconciler.notify.notifiers import NOTIFIERS, alertmanager
from reconciler.notify.queues import ROOM, AlertQueue, NoticeQueue, enqueue, thread_of, threads_after
from reconciler.report.notice import Notice
from reconciler.runtime.clock import Clock
from tests.support.fake_clock import FakeClock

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
    return queue_type(OWNER, "uid", TargetOutbox(target="any"), lambda: None, Clock())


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
    restarted = NoticeQueue(OWNER, "uid", queue.stored(), lambda: None, Clock())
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
def test_a_message_is_given_up_a_day_after_it_was_queued_however_old_its_subject(queue_type):
    queue, clock, old = empty(queue_type), FakeClock(), Notice("Failed", OWNER, time="2020-01-05T09:30:00Z")
    queue.put(old)
    queue.set_firing([old], ())
    queue.set_firing([], ())
    for hours, lost in ((0, ""), (23, ""), (2, "F")):
        clock.advance(hours * 3600)
        queue = queue_type(OWNER, "uid", queue.stored(), lambda: None, clock)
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


def test_an_alert_outlasts_a_blind_spell_and_a_restart_and_is_then_resolved():
    queue = empty(AlertQueue)
    queue.set_firing([notice("-")], ())
    queue = AlertQueue(OWNER, "uid", queue.stored(), lambda: None, Clock())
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


def test_the_stored_format_keeps_opening():
    outbox = EnvironmentStatus.read(json.loads(SAMPLE.read_text())).outbox
    stored = {target.target.partition("-")[0]: target for target in outbox.targets}
    queues = {
        kind: NOTIFIERS[kind].queue(OWNER, "uid", outbox, lambda: None, Clock()) for kind, outbox in stored.items()
    }
    assert {kind: queue.stored() for kind, queue in queues.items()} == stored
    assert [queued.topic for queued in queues["webhook"].waiting] == ["Applied", "DriftDetected", "ApprovalNeeded"]
    assert queues["webhook"].waiting[1].resources[0].fields[0].live == "red"
    assert thread_of(stored["slack"].threads, notice("+a"))
    assert {queued.topic for queued in queues["alertmanager"].take()} == {"DriftDetected", "ApprovalNeeded"}


def test_a_message_that_cannot_be_read_does_not_hold_up_the_rest():
    stored = TargetOutbox(target="any", waiting=[{"topic": "Unheard"}, {"topic": "Failed", "id": "1", "newer": 1}])
    assert spelled(NoticeQueue(OWNER, "uid", stored, lambda: None, Clock()).waiting) == "F"
