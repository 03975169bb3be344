"""Which snoozes have done their work, once an edit is no drift any more."""

import pytest

from reconciler.api import times
from reconciler.api.environment import Snooze
from reconciler.api.objects import Origin
from reconciler.api.status import EnvironmentStatus
from reconciler.controllers.owner.hot_fixes import HotFixes
from reconciler.plan.model import Declared, FieldChange, Verdict

OWN, WIDE = Snooze(kind="ConfigMap", name="settings", until=times.stamp()), Snooze(until=times.stamp())


def declared(**data):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data}
    return Declared.of(body, "main", Origin("settings.yaml"))


GREEN, RED = declared(colour="green"), declared(colour="red")
EDIT = Verdict(GREEN, "modified", fields=(FieldChange(("data", "colour"), "green", "red"),), snoozed_until=times.now())
DELETE = Verdict(GREEN, "missing", snoozed_until=times.now())


@pytest.mark.parametrize(
    ("edit", "then", "overwritten", "snoozes", "ended"),
    [
        pytest.param(EDIT, RED, False, [WIDE], [WIDE], id="committed"),
        pytest.param(EDIT, RED, False, [WIDE, OWN], [OWN], id="the wide one is for something else"),
        pytest.param(DELETE, None, False, [OWN], [OWN], id="the deletion is committed"),
        pytest.param(None, RED, False, [OWN], [], id="a commit before any edit"),
        pytest.param(EDIT, GREEN, False, [OWN], [], id="undone by hand"),
        pytest.param(EDIT, declared(colour="green", size="s"), False, [OWN], [], id="undone beside another commit"),
        pytest.param(EDIT, declared(colour="amber"), True, [OWN], [], id="overwritten"),
        pytest.param(EDIT, None, False, [OWN], [], id="pruned"),
    ],
)
def test_a_snooze_is_fulfilled_only_by_a_commit_of_its_edit(edit, then, overwritten, snoozes, ended):
    fixes, key = HotFixes(EnvironmentStatus()), GREEN.key
    fixes.checked({key: edit} if edit else {}, {key: GREEN}, lambda _: not edit, snoozes, ())
    fixes.applied({key: GREEN}, [EDIT] * overwritten)
    fixes.checked({}, {key: then} if then else {}, lambda _: True, snoozes, ())
    assert [entry.snooze for entry in fixes.fulfilled] == ended
