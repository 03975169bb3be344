import pytest

from reconciler.api.environment import SpecHolder
from reconciler.api.model import seconds
from reconciler.api.objects import Owner
from reconciler.errors import ReconcilerError


@pytest.mark.parametrize(
    ("text", "value"), [("30s", 30), ("1h30m", 5400), ("500ms", 0.5), ("1.5m", 90), ("2d", 172800)]
)
def test_a_duration_is_read(text, value):
    assert seconds(text) == value


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"autoAprove": True}, "spec.autoAprove: unknown field. Did you mean autoApprove?"),
        ({"auto_approve": True}, "spec.auto_approve: unknown field. Did you mean autoApprove?"),
        ({"prune": "false"}, "spec.prune: should be a valid boolean"),
        ({"interval": "soon"}, "spec.interval is not a duration. Write it like 30s, 5m or 1h30m"),
        ({"source": {}}, "spec.source.repo: missing"),
        ({"target": "shop"}, "spec.target: should be a map"),
        (
            {"variables": [{"name": "PIN", "value": 73920481}]},
            "spec.variables: the value of PIN should be a valid string. Put it in quotes",
        ),
        ({"components": [{"name": "a", "path": "a"}] * 2}, "spec.components: 2 components are named a"),
        ({"components": [{"name": "a"}]}, "spec.components[0]: a component needs a path, a source or a helm.chart"),
    ],
)
def test_a_slip_is_named_by_its_path_and_never_quoted(spec, message):
    with pytest.raises(ReconcilerError) as refusal:
        SpecHolder.parse({"spec": spec}, place="env.yaml:1")
    assert str(refusal.value) == f"env.yaml:1: {message}"


def test_the_environment_id_never_changes():
    """It is in the labels of deployed objects: printf Environment/shop/prod | sha256sum"""
    assert Owner("Environment", "shop", "prod").id == "e0da940a156ee623a103d213d38ab04c"
