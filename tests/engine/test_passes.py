"""When a pass uses up an approval."""

import pytest

from reconciler.api.objects import Owner
from reconciler.engine.desired import DesiredState
from reconciler.engine.outcome import WHOLE_PLAN, Outcome
from reconciler.engine.passes import PassResult
from reconciler.errors import ClusterError, RefusedError, SourceError, combine
from reconciler.plan.plan import Plan

PLAN = Plan(Owner("Environment", "shop", "prod"), id="held")
REFUSED, GIT_IS_DOWN = RefusedError("is invalid"), SourceError("timed out")
ROWS = {
    "applied": ("held", Outcome(), (), True),
    "applied, and a component failed": ("held", Outcome(errors={"web": REFUSED}), (), True),
    "suspended": ("held", Outcome(pending=PLAN), (), False),
    "refused as a whole": ("held", Outcome(errors={WHOLE_PLAN: REFUSED}), (), False),
    "overtaken": ("older", Outcome(pending=PLAN), (), True),
    "overtaken by a bad commit": ("older", Outcome(errors={"web": REFUSED}), (), True),
    "Git is down": ("older", Outcome(errors={"web": combine([REFUSED, GIT_IS_DOWN])}), (), False),
    "the target is down": ("older", Outcome(), (ClusterError("no answer"),), False),
    "a namespace was refused": ("older", Outcome(), (REFUSED,), True),
}


@pytest.mark.parametrize(("approved", "outcome", "left_out", "is_spent"), ROWS.values(), ids=ROWS)
def test_an_approval_is_spent_once_it_is_used_or_known_to_be_void(approved, outcome, left_out, is_spent):
    assert PassResult(DesiredState({}), outcome, "held", left_out).spends(approved) == is_spent
