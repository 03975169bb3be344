"""What a change of status has to tell."""

from reconciler.api.objects import Owner
from reconciler.api.status import Condition, EnvironmentStatus, RevisionStatus
from reconciler.notify import transitions
from reconciler.report.notice import Notice

OWNER = Owner("Environment", "shop", "prod")
SIGNS = {"-": "DriftDetected", "+": "Healed", "F": "Failed", "R": "Recovered", "P": "ApprovalNeeded", "A": "Applied"}


def notice(word):
    topic = SIGNS[word[0]]
    return Notice(topic, OWNER, objects=tuple(word[1:]), command="approve" if topic == "ApprovalNeeded" else None)


def spelled(notices):
    signs = {topic: sign for sign, topic in SIGNS.items()}
    return " ".join(signs[notice.topic] + "".join(notice.objects) for notice in notices)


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
