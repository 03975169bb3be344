"""What is news of suspensions and snoozes, to a daemon that has just started."""

from datetime import timedelta

import pytest

from reconciler.api import times
from reconciler.api.objects import ObjectKey, Owner
from reconciler.api.status import EnvironmentStatus
from reconciler.controllers.owner.pauses import Pauses
from reconciler.plan.policy import Policy

KEY = ObjectKey("", "ConfigMap", "shop", "settings")
DAY = timedelta(hours=24)


def annotated(written, until="9999-12-31T23:59:59-10:00"):
    fields = {"f:metadata": {"f:annotations": {"f:reconciler.dev/snooze-until": {}}}}
    managers = [{"manager": "kubectl", "time": times.stamp(written), "fieldsV1": fields}] if written else []
    return {"metadata": {"annotations": {"reconciler.dev/snooze-until": until}, "managedFields": managers}}


def after_a_start(announced, spec, live=None, generation=1):
    """The topics that are told, what is remembered, and the end of the object's snooze."""
    since, status = {}, EnvironmentStatus(observed_generation=1, announced=announced)
    pauses = Pauses(Owner("Environment", "shop", "prod"), status, since)
    pauses.saw_owner({"metadata": {"generation": generation}, "spec": spec}, ())
    pauses.saw(KEY, live, "24h")
    pauses.saw_all({KEY})
    notices, remembered = pauses.take()
    return (
        [notice.topic for notice in notices],
        remembered,
        Policy(snoozed_since=since).snoozed_until(KEY, live, times.now()),
    )


def test_an_upgrade_tells_nothing_and_ends_no_snooze_and_what_changes_later_is_told():
    old = annotated(times.now() - 3 * DAY)
    told, remembered, end = after_a_start([], {"suspend": True}, old)
    assert (told, end > times.now()) == ([], True)
    assert after_a_start(remembered, {"suspend": True}, old) == ([], remembered, end)
    assert after_a_start(remembered, {}, annotated(times.now(), "2099-01-01"), 2)[0] == ["Resumed", "Snoozed"]
    assert after_a_start([], {"suspend": True}, generation=2)[0] == ["Suspended"]


@pytest.mark.parametrize("age", [None, -400 * DAY, DAY / 2], ids=["no time", "a time to come", "set earlier"])
def test_an_annotation_lasts_a_day_from_when_it_was_set(age):
    live = annotated(age and times.now() - age)
    told, remembered, end = after_a_start(["pauses"], {}, live)
    assert told == ["Snoozed"]
    assert abs(end - times.now() - (DAY / 2 if age == DAY / 2 else DAY)) < timedelta(minutes=1)
    assert after_a_start(remembered, {}, annotated(times.now() + DAY)) == ([], remembered, end)


def test_without_the_daemon_the_objects_own_time_counts():
    assert Policy().snoozed_until(KEY, annotated(times.now() - 2 * DAY), times.now()) is None
