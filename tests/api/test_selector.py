import pytest

from reconciler.api.selector import Selector
from reconciler.errors import InvalidInputError

LABELS = {"tenant": {"tier": "tenant"}, "system": {"tier": "system"}, "empty": {"tier": ""}, "bare": {}}


def expression(operator, *values):
    return {"matchExpressions": [{"key": "tier", "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ({}, "tenant system empty bare"),
        ({"matchLabels": {"tier": "tenant"}}, "tenant"),
        ({"matchLabels": {"tier": ""}}, "empty"),
        (expression("In", "tenant", "system"), "tenant system"),
        (expression("NotIn", "system"), "tenant empty bare"),
        (expression("NotIn", ""), "tenant system bare"),
        (expression("Exists"), "tenant system empty"),
        (expression("DoesNotExist"), "bare"),
        (expression("NotIn", "tenant") | {"matchLabels": {"tier": "tenant"}}, ""),
    ],
)
def test_it_matches_as_kubernetes_does(selector, matches):
    assert [name for name, labels in LABELS.items() if Selector.parse(selector).matches(labels)] == matches.split()


@pytest.mark.parametrize("selector", [expression("NotIn"), expression("DoesNotExist", "tenant")])
def test_values_have_to_fit_the_operator(selector):
    with pytest.raises(InvalidInputError, match="values"):
        Selector.parse(selector)
