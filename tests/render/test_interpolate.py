from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.errors import InvalidInputError
from reconciler.render.interpolate import Scope, interpolate, references
from reconciler.render.prepare import file_references
from tests.support.manifests import config_map_yaml, deployment_yaml
from tests.support.rendering import SECRET_TEXT, variables

SCOPE = Scope(
    {
        "env": {"name": "prod", "vars": {"TOKEN": SECRET_TEXT, "app.mode": "fast"}},
        "components": {"my-net": {"exported": {"subnets": [{"id": "a"}], "port": 80, "open": True, "none": None}}},
    }
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ env.name }}-{{env.name}}", "prod-prod"),
        ("{{ env.vars.app.mode }}", "fast"),
        ("{{ components.my-net.exported.subnets[0].id }}", "a"),
        ("{{ components.my-net.exported.port }}", "80"),
        ("{{ components.my-net.exported.open }}", "true"),
        ("{{ components.my-net.exported.subnets }}", '[{"id": "a"}]'),
        ('{"a":{{ env.name }}}', '{"a":prod}'),
    ],
)
def test_a_reference_becomes_text_in_values_and_keys(text, expected):
    assert interpolate({text: [text, 1]}, SCOPE, place="here") == {expected: [expected, 1]}


@pytest.mark.parametrize("text", ["{{ $labels.env }}", "{{ .env.name }}", "{{env}}", '{{ env "X" }}', "{{ envoy.a }}"])
def test_other_braces_pass_untouched(text):
    assert interpolate(text, SCOPE, place="here") == text
    assert references(text) == set()


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("env.vars.TOKN", "env.vars.TOKN is unknown. Did you mean env.vars.TOKEN?"),
        ("components.mynet.exported.port", "Did you mean components.my-net.exported.port?"),
        ("env.vars.TOKEN.a", "env.vars.TOKEN has no fields"),
        ("env.vars.TOKEN[0]", "env.vars.TOKEN is not a list"),
        ("components.my-net.exported.subnets[1]", "has 1 items"),
        ("components.my-net.exported.none", "has no value"),
        (f"env.name | default '{SECRET_TEXT}'", "no filters"),
    ],
)
def test_a_bad_reference_is_explained_without_any_value(reference, expected):
    with pytest.raises(InvalidInputError, match=r"^here: ") as raised:
        interpolate([f"{{{{ {reference} }}}}"], SCOPE, place="here")
    assert expected in str(raised.value)
    assert SECRET_TEXT not in str(raised.value)


def test_keys_that_become_equal_are_refused():
    with pytest.raises(InvalidInputError, match="two keys"):
        interpolate({"prod": 1, "{{ env.name }}": 2}, SCOPE, place="here")


@given(st.text() | st.sampled_from(["{{ env.name }}", r"\1", "a\nb: c"]))
def test_any_value_is_inserted_as_it_is(value):
    assert interpolate({"a": "<{{ env.vars.X }}>"}, variables(X=value), place="here") == {"a": f"<{value}>"}


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*".[]0 {}-", "env", "name", "vars", "components", "my-net", "}}", "{{"])).map("".join))
def test_any_text_gives_text_or_a_clear_error(middle):
    with suppress(InvalidInputError):
        assert isinstance(interpolate(f"{{{{ env.{middle} }}}}", SCOPE, place="here"), str)


def test_a_reference_in_a_file_needs_no_quotes_and_stays_text(tree):
    data = '{a: {{ env.vars.N }}, b: "{{ env.vars.YAML }}", {{ env.name }}: "{{ $value }}"}'
    tree.write({"app/a.yaml": config_map_yaml("{{ env.name }}-a", data)})
    objects = tree.objects(scope=variables(N="3", YAML='x"\n{{ env.name }}: z'))
    assert objects["prod-a"]["data"] == {"a": "3", "b": 'x"\n{{ env.name }}: z', "prod": "{{ $value }}"}


def test_files_are_left_alone_without_a_scope(tree):
    tree.write({"app/a.yaml": config_map_yaml("a", '{a: "{{ env.name }}"}')})
    assert tree.objects()["a"]["data"] == {"a": "{{ env.name }}"}


def test_an_unknown_name_in_a_file_names_its_object(tree):
    tree.write({"app/a.yaml": config_map_yaml("a") + "---\n" + deployment_yaml(image="{{ env.nmae }}")})
    assert tree.error(scope=variables()) == "app/a.yaml:7: env.nmae is unknown. Did you mean env.name?"


def test_references_pass_through_kustomize_and_its_generators(tree):
    kustomization = "resources: [web.yaml]\nnamePrefix: {{ env.name }}-\nsecretGenerator: [{name: keys, envs: [.env]}]"
    tree.write({"app/kustomization.yaml": kustomization, "app/.env": "KEY={{ env.vars.KEY }}\n"})
    tree.write({"app/web.yaml": deployment_yaml(image="{{ env.vars.IMAGE }}")})
    web, keys = sorted(tree.objects(scope=variables(IMAGE="web:2", KEY="abc")).values(), key=lambda body: body["kind"])
    assert web["metadata"]["name"] == "prod-web"
    assert web["spec"]["template"]["spec"]["containers"][0]["image"] == "web:2"
    assert keys["data"] == {"KEY": "YWJj"}


def test_the_references_of_a_component_cover_bases_and_patches_but_not_comments(tree):
    tree.write(
        {
            "app/kustomization.yaml": "resources: [../base]",
            "app/patch.yaml": config_map_yaml("a", "{a: {{ components.db.exported.hosts[0] }}}"),
            "base/kustomization.yaml": "resources: [web.yaml]",
            "base/web.yaml": deployment_yaml(image="{{ components.api.image }} # {{ components.old.image }}"),
            "base/unused.yaml": deployment_yaml(image="{{ components.other.image }}"),
        }
    )
    found = file_references(tree.request(patches=[{"path": "patch.yaml"}]))
    assert found == {"components.api.image", "components.db.exported.hosts[0]"}


def test_the_references_of_a_chart_are_those_in_its_values_files(tree):
    tree.write({"app/Chart.yaml": "name: app", "app/prod.yaml": "image: '{{ components.api.image }}'"})
    assert file_references(tree.request(helm={"valuesFiles": ["prod.yaml"]})) == {"components.api.image"}


def test_a_generator_is_named_after_its_values_as_kustomize_would_name_it(tree):
    def files(value):
        pod = deployment_yaml() + "          envFrom: [{configMapRef: {name: conf}}, {secretRef: {name: login}}]\n"
        generators = (
            "configMapGenerator: [{name: conf, envs: [a.env]}]\nsecretGenerator: [{name: login, files: [a.env]}]"
        )
        return {
            "app/web.yaml": pod,
            "app/a.env": f"URL={value}\n",
            "app/kustomization.yaml": f"resources: [web.yaml]\n{generators}",
        }

    for value in ("one", "<é>?a=1&b"):
        written_out = tree.write(files(value)).objects()
        assert tree.write(files("{{ env.vars.URL }}")).objects(scope=variables(URL=value)) == written_out
