"""Which generated values a new render takes over. `first` and `again` are two renders of one input."""

import pytest

from reconciler.api.objects import Origin
from reconciler.engine import generated
from reconciler.plan.model import Declared
from tests.support.manifests import config_map, manifest, secret


def pod(*env):
    return manifest("v1", "Pod", "web", spec={"env": [{"name": name, "value": value} for name, value in env]})


def pem(seed):
    return f"-----BEGIN CERTIFICATE-----\n{seed}\n-----END CERTIFICATE-----"


def declared(bodies):
    return [Declared.of(body, "app", Origin("templates/all.yaml")) for body in bodies]


@pytest.mark.parametrize(
    ("render", "before", "expected"),
    [
        pytest.param(
            lambda seed: [secret("db", password=seed, user="new")],
            [secret("db", password="old-value", user="old")],
            [secret("db", password="old-value", user="new")],
            id="only what is generated",
        ),
        pytest.param(
            lambda seed: [secret("db", password=seed), secret("url", url=f"db://me:{seed}@db")],
            [secret("db", password="old-value")],
            [secret("db", password="old-value"), secret("url", url="db://me:old-value@db")],
            id="a new field that repeats an old one",
        ),
        pytest.param(
            lambda seed: [config_map(f"job-{seed}"), config_map("new")],
            [config_map("job-old")],
            [config_map("job-old"), config_map("new")],
            id="a generated name",
        ),
        pytest.param(
            lambda seed: [pod(("NEW", "1"), ("TOKEN", seed))],
            [pod(("TOKEN", "old-value"))],
            [pod(("NEW", "1"), ("TOKEN", "old-value"))],
            id="an item that has moved",
        ),
        pytest.param(
            lambda seed: [config_map("map", a="new", **({"b": "1"} if seed == "first-value" else {}))],
            [config_map("map", a="old")],
            None,
            id="not the neighbours of a field that comes and goes",
        ),
        pytest.param(
            lambda seed: [secret("file", text=f"password={seed}\nport=2")],
            [secret("file", text="password=old\nport=1")],
            None,
            id="not a file whose other lines changed",
        ),
        pytest.param(
            lambda seed: [secret("authority", crt=pem(seed)), secret("tls", crt=pem(seed[::-1]))],
            [secret("authority", crt=pem("old"))],
            None,
            id="not an authority without its certificates",
        ),
    ],
)
def test_what_is_kept(render, before, expected):
    first, again = declared(render("first-value")), declared(render("second-value"))
    fields = generated.fields_of(first, again, declared(before))
    kept = generated.with_values(first, fields, generated.old_values(fields))
    assert kept == (declared(expected) if expected else first)
