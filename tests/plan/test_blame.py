import pytest

from reconciler.plan.blame import bad_quantities, field_named

BODY = {
    "data": {"app": "", "app.properties": 1, "a b": ""},
    "spec": {
        "ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "name": 5}, {"port": "80"}],
        "containers": [{"name": 'a"],é', "args": ["x", 1], "resources": {"limits": {"cpu": "1e3", "memory": "1gb"}}}],
    },
}


@pytest.mark.parametrize(
    ("message", "path"),
    [
        ("data.app.properties: expected string", ("data", "app.properties")),
        ("data.app: expected string", ("data", "app")),
        ('data[a b]: Invalid value: "a b"', ("data", "a b")),
        ('spec.ports[port=53,protocol="TCP"].name: expected string', ("spec", "ports", 1, "name")),
        ('spec.ports[port="80",protocol="TCP"].port: expected numeric', ("spec", "ports", 2, "port")),
        ('spec.containers[name="a\\"],é"].args[1]: expected string', ("spec", "containers", 0, "args", 1)),
        ("spec.containers[0].image: Required value", ("spec", "containers", 0)),
        ("spec.containers[1].image: Required value", ("spec", "containers")),
        ("spec.ports cannot change", ("spec", "ports")),
        ("specific words of a webhook", ()),
    ],
)
def test_a_message_names_the_part_of_its_field_that_exists(message, path):
    assert field_named(message, BODY) == path


def test_only_a_misspelt_quantity_is_blamed():
    assert list(bad_quantities(BODY)) == [("spec", "containers", 0, "resources", "limits", "memory")]
