"""Files as people save them, in each place where one can stand. helm and kustomize read less than we do."""

import json

import pytest

from reconciler.api.names import API_VERSION
from tests.support.cli import Cli
from tests.support.manifests import config_map_yaml, deployment_yaml
from tests.support.rendering import SECRET_TEXT

CHART = {"app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n"}
LFS = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
CONFLICT = "a=1\n<<<<<<< HEAD\nb=1\n=======\nc=2\n>>>>>>> theirs\n"
SAVED = {
    "bom": lambda text: f"\ufeff{text}",
    "joined": lambda text: text.replace("---", "\ufeff---"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "empty-documents": lambda text: f"---\n# none\n---\n{text}---\n",
    "directive": lambda text: f"%YAML 1.2\n---\n{text}",
    "tagged": lambda text: text.replace("---", "--- !!map"),
    "merge": lambda text: text.replace("data: {key: café}", "data: {<<: &all {key: café}}"),
}


def in_folder(files):
    return {f"app/{name}": content for name, content in files.items()}


def in_kustomization(files):
    return in_folder(files | {"kustomization.yaml": json.dumps({"resources": list(files)})})


def in_templates(files):
    return CHART | {f"app/templates/{name}": content for name, content in files.items()}


def in_crds(files):
    return CHART | {f"app/crds/{name}": content for name, content in files.items()}


@pytest.mark.parametrize("place", [in_folder, in_kustomization, in_templates, in_crds])
def test_every_saved_form_gives_all_its_objects(tree, place):
    def pair(name):
        return "---\n".join(config_map_yaml(f"{name}-{number}", "{key: café}") for number in (1, 2))

    files = {f"{name}.yaml": save(pair(name)) for name, save in SAVED.items()}
    files["my café/日本 語.YML"] = SAVED["powershell"](pair("path"))
    found = tree.write(place(files)).objects()
    assert {name: body["data"] for name, body in found.items()} == {
        f"{name}-{number}": {"key": "café"} for name in (*SAVED, "path") for number in (1, 2)
    }


@pytest.mark.parametrize("form", ["powershell", "cr"])
def test_the_files_around_the_manifests_may_be_saved_so_too(tree, form):
    environment = f"apiVersion: {API_VERSION}\nkind: Environment\nmetadata: {{name: shop}}\nspec:\n  components:\n"
    files = {
        "env.yaml": environment + "  - {name: a, path: app, helm: {valuesFiles: [own.yaml]}}\n  - {name: b, path: k}\n",
        "app/values.yaml": "a: é\nb: default\n",
        "app/own.yaml": "b: own\n",
        "app/templates/_a.tpl": '{{- define "a" -}}\n{{ .Values.a }}\n{{- end }}\n',
        "app/templates/a.yaml": config_map_yaml("a", '{a: {{ include "a" . }}, b: {{ .Values.b }} }'),
        "k/kustomization.yaml": "configMapGenerator: [{name: b, envs: [b.env]}]\npatches: [{path: patch.yaml}]\n",
        "k/b.env": "A=é\nB=b\n",
        "k/patch.yaml": config_map_yaml("b", "{C: c}") + "---\n" + config_map_yaml("b", "{D: d}"),
    }
    tree.write({name: SAVED[form](text) for name, text in (CHART | files).items()})
    found = Cli("default")("render", tree.root, "-f", tree.root / "env.yaml", "-o", "json").json["items"]
    assert [body["data"] for body in found] == [{"a": "é", "b": "own"}, {"A": "é", "B": "b", "C": "c", "D": "d"}]


@pytest.mark.parametrize("place", [in_folder, in_kustomization, in_templates])
@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("  name", "\tname", 4, "a tab is used"),
        ("data: {", CONFLICT + "data: {", 6, "a merge conflict marker"),
        ("kind", "knid", 2, "kind is missing"),
        ("apiVersion", "apiversion", 1, "apiVersion is missing"),
        ("last", "1.10", 4, "metadata.name must be text"),
    ],
)
def test_a_slip_in_the_fortieth_document_gives_its_line(tree, place, old, new, line, cause):
    above = "".join(f"{config_map_yaml(f'a{number}')}---\n" for number in range(39))
    if place is in_templates:
        above = above.replace("a7", "{{ .Release.Name }}").replace("{key: value}", "{{- dict | toJson | indent 1 }}")
    message = tree.write(place({"a.yaml": above + config_map_yaml("last").replace(old, new)})).error()
    assert f"/a.yaml:{39 * 6 + line}: " in message
    assert cause in message


def copied_by_a_template(content, through):
    return in_templates({"a.yaml": config_map_yaml("a", f'{{a: {{{{ .Files.Get "f" | {through} }}}} }}')}) | {
        "app/f": content
    }


def generated_from(content, field):
    return in_folder({"kustomization.yaml": f"configMapGenerator: [{{name: a, {field}: [f]}}]", "f": content})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (in_templates({"a.yaml": LFS}), "app/templates/a.yaml:1: this is a Git LFS pointer"),
        (in_templates({"_a.tpl": CONFLICT}), "app/templates/_a.tpl:2: a merge conflict marker"),
        (copied_by_a_template(LFS, "b64enc"), "app/f:1: this is a Git LFS pointer"),
        (copied_by_a_template(CONFLICT, "quote"), "app/f:2: a merge conflict marker"),
        (generated_from(CONFLICT, "files"), "app/f:2: a merge conflict marker"),
        (generated_from(CONFLICT, "envs"), "app/f:2: a merge conflict marker"),
        (in_kustomization({"a.yaml": config_map_yaml("a", "\n  8080: a")}), "app/a.yaml:6: this key is a number"),
        (in_kustomization({"a.yaml": config_map_yaml("a", "\n  a: b\n  a: c")}), "app/a.yaml:7: this key is repeated"),
        (in_folder({"kustomization.YML": "resources: [../base]"}), "app/kustomization.YML: kustomize reads only"),
        (in_folder({"a.yaml": config_map_yaml("'{{ env.name }}'")}), "app/a.yaml:1: metadata.name holds an unrendered"),
        (
            in_folder({"a.yaml": config_map_yaml("a\n  namespace: a-{{ b }}")}),
            "app/a.yaml:1: metadata.namespace holds an",
        ),
        (
            in_folder({"a.yaml": deployment_yaml(image="a:{{ .tag }}")}),
            "app/a.yaml:1: the image of the container app holds",
        ),
        *(
            (
                in_templates({"a.yaml": config_map_yaml("{{ .Chart.Name }}", data)}),
                "app/templates/a.yaml: does not render",
            )
            for data in (f"*{SECRET_TEXT}", f"!!int {SECRET_TEXT}", f"{{[{SECRET_TEXT}]: a}}", f"{{~: {SECRET_TEXT}}}")
        ),
    ],
)
def test_what_would_be_deployed_damaged_is_refused_without_its_content(tree, files, message):
    assert tree.write(files).error().startswith(message)


def test_what_only_looks_like_a_slip_is_deployed(tree):
    workflow = deployment_yaml("flow", "'{{ inputs.image }}'").replace("apps/v1", "example.org/v1")
    unused = {"app/logo.png": LFS, "app/README.md": CONFLICT}
    assert list(tree.write(in_templates({"a.yaml": config_map_yaml("a")}) | unused).objects()) == ["a"]
    tree.write({"plain/a.yaml": f"{workflow}---\n{deployment_yaml(image='web:{{ tag }}')}"})
    assert list(tree.objects("plain", images=[{"name": "web", "newImage": "web:2"}])) == ["flow", "web"]


def test_a_kind_that_is_cut_short_or_was_removed_prunes_nothing(tree, cli):
    def run(command, text, code):
        tree.write({"app/a.yaml": config_map_yaml("a"), "app/b.yaml": text})
        return cli(command, tree.root / "app", "--env", "shop", code=code).err

    clean = config_map_yaml("b")
    run("apply", clean, 0)
    assert "b.yaml:2: Config b: the cluster has no kind Config" in run("apply", clean.replace("ConfigMap", "Config"), 2)
    removed = clean.replace("v1", "policy/v1beta1").replace("ConfigMap", "PodSecurityPolicy")
    assert "in policy/v1beta1. Kubernetes has removed it" in run("apply", removed, 2)
    run("diff", clean, 0)


def test_the_advice_on_a_url_is_not_masked_as_a_login(tree):
    spec = {"source": {"repo": "git::/srv/shop"}}
    environment = {"apiVersion": API_VERSION, "kind": "Environment", "metadata": {"name": "shop"}, "spec": spec}
    tree.write({"env.json": json.dumps(environment)})
    assert "ssh://git@host/team/repo.git" in Cli("default")("render", "-f", tree.root / "env.json", code=2).err


def test_a_directive_that_a_chart_puts_into_an_object_is_data(tree):
    helper = '{{- define "config" -}}\n%YAML 1.1\n---\nport: 80\n{{- end }}\n'
    using = config_map_yaml("a", '{config: {{ include "config" . | quote }} }')
    found = tree.write(in_templates({"_config.tpl": helper, "a.yaml": using})).objects()
    assert found["a"]["data"] == {"config": "%YAML 1.1\n---\nport: 80"}
