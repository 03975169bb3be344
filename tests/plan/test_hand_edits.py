import pytest

from reconciler.api.objects import Origin
from reconciler.plan.hand_edits import overwritten
from reconciler.plan.model import Declared, FieldChange, Verdict
from reconciler.plan.paths import ABSENT


def declared(**data):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": data}
    return Declared.of(body, "main", Origin("app.yaml"))


@pytest.mark.parametrize(
    ("key", "live", "cause", "manager", "is_lost"),
    [
        ("fix", "on", "cluster", "kubectl-patch", True),
        ("old", "1", "git", None, False),
        ("old", "1", "git", "kubectl-client-side-apply", False),
        ("old", "9", "git", "kubectl-patch", True),
        ("old", ABSENT, "git", None, True),
        ("new", ABSENT, "git", None, False),
        ("new", "9", "git", "kubectl-patch", True),
        ("new", "9", "git", "an-operator", False),
    ],
)
def test_what_counts_as_a_hand_edit_that_a_commit_overwrites(key, live, cause, manager, is_lost):
    before, after = declared(old="1"), declared(old="2", new="2")
    change = FieldChange(("data", key), "2", live, cause, manager, by_hand="kubectl" in (manager or ""))
    verdict = Verdict(after, "modified", fields=(change,))
    assert bool(overwritten([verdict], {after.key: before})) == is_lost
    assert not overwritten([verdict], {after.key: after})
