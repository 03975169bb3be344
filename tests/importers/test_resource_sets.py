"""The Flux Operator's ResourceSets, and the order that Flux's dependsOn gives."""

import pytest

from reconciler.render.yaml_writer import dump
from tests.importers.conftest import REPO

DISABLED = {"fluxcd.controlplane.io/reconcile": "disabled"}
INPUTS = [{"app": "desk", "size": 1}, {"app": "shelf", "size": 1}]


def resource(group, kind, name, spec, **metadata):
    return {
        "apiVersion": f"{group}/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "ops"} | metadata,
        "spec": spec,
    }


def release(name, annotations=None, **spec):
    chart = {"spec": {"chart": "app", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}}
    return resource("helm.toolkit.fluxcd.io", "HelmRelease", name, {"chart": chart} | spec, annotations=annotations)


def resource_set(*resources, name="all", annotations=None, **spec):
    spec = {"resources": list(resources)} | spec
    return resource("fluxcd.controlplane.io", "ResourceSet", name, spec, annotations=annotations)


def provider(name, kind="Static", **spec):
    return resource(
        "fluxcd.controlplane.io", "ResourceSetInputProvider", name, {"type": kind} | spec, labels={"a": "b"}
    )


def previews(**spec):
    made = release("pr-<< inputs.id >>", targetNamespace="pr-<< inputs.id >>", values={"tag": "<< inputs.sha >>"})
    return [resource_set(made, inputsFrom=[{"name": "pulls"}]), provider("pulls", "GiteaPullRequest", url=REPO, **spec)]


CHARTS = resource("source.toolkit.fluxcd.io", "HelmRepository", "charts", {"url": "https://charts.example"})
APP = release("<< inputs.app >>")
STAGES = [provider(name, defaultValues={"app": name}) for name in ("dev", "pre-prod")]
SWITCH = {"fluxcd.controlplane.io/reconcile": '<< if eq inputs.app "desk" >>disabled<< else >>enabled<< end >>'}


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ([resource_set(APP, inputs=INPUTS)], "desk shelf"),
        ([resource_set(release("one"))], "one"),
        ([resource_set(release("one"), inputs=INPUTS)], "one"),
        ([resource_set(release("<< inputs.app >>", SWITCH), inputs=INPUTS)], "shelf"),
        ([resource_set(resourcesTemplate=dump([APP]), inputs=INPUTS)], "desk shelf"),
        ([resource_set(release("<< inputs.provider.name >>-<< inputs.app >>"), inputs=INPUTS)], "all-desk all-shelf"),
        ([resource_set(APP, inputsFrom=[{"selector": {"matchLabels": {"a": "b"}}}]), *STAGES], "dev pre-prod"),
        (
            [
                resource_set(
                    release("<< inputs.all.app >>-<< inputs.pre_prod.app >>"),
                    inputs=INPUTS,
                    inputsFrom=[{"name": "pre-prod"}],
                    inputStrategy={"name": "Permute"},
                ),
                *STAGES,
            ],
            "desk-pre-prod shelf-pre-prod",
        ),
    ],
)
def test_each_input_gets_its_environments(import_tree, given, names):
    result = import_tree([CHARTS, *given])
    assert sorted(result.environments()) == names.split()
    assert not result.warnings


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("<< inputs.size >>", 1),
        ("<< inputs.size | quote >>", "1"),
        ("<< inputs.app >>: open", "desk: open"),
        ("<< inputs.more | toYaml | nindent 4 >>", {"on": [False]}),
    ],
)
def test_a_value_gets_the_type_that_the_operator_gives_it(import_tree, written, value):
    inputs = [INPUTS[0] | {"more": {"on": [False]}}]
    result = import_tree([CHARTS, resource_set(release("desk", values={"a": written}), inputs=inputs)])
    assert result.environments()["desk"]["components"][0]["helm"]["values"] == {"a": value}


def test_of_two_resources_with_one_name_the_earlier_template_wins(import_tree):
    made = release("<< inputs.app >>", values={"a": 1}), release("shelf", values={"a": 2})
    result = import_tree([CHARTS, resource_set(*made, inputs=INPUTS)])
    assert result.environments()["shelf"]["components"][0]["helm"]["values"] == {"a": 1}


def test_pull_requests_become_previews(import_tree):
    result = import_tree([CHARTS, *previews(filter={"labels": ["preview"]})])
    assert result.spec["each"][0]["pullRequests"].items() >= {"provider": "gitea", "labels": ["preview"]}.items()
    assert result.template["target"] == {"namespace": "pr-{{ each.pull.number }}", "createNamespace": True}
    assert result.template["components"][0]["helm"]["values"] == {"tag": "{{ each.pull.commit }}"}
    assert not result.warnings


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        (previews(filter={"includeBranch": "a"}), "more pull requests"),
        (previews(skip={"labels": ["hold"]}), "more pull requests"),
        (previews(schedule=[{"cron": "0 9 * * *"}]), "at any time"),
        ([resource_set(APP, inputs=INPUTS, annotations=DISABLED)], "switched off"),
        ([resource_set(APP, resource("example.com", "Store", "a", {}), inputs=INPUTS)], "left out: Store"),
        ([resource_set(steps=[{"name": "a", "resources": [APP]}], inputs=INPUTS)], "their order"),
    ],
)
def test_a_set_that_would_deploy_something_else_only_observes(import_tree, given, warning):
    result = import_tree([CHARTS, *given])
    assert warning in result.warnings
    assert result.template["drift"] == {"mode": "observe"}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([resource_set(APP, inputsFrom=[{"name": "a"}])], "provider is not among the files"),
        ([resource_set(APP, inputsFrom=[{}]), *STAGES], "should have a name or a selector"),
        ([resource_set(APP, inputsFrom=[{"name": "a"}]), provider("a", "GitHubTag")], "no generator like GitHubTag"),
        ([resource_set({"metadata": {"name": "a"}})], "needs an apiVersion and a kind"),
        ([resource_set(release("a-<< inputs.id >>"), inputs=INPUTS)], "no value like inputs.id"),
    ],
)
def test_what_cannot_be_carried_is_named(import_tree, given, cause):
    assert cause in import_tree([CHARTS, *given], code=2).err


def waiting(kind, name):
    return resource_set(APP, name="later", inputs=INPUTS, dependsOn=[{"kind": kind, "name": name, "namespace": "ops"}])


@pytest.mark.parametrize(
    ("given", "awaited", "note"),
    [
        ([release("db"), release("desk", dependsOn=[{"name": "db"}])], ["db"], ""),
        ([release("desk", dependsOn=[{"name": "db"}])], None, "does not wait for db"),
        ([release("db", dependsOn=[{"name": "desk"}]), release("desk", dependsOn=[{"name": "db"}])], None, "in turn"),
        ([release("db"), waiting("HelmRelease", "db")], ["db"], ""),
        ([resource_set(release("a"), release("b")), waiting("ResourceSet", "all")], ["a", "b"], ""),
        ([waiting("Secret", "login")], None, "does not wait for Secret login"),
    ],
)
def test_dependencies_are_carried_or_named(import_tree, given, awaited, note):
    result = import_tree([CHARTS, *given])
    assert result.environments()["desk"].get("dependsOn") == awaited
    assert note in result.err


def test_nothing_waits_for_previews(import_tree):
    result = import_tree([CHARTS, *previews(), waiting("ResourceSet", "all")])
    assert "dependsOn" not in result.named("later")["spec"]["template"]["spec"]
    assert "does not wait for pr-{{ each.pull.number }}" in result.err
