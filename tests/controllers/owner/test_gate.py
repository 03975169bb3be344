import pytest

from reconciler.api.objects import Owner
from reconciler.controllers.owner.gate import WriteGate
from reconciler.controllers.owner.resource import OwnerResource
from reconciler.errors import HaltedError


def gate(*, spec=None, metadata=None, halted=False, trusted=True, current=True, read_only=False):
    body = {"metadata": metadata or {}, "spec": spec}
    resource = OwnerResource(Owner("Environment", "shop", "app"), body, read_only, spec_is_current=current)
    return WriteGate(lambda: resource, lambda: halted, lambda _: trusted, window_of=None)


@pytest.mark.parametrize(
    ("situation", "allowed"),
    [
        ({}, ["apply", "heal"]),
        ({"spec": {"suspend": True}}, []),
        ({"spec": {"drift": {"mode": "observe"}}}, []),
        ({"read_only": True}, []),
        ({"halted": True}, []),
        ({"metadata": {"deletionTimestamp": "now"}}, ["apply"]),
        ({"current": False}, ["apply"]),
        ({"trusted": False}, ["apply"]),
    ],
    ids=str,
)
def test_what_may_be_written(situation, allowed):
    assert [action for action in ("apply", "heal") if gate(**situation).allows(action)] == allowed


def test_a_suspension_stops_the_work_in_hand():
    spec = {}
    under_way = gate(spec=spec)
    under_way.check("apply")
    spec["suspend"] = True
    with pytest.raises(HaltedError):
        under_way.check("apply")
