"""What parameters do to a Template, through `reconciler render`."""

import json

import pytest

from reconciler.api.template import TemplateHelm
from reconciler.render.templates.chart_values import chart_values
from reconciler.render.templates.parameters import Namespace, ParameterValues
from tests.support.cli import Cli
from tests.support.manifests import config_map, pairs
from tests.support.templates import resource
from tests.support.waiting import eventually

ABSENT = object()
WIDGET = {"apiVersion": "example.org/v1", "kind": "Widget", "metadata": {"name": "one"}}


@pytest.fixture
def render(tmp_path):
    def run(*manifests, declared=(), passed=(), flags=(), code=0):
        template = resource("Template", "base", parameters=declared, resources={"manifests": manifests})
        spec = {"template": "base", "parameters": passed, "selector": {"matchLabels": {"a": "b"}}}
        file = tmp_path / "both.json"
        file.write_text(json.dumps(template) + json.dumps(resource("ClusterTemplateInstance", "base", spec=spec)))
        result = Cli("default")("render", "-f", file, "--target-namespace", "team", "-o", "json", *flags, code=code)
        return result.err if code else result.json["items"]

    return run


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("${X} in ${namespace}", "a: b", "a: b in team"),
        ("${X}", "3", "3"),
        ("${X}", "", ""),
        ("${X}", "${namespace} $${X}", "${namespace} $${X}"),
        ("${{X}}", "3", 3),
        ("${{X}}", "0.5", 0.5),
        ("${{X}}", "false", False),
        ("${{X}}", "[a, 1]", ["a", 1]),
        ("${{X}}", "{a: {b: c}}", {"a": {"b": "c"}}),
        ("${{X}}", "172.17.0.0/16", "172.17.0.0/16"),
        ("${{X}}", '"3"', "3"),
        ("${{X}}", "", ABSENT),
        ("${{X}}", "null", ABSENT),
        (["a", "${{X}}"], "", ["a"]),
        ({"${X}": 1}, "key", {"key": 1}),
        ("up to ${{X}}", "3", "up to 3"),
        ("$${X} $${{X}} $$X", "3", "${X} ${{X}} $$X"),
        ("${HOME} ${NAMESPACE} ${X:-1} $X ${{ a.b }}", "3", "${HOME} ${NAMESPACE} ${X:-1} $X ${{ a.b }}"),
        ("${{HOME}}", "3", "${{HOME}}"),
    ],
)
def test_a_parameter_is_text_or_a_parsed_value(render, text, value, expected):
    (body,) = render(WIDGET | {"spec": {"field": text}}, declared=pairs(X="default"), passed=pairs(X=value))
    assert body["spec"].get("field", ABSENT) == expected


@pytest.mark.parametrize(
    ("manifest", "declared", "passed", "message"),
    [
        (WIDGET, [{"name": "X", "value": "a", "required": True}], {}, "the parameter X is required"),
        (WIDGET, [{"name": "X", "required": True}], {"X": ""}, "the parameter X is required"),
        (WIDGET, [{"name": "X", "validation": "^[0-9]+$"}], {"X": "1\n"}, "the value of the parameter X does not"),
        (WIDGET, [{"name": "X", "validation": "^(a+)+$"}], {"X": "a" * 9999 + "!"}, "X does not match"),
        (WIDGET, [{"name": "X", "value": "a", "validation": "b"}], {}, "the default of the parameter X does not"),
        (WIDGET, [{"name": "X", "validation": "(a"}], {"X": "a"}, "is no regular expression: unclosed group"),
        (WIDGET, [], {"namespace": "other"}, "declares no parameter namespace"),
        (WIDGET, [{"name": "tenant"}], {}, "parameters[0].name: tenant is built in"),
        (WIDGET | {"kind": "${X}"}, pairs(X="Widget"), {}, "manifests[0]: a parameter cannot set apiVersion or kind"),
        (WIDGET | {"${X}": "Secret"}, pairs(X="a"), {"X": "kind"}, "a parameter cannot set apiVersion or kind"),
        (WIDGET | {"kind": "List", "items": "${{X}}"}, pairs(X=json.dumps([WIDGET])), {}, "a List cannot stand here"),
        (WIDGET | {"spec": "${{X}}"}, pairs(X="a\n---\nb"), {}, "the value of X is not one YAML value"),
        (config_map("${X}"), pairs(X=""), {}, "in team: Template base: resources.manifests[0]: metadata.name is empty"),
    ],
)
def test_a_slip_is_named(render, manifest, declared, passed, message):
    assert message in render(manifest, declared=declared, passed=pairs(**passed), code=2)


def test_the_clusters_schema_says_which_fields_are_text(render, crds, kubectl):
    container = {"name": "app", "env": [{"name": "A", "value": "${{N}}"}], "workingDir": "${{N}}"}
    container |= {"ports": [{"containerPort": "${{N}}"}], "resources": {"limits": {"cpu": "${{N}}"}}}
    container["livenessProbe"] = {"tcpSocket": {"port": "${{N}}"}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": {"on": "${{B}}"}}}
    pod["spec"] = {"containers": [container], "hostNetwork": "${{B}}"}
    custom = resource("Environment", "a", spec={"baseDomain": "${{V}}", "prune": "${{B}}"})
    values = {"declared": pairs(N="80", B="true", V="1.10"), "flags": ["--cluster"]}

    def is_typed():
        settings, workload, environment = render(config_map("a", v="${{V}}", l="[${N}]"), pod, custom, **values)
        assert settings["data"] == {"v": "1.10", "l": "[80]"}
        assert (workload["metadata"]["labels"]["on"], workload["spec"]["hostNetwork"]) == ("true", True)
        (app,) = workload["spec"]["containers"]
        assert [app["env"][0]["value"], app["workingDir"], app["resources"]["limits"]["cpu"]] == ["80"] * 3
        assert [app["ports"][0]["containerPort"], app["livenessProbe"]["tcpSocket"]["port"]] == [80] * 2
        return environment["spec"] == {"baseDomain": "1.10", "prune": True}

    eventually(is_typed)  # A new CRD takes a moment to appear in the schema.
    assert "--tenant-label has to name a label" in render(config_map("${tenant}"), code=2)
    moved = WIDGET | {"metadata": {"name": "a", "namespace": "${namespace.metadata.annotations.to}"}}
    assert "cannot choose where an object goes" in render(moved, code=2)
    shared = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "a"}}
    assert "also declared in" in render(shared, shared | {"rules": []}, code=2)


def test_hooks_and_waves_make_nothing_wait(render):
    def job(name, **annotations):
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "annotations": annotations}}

    install, delete = ({"helm.sh/hook": phase} for phase in ("post-install", "pre-delete"))
    (kept,) = render(job("install", **install, **{"reconciler.dev/wave": "1"}), job("delete", **delete))
    assert kept["metadata"]["annotations"].keys() == {"helm.sh/hook", "reconciler.dev/replace", "reconciler.dev/owner"}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"name": "a.b", "value": "6379"}, {"a": {"kept": 1, "b": 6379}}),
        ({"name": "a", "value": "6379", "forceString": True}, {"a": "6379"}),
        ({"name": "a", "value": "1.10"}, {"a": "1.10"}),
        ({"name": "a", "value": "null"}, {"a": None}),
        ({"name": "a", "value": "{x,true,${X}}"}, {"a": ["x", True, "1,b=2"]}),
        ({"name": "a", "value": "${X}"}, {"a": "1,b=2"}),
        ({"name": "a", "value": "${{L}}"}, {"a": [1]}),
        ({"name": r"a[1].b\.c", "value": "007"}, {"a": [None, {"b.c": "007"}]}),
    ],
)
def test_set_values_are_typed_as_helm_types_them_and_a_parameter_sets_only_its_own(entry, expected):
    chart = {"repository": {"name": "app", "repoUrl": "oci://registry.example"}}
    helm = TemplateHelm.parse({"chart": chart, "values": "a: {kept: 1}", "setValues": [entry]})
    assert chart_values(helm, ParameterValues({"X": "1,b=2", "L": "[1]"}, Namespace("team")), "") == expected
