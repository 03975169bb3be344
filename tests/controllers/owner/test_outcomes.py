"""Edits that no watch can see, and what a spec's writer has asked for. Neither needs a server."""

from dataclasses import replace

import pytest

from reconciler.api.objects import ObjectKey
from reconciler.controllers.owner.outcomes import Edits
from reconciler.controllers.owner.requests import approval, in_spec
from reconciler.masking import Masker
from reconciler.plan.model import DeclaredRun, FieldChange, RunChange

SNOOZED = {"requests": {"snoozes": [{"until": "2999-01-01T00:00:00Z"}]}}


def test_a_modules_drift_is_one_entry_until_it_changes_or_is_healed():
    entries = {}
    edits = Edits(Masker(), lambda entry: entries.update({entry.id: entry}))
    declared = DeclaredRun(ObjectKey("terraform", "Terraform", "db", "disk"), "terraform", "db", "1")
    larger = RunChange(declared, "modified", fields=(FieldChange(("size",), 1, 2),))
    largest = replace(larger, fields=(FieldChange(("size",), 1, 3),))
    for found in (larger, larger, largest):
        edits.compared(found, None)
    edits.undone(largest, "healed")
    assert [entry.outcome for entry in entries.values()] == ["overwritten", "healed"]


@pytest.mark.parametrize(
    ("before", "after", "actions"),
    [
        (None, {"suspend": True}, ["create", "suspend"]),
        ({"suspend": False}, {}, []),
        ({"suspend": True}, {"suspend": True, "suspendReason": "still"}, ["suspend"]),
        ({"requests": {"rollback": {"to": 3}}}, {"requests": {"rollback": {"to": 2}}}, ["rollback"]),
        ({"requests": {"rollback": {"to": 3}}}, {"stopped": True}, ["resume", "stop"]),
        ({"stopped": True}, {"requests": {"sync": {"id": "a"}}}, ["start", "sync"]),
        (SNOOZED, SNOOZED | {"drift": {"mode": "heal"}}, ["configure"]),
        (SNOOZED, {}, ["unsnooze"]),
        ({"requests": {"snoozes": [{"until": "2000-01-01T00:00:00Z"}]}}, SNOOZED, ["snooze"]),
    ],
)
def test_what_a_new_spec_asks_for(before, after, actions):
    live = {"metadata": {"uid": "u", "generation": 2}, "spec": after}
    assert [entry.action for entry in in_spec(before, live, "alice")] == actions


def test_a_name_typed_into_an_approval_is_no_user():
    metadata = {
        "uid": "u",
        "generation": 1,
        "creationTimestamp": "2026-01-05T09:30:00Z",
        "annotations": {"user": "boss"},
    }
    metadata |= {"managedFields": [{"manager": "boss"}]}
    entry = approval({"kind": "Approval", "metadata": metadata, "spec": {"plan": "p"}}, None, None)
    assert (entry.user, entry.manager) == (None, "boss")
