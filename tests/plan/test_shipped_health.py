from pathlib import Path

import pytest
import yaml

from reconciler.api import cel, times
from reconciler.api.objects import ObjectKey
from reconciler.plan.health import health_of
from reconciler.plan.health_rules import Rules, shipped_for
from reconciler.plan.shipped_health import SHIPPED

FIXTURES = yaml.safe_load((Path(__file__).parent / "shipped_health.yaml").read_text())


def spelled_out(value, name=""):
    if isinstance(value, dict):
        return {name: spelled_out(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [spelled_out(inner, name) for inner in value]
    return dict(zip(("type", "status", "reason"), value.split(), strict=False)) if name == "conditions" else value


@pytest.mark.parametrize("name", FIXTURES)
def test_a_shipped_rule_reads_its_kinds_status(name):
    kind, _, group = name.partition(".")
    for status, state, message, *spec in FIXTURES[name]:
        metadata = {"name": "one", "generation": 2, "creationTimestamp": times.stamp()}
        live = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "status": spelled_out(status)}
        health = health_of(ObjectKey.of(live), live | {"spec": spec[0] if spec else {}}, Rules())
        assert (health.state, message in health.message) == (state, True), (status, health)
        assert "cannot be evaluated" not in health.message


def test_every_shipped_rule_compiles_and_has_a_fixture_and_a_place_in_the_docs():
    tried = {id(shipped_for(tuple(reversed(name.split(".", 1))))) for name in FIXTURES}
    manual = (Path(__file__).parents[2] / "docs/health.md").read_text()
    for kinds, row in SHIPPED.items():
        assert id(row) in tried, kinds
        assert all(kind in manual for kind in kinds.partition(".")[0].strip("*").split("|")), kinds
        for field, expression in row._asdict().items():
            if expression:
                cel.check(expression, "STRING" if field == "message" else "BOOL")
