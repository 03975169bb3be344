import shutil

import pytest

from reconciler.render.helm import prepare, prepare_chart
from reconciler.render.interpolate import Scope
from tests.support.charts import FIXTURES, StatedCluster, chart_request, data_of, write_chart

SETTINGS = {"valuesFiles": ["../prod.yaml"]}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "checkout"
    dependency = {"name": "lib", "version": "1.x", "repository": "file://../lib"}
    write_chart(root / "app", {".helmignore": "*.bak"}, dependencies=[dependency])
    write_chart(root / "lib")
    (root / "prod.yaml").write_text("name: '{{ env.name }}'")
    return root


def digest(root, helm=SETTINGS, **fields):
    return prepare_chart(chart_request(root, helm=helm, **fields)).digest


def serving(*extra):
    return StatedCluster(served=[*StatedCluster().served, *extra])


def test_the_digest_ignores_location_unrelated_files_and_upgrades(root, tmp_path):
    moved = shutil.copytree(root, tmp_path / "elsewhere")
    (moved / "unrelated.yaml").write_text("a: b")
    (moved / "app/notes.bak").write_text("ignored")
    assert digest(moved, upgrade=True) == digest(root)


@pytest.mark.parametrize("file", ["app/templates/main.yaml", "app/data.txt", "lib/values.yaml", "prod.yaml"])
def test_any_file_that_is_read_changes_the_digest(root, file):
    before = digest(root)
    (root / file).write_text("changed: true")
    assert digest(root) != before


def test_every_setting_changes_the_digest(root, monkeypatch):
    digests = [
        digest(root),
        digest(root, SETTINGS | {"values": {"a": 1}}),
        digest(root, SETTINGS | {"releaseName": "other"}),
        digest(root, namespace="other"),
        digest(root, cluster=StatedCluster()),
        digest(root, scope=Scope({"env": {"name": "dev"}})),
        digest(root, scope=Scope({"env": {"name": "prod"}})),
    ]
    monkeypatch.setattr(prepare, "tool_version", lambda _: "v9")
    assert len({*digests, digest(root)}) == len(digests) + 1


def test_what_runs_is_what_was_digested(root):
    prepared = prepare_chart(chart_request(root))
    write_chart(root / "app", version="2.0.0")
    assert data_of(chart_request(root)) == {"version": "2.0.0"}
    assert {manifest.body["data"]["version"] for manifest in prepared.run().manifests} == {"1.0.0"}


@pytest.mark.parametrize(
    ("template", "noticed"),
    [
        ("{{ .Capabilities.KubeVersion }}", set()),
        ("# .Capabilities.APIVersions\n{{- /* {{ .Capabilities.APIVersions }} */}}", set()),
        ('{{ if $.Capabilities.APIVersions.Has "a.example/v1" }}{{ end }}', {"a.example/v1"}),
        ('{{ print "}}" (.Capabilities.APIVersions.Has `a.example/v1`) }}', {"a.example/v1"}),
        ("{{ .Capabilities.APIVersions.Has .Values.api }}", {"a.example/v1", "b.example/v1"}),
        ("{{ range .Capabilities.APIVersions }}{{ end }}", {"a.example/v1", "b.example/v1"}),
    ],
)
@pytest.mark.parametrize("where", ["subchart", "values"])
def test_only_apis_that_the_chart_can_notice_change_the_digest(root, template, noticed, where):
    settings = {"values": {"extra": template}} if where == "values" else {}
    if where == "subchart":
        (root / "lib/templates/_helpers.tpl").write_text(template)
    before = digest(root, settings, cluster=serving())
    added = ("a.example/v1", "b.example/v1")
    assert {api for api in added if digest(root, settings, cluster=serving(api)) != before} == noticed


def test_the_clusters_version_counts_only_for_a_chart_that_can_notice_it(root):
    def notices():
        return digest(root, cluster=StatedCluster("v1.33.0")) != digest(root, cluster=StatedCluster("v1.34.0"))

    assert not notices()
    write_chart(root / "app", kubeVersion=">=1.30")
    assert notices()
    write_chart(root / "app", {"templates/main.yaml": "{{ .Capabilities.KubeVersion.Minor }}"})
    assert notices()


def test_installing_its_own_crds_does_not_change_a_charts_digest():
    before, after = serving(), serving("charts.example/v1", "charts.example/v1/Widget")
    assert digest(FIXTURES, {}, path="widgets", cluster=before) == digest(FIXTURES, {}, path="widgets", cluster=after)


@pytest.mark.parametrize(
    ("template", "causes"),
    [
        ("", set()),
        ('{{ .Files.Get "conf/a.ini" }}', {"conf/a.ini"}),
        ('{{ (.Files.Glob "conf/**").AsConfig }}', {"conf/a.ini", "conf/b.ini"}),
        ('{{ .Files.Get "README.md" }}', {"README.md"}),
        ("{{ .Files.Get .Values.file }}", {"conf/a.ini", "conf/b.ini", "run.sh"}),
    ],
)
def test_only_files_that_the_chart_renders_from_are_a_cause(tmp_path, template, causes):
    chart, found = write_chart(tmp_path / "app", {"templates/_files.tpl": template}), set()
    others = ("README.md", "values-dev.yaml", "templates/NOTES.txt", "conf/a.ini", "conf/b.ini", "run.sh")
    for name in (*others, "values.yaml", "templates/_more.tpl"):
        before = prepare_chart(chart_request(tmp_path)).cause()
        (chart / name).parent.mkdir(exist_ok=True)
        (chart / name).write_text("changed: true")
        found |= {name} if prepare_chart(chart_request(tmp_path)).cause() != before else set()
    assert found == causes | {"values.yaml", "templates/_more.tpl"}
