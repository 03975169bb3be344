import base64
import json

import pytest

from tests.support.age_keys import AgeKey
from tests.support.charts import write_chart
from tests.support.manifests import config_map, deployment, manifest, pairs
from tests.support.project import component

HIDDEN = "hunter2-do-not-print"


def output(kind, path):
    return [{"name": "host", "fromObject": {"kind": kind, "name": "db", "path": path}}]


def test_later_variables_win_and_other_braces_stay(project, kubectl):
    kubectl("create", "configmap", "defaults", *(f"--from-literal={name}=imported" for name in "ABC"))
    project.describe(
        component("app", interpolate=True, variables=pairs(C="{{ component.name }}")),
        variablesFrom=[{"configMapRef": {"name": "defaults"}}],
        variables=pairs(B="{{ env.name }}", C="shared"),
    )
    text = "{{ component.vars.A }} {{ component.vars.B }} {{ component.vars.C }} {{ env.vars.C }} {{ $labels.pod }}"
    project.deploy(config_map("a", key=text))
    assert project.live()["a"]["data"]["key"] == "imported shop app shared {{ $labels.pod }}"


def test_files_are_interpolated_only_on_request_and_an_unknown_name_is_an_error(project):
    project.deploy(config_map("a", key="{{ env.nmae }}"))
    assert project.live()["a"]["data"]["key"] == "{{ env.nmae }}"
    project.describe(component("app", interpolate=True))
    assert "Did you mean env.name?" in project.apply(code=2).err


@pytest.mark.parametrize("value", ["x\n  injected: y", 'x", "injected": "y', "{a: b}", "5", "true", "a # b"])
def test_a_value_in_an_inline_patch_stays_one_string(project, cli, value):
    patch = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  key: {{ env.vars.X }}\n"
    project.describe(component("app", patches=[{"patch": patch}]), variables=pairs(X=value))
    project.write(config_map("a", key="value"))
    assert cli(*project.arguments("render"), "-ojson").json["items"][0]["data"] == {"key": value}


def test_a_tag_makes_a_number_or_a_boolean_of_a_variable(project, cli):
    patch = "- {op: add, path: /spec/replicas, value: !!int {{ env.vars.N }}}"
    app = component("app", interpolate=True, patches=[{"patch": patch, "target": {"kind": "Deployment"}}])
    project.write(deployment("web"))
    (project.root / "app/map.yaml").write_text(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\nimmutable: !!bool {{ env.vars.B }}\n"
        "data: {text: 'n: !!int {{ env.vars.N }}'}"
    )
    project.describe(app, variables=pairs(N="3", B="true"))
    settings, web = cli(*project.arguments("render"), "-ojson").json["items"]
    assert (web["spec"]["replicas"], settings["immutable"], settings["data"]) == (3, True, {"text": "n: !!int 3"})
    project.describe(app, variables=pairs(N="{a: 3}", B="true"))
    assert "env.vars.N should be a whole number" in cli(*project.arguments("render"), code=2).err


@pytest.fixture
def db_and_app(project):
    app = component("app", interpolate=True, variables=[{"name": "HOST", "valueFrom": "db.host"}])
    project.describe(app, component("db", outputs=output("ConfigMap", "data.host")))
    project.write(config_map("db", host="first"), to="db")
    project.write(config_map("app", host="{{ component.vars.HOST }}"))


def pinned(name):
    """The server refuses any change to it, so it keeps the first value that it is given."""
    return config_map(name, host="{{ component.vars.HOST }}") | {"immutable": True}


@pytest.mark.usefixtures("db_and_app")
def test_a_changed_output_replans_dependents_before_they_get_the_old_value(project):
    project.apply()
    assert project.live()["app"]["data"] == {"host": "first"}
    project.write(config_map("db", host="second"), to="db")
    project.deploy(pinned("new"))
    assert project.live()["new"]["data"] == {"host": "second"}
    project.diff()


@pytest.mark.usefixtures("db_and_app")
def test_an_output_that_has_drifted_is_healed_before_dependents_read_it(project, kubectl):
    project.apply()
    kubectl("patch", "configmap/db", "-p", '{"data": {"host": "by-hand"}}')
    project.deploy(pinned("new"))
    assert project.live()["new"]["data"] == {"host": "first"}


@pytest.mark.usefixtures("db_and_app")
def test_a_skipped_component_gives_its_outputs_once_it_has_any(project):
    assert "db is not being applied" in project.apply("--only=app", code=2).err
    project.apply("--only=db")
    project.apply("--only=app")
    assert project.live()["app"]["data"] == {"host": "first"}


def test_a_value_from_a_secret_stays_masked_even_after_it_is_rotated(project, kubectl, cli):
    kubectl("create", "secret", "generic", "keys", f"--from-literal=KEY={HIDDEN}-1")
    project.describe(component("app", interpolate=True), variablesFrom=[{"secretRef": {"name": "keys"}}])
    said = [project.deploy(config_map("a", url="db?key={{ env.vars.KEY }}")), cli(*project.arguments("render"))]
    kubectl("patch", "secret/keys", "-p", f'{{"stringData": {{"KEY": "{HIDDEN}-2"}}}}')
    said += [project.diff(f"-o{form}", code=1) for form in ("text", "json", "markdown")]
    said.append(project.apply())
    assert project.live()["a"]["data"] == {"url": f"db?key={HIDDEN}-2"}
    said.append(project.deploy(config_map("a", {"no such {{ env.vars.KEY }}": "x"}), code=2))
    assert "no such ***" in said[-1].err
    assert not [result.text for result in said if "hunter2" in result.text]


def test_an_output_from_a_secret_is_decoded_and_masked(project):
    project.describe(component("app", interpolate=True), component("db", outputs=output("Secret", "data.password")))
    project.write(manifest("v1", "Secret", "db", stringData={"password": HIDDEN}), to="db")
    project.deploy(config_map("a", key="old"))
    changed = project.deploy(config_map("a", key="is {{ components.db.exported.host }}"))
    assert project.live()["a"]["data"] == {"key": f"is {HIDDEN}"}
    assert "is ***" in changed.out


def test_a_sops_file_is_applied_decrypted_or_not_at_all(project, kubectl):
    key = AgeKey()
    plain = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\nstringData: {{password: {HIDDEN}}}\n"
    project.write()
    (project.root / "app/db.yaml").write_text(key.encrypt(plain, "--encrypted-regex=^stringData$"))
    assert "db.yaml" in project.apply(code=2).err
    assert not project.versions()
    kubectl("create", "secret", "generic", "age", f"--from-literal=key={key.text}")
    project.describe(component("app"), decryption={"secretRef": {"name": "age"}})
    assert HIDDEN not in project.apply().text
    assert base64.b64decode(project.live("secrets")["db"]["data"]["password"]).decode() == HIDDEN
    project.diff()


def test_a_reference_that_nothing_would_replace_is_refused(project):
    reference = "{{ env.vars.HOST }}"
    project.deploy(config_map("other", text="{{ env.HOME }} {{ .Values.a }}"))
    for body in (config_map("a", host=reference), manifest("v1", "Secret", "a", stringData={"host": reference})):
        assert "would be deployed as it stands. Set interpolate: true" in project.deploy(body, code=2).err
    assert project.names() == {"other"}

    project.describe(component("app", interpolate=False))
    project.deploy(config_map("other"), config_map("a", host=reference))
    assert project.live()["a"]["data"] == {"host": reference}
    project.describe(component("app"))  # As an earlier release left it.
    project.deploy(config_map("other", key="changed"), config_map("a", host=reference))


def test_an_output_reaches_a_chart_with_its_type(project):
    names = {"ports": "spec.ports", "port": "spec.ports[0].port", "early": "spec.publishNotReadyAddresses"}
    outputs = [
        {"name": name, "fromObject": {"kind": "Service", "name": "db", "path": path}} for name, path in names.items()
    ]
    spec = {"ports": [{"port": 80}], "publishNotReadyAddresses": True}
    project.write(manifest("v1", "Service", "db", spec=spec), to="db")
    template = json.dumps(config_map("app", values="@")).replace('"@"', "{{ toJson .Values | toJson }}")
    write_chart(project.root / "app", {"templates/main.yaml": template})
    (project.root / "app/more.yaml").write_text(
        "early: {{ components.db.exported.early }}\nurl: 'db:{{ env.vars.PORT }}'"
    )
    values = {
        "ports": "{{ components.db.exported.ports }}",
        "port": "{{ env.vars.PORT }}",
        "text": "{{ env.vars.TEXT }}",
    }
    app = component("app", interpolate=True, helm={"values": values, "valuesFiles": ["more.yaml"]})
    given = [{"name": "PORT", "valueFrom": "db.port"}, {"name": "TEXT", "value": "{{ env.vars.PORT }}"}]
    project.describe(component("db", outputs=outputs), app, variables=given)
    project.apply()
    ports = [{"port": 80, "protocol": "TCP", "targetPort": 80}]
    expected = {"ports": ports, "port": 80, "text": "80", "early": True, "url": "db:80"}
    assert json.loads(project.live()["app"]["data"]["values"]) == expected
