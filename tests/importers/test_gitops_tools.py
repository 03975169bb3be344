import pytest

from reconciler.api.environment import Drift
from reconciler.api.objects import ObjectKey
from reconciler.plan.policy import Policy
from reconciler.render.yaml_writer import dump
from tests.importers.conftest import REPO
from tests.support.rendering import Tree

APPLICATION = "{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: a}, spec: %s}"
RELEASE = """
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: a, namespace: team}
spec: %s
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: %s
metadata: {name: s, namespace: team}
spec: %s
"""
GENERATED = """
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: desk, namespace: team}
spec: {path: ./north, sourceRef: {kind: ExternalArtifact, name: desks, namespace: shared}}
---
apiVersion: source.extensions.fluxcd.io/v1beta1
kind: ArtifactGenerator
metadata: {name: split, namespace: shared}
spec:
  sources: [{alias: all, kind: GitRepository, name: library}]
  artifacts: [{name: desks, copy: [%s]}]
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: library, namespace: shared}
spec: {url: "https://git.example/whole.git", ref: {branch: main}}
"""
COPY = "{from: '@all/%s**', to: '@artifact/%s'}"


def test_an_application_is_observed_with_its_values_and_ignore_rules(run_import):
    result = run_import("argocd")
    desk, search = result.named("desk")["spec"], result.named("search")["spec"]
    assert desk["source"] == {"repo": "https://git.example/library.git", "ref": "main"}
    assert desk["target"] == {"namespace": "library", "createNamespace": True}
    assert (desk["drift"]["mode"], desk["autoApprove"], desk["prune"]) == ("observe", True, False)
    policy, key = Policy(Drift.parse(desk["drift"])), ObjectKey("apps", "Deployment", "library", "desk")
    assert policy.ignores(key, ("metadata", "annotations", "library.example/opened"), "kubectl")
    assert policy.ignores(key, ("spec", "paused"), "night-shift")
    assert not policy.ignores(key, ("spec", "paused"), "kubectl")
    assert search["target"]["cluster"] == "branch-office"
    assert search["components"][0]["helm"] == {
        "repo": "oci://registry.example/charts",
        "chart": "search",
        "version": "2.10",
        "releaseName": "search",
        "crds": "apply",
        "values": {"index": {"shards": 4, "language": "en"}, "labels": {"library.example/floor": "2"}},
        "valuesFiles": ["search/values.yaml"],
    }
    assert desk["components"][0]["kustomize"]["namePrefix"] == "test-"


@pytest.mark.parametrize(
    ("name", "value", "values"),
    [
        ("a.b[1].c", "'007'", {"a": {"b": [None, {"c": "007"}]}}),
        ("a", "'{1,x,true}'", {"a": [1, "x", True]}),
        ("a", "'null'", {"a": None}),
        ("a", "1.10", {"a": "1.10"}),
    ],
)
def test_parameters_mean_what_they_mean_to_helm(run_import, name, value, values):
    source = f"{{repoURL: 'https://c.example', chart: c, helm: {{parameters: [{{name: '{name}', value: {value}}}]}}}}"
    result = run_import("app.yaml", APPLICATION % f"{{source: {source}}}")
    assert result.components["a"]["helm"]["values"] == values


def test_flux_resources_find_their_sources_in_other_files(run_import):
    result = run_import("flux")
    desk, search = result.named("desk")["spec"], result.named("search")["spec"]
    assert desk["source"] == {
        "repo": "ssh://git@git.example/library.git",
        "ref": "main",
        "secretRef": {"name": "deploy-key"},
    }
    assert desk["target"] == {"namespace": "library", "serviceAccountName": "deployer"}
    assert desk["components"][0]["kustomize"]["namespace"] == "library"
    assert (desk["interval"], desk["drift"], search["drift"]) == ("5m", {"mode": "observe"}, {"mode": "observe"})
    assert search["components"][0]["helm"]["releaseName"] == "library-search"
    assert search["components"][0]["helm"]["repo"] == "https://charts.example"
    assert "releases.yaml:27: spec.valuesFrom[0]: left out, so the chart renders without" in result.err
    assert "the GitRepository library is not among the files" in run_import("flux/releases.yaml").err


@pytest.mark.parametrize(
    ("copies", "path"),
    [
        ([COPY % ("", "")], "north"),
        ([COPY % ("desks/", "")], "desks/north"),
        ([COPY % ("desks/base/", "base/"), COPY % ("desks/north/", "north/")], "desks/north"),
        ([COPY % ("common/base/", "base/"), COPY % ("desks/north/", "north/")], None),
        ([COPY % ("desks/far-north/", "north/")], None),
        ([COPY % ("desks/north/hall/", "north/hall/")], None),
        (["{from: '@all/desks/**', to: '@artifact/', exclude: ['*.json']}"], None),
        (["7"], None),
    ],
)
def test_a_generated_artifact_is_followed_to_git_if_its_folders_keep_their_places(run_import, copies, path):
    result = run_import("a.yaml", GENERATED % ", ".join(copies))
    followed = {"repo": "https://git.example/whole.git", "ref": "main", "path": path}
    assert (result.spec["source"] == followed) == bool(path)
    assert ("the ExternalArtifact desks cannot be a source" in result.err) != bool(path)


def test_a_plain_folder_may_hold_jsonnet_that_the_application_does_not_mention(run_import):
    result = run_import("app.yaml", APPLICATION % "{source: {repoURL: 'https://g.example/r', path: desk}}")
    assert "spec.source.path: if it holds .jsonnet files, they are not run" in result.err


def test_a_release_takes_its_chart_from_a_registry_or_from_git(run_import):
    reference, registry = (
        "{chartRef: {kind: OCIRepository, name: s}}",
        "{url: 'oci://r.example/c/web', ref: {tag: 1.20}}",
    )
    helm = run_import("a.yaml", RELEASE % (reference, "OCIRepository", registry)).components["main"]["helm"]
    assert helm == {
        "repo": "oci://r.example/c",
        "chart": "web",
        "version": "1.20",
        "releaseName": "a",
        "crds": "create",
    }
    chart = (
        "{chart: {spec: {chart: ./charts/web, valuesFiles: [prod.yaml], sourceRef: {kind: GitRepository, name: s}}}}"
    )
    result = run_import("a.yaml", RELEASE % (chart, "GitRepository", "{url: 'https://g.example/r'}"), namespace="ops")
    assert result.components["main"]["helm"]["valuesFiles"] == ["../../prod.yaml"]
    assert (result.spec["source"]["ref"], result.spec["target"]) == ("master", {"namespace": "team"})
    assert result.named("a")["metadata"]["namespace"] == "ops"


@pytest.mark.parametrize(
    ("settings", "crds"),
    [
        ("", "create"),
        ("install: {crds: CreateReplace}", "create"),
        ("install: {crds: CreateReplace}, upgrade: {crds: CreateReplace}", "apply"),
        ("install: {crds: Skip}", "skip"),
        ("install: {skipCRDs: true}", "skip"),
        ("install: {skipCRDs: true, crds: Create}", "create"),
        ("install: {crds: Skip}, upgrade: {crds: Create}", "create"),
        ("upgrade: {crds: Skip}", "create"),
    ],
)
def test_a_release_keeps_its_way_with_crds(run_import, settings, crds):
    spec = f"{{chartRef: {{kind: OCIRepository, name: s}}, {settings}}}"
    result = run_import("a.yaml", RELEASE % (spec, "OCIRepository", "{url: 'oci://r.example/c/web'}"))
    assert result.components["main"]["helm"]["crds"] == crds
    assert "crds" not in result.err.lower()


def test_an_application_that_skips_crds_still_does(run_import):
    source = "{repoURL: 'https://c.example', chart: c, helm: {skipCrds: true}}"
    assert run_import("app.yaml", APPLICATION % f"{{source: {source}}}").components["a"]["helm"]["crds"] == "skip"


def application(name, path, wave=None, **policy):
    metadata = {"name": name, "annotations": {"argocd.argoproj.io/sync-wave": wave}}
    spec = {"source": {"repoURL": REPO, "path": path}, "syncPolicy": policy}
    return dump([{"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec}])


def test_an_app_of_apps_gives_its_children_in_the_order_of_their_waves(run_import, tmp_path):
    files = {
        "root.yaml": application("root", "apps"),
        "apps/operator.yaml": application("operator", "chart", "-1"),
        "apps/desk.yaml": application("desk", "plain", automated={"prune": True}, syncOptions=["Prune=false"]),
        "apps/search.yaml": application("search", "plain", "0"),
        "apps/report.yaml": application("report", "plain", "10"),
        "chart/Chart.yaml": "name: a",
        "plain/a.yaml": "",
    }
    result = run_import(Tree(tmp_path).write(files).root)
    specs = {resource["metadata"]["name"]: resource["spec"] for resource in result.resources}
    assert {name: spec.get("dependsOn") for name, spec in specs.items()} == {
        "operator": None,
        "desk": ["operator"],
        "search": ["operator"],
        "report": ["desk", "search"],
    }
    assert (specs["desk"]["prune"], specs["desk"]["components"][0]["directory"]) == (False, {"recurse": False})
    assert specs["operator"]["components"][0]["helm"] == {"releaseName": "operator", "crds": "apply"}
    assert "jsonnet" not in result.err


def test_an_application_that_a_kustomization_changes_or_omits_takes_nothing_over(run_import, tmp_path):
    files = {
        f"{name}.yaml": application(name.partition("/")[2], "a") for name in ("one/kept", "one/old", "two/changed")
    }
    files["one/kustomization.yaml"] = "resources: [kept.yaml]"
    files["two/kustomization.yaml"] = "resources: [changed.yaml]"
    files["north/kustomization.yaml"] = "{resources: [../two], patches: [{path: patch.yaml}]}"
    files["north/patch.yaml"] = APPLICATION % "{project: north}"
    result = run_import(Tree(tmp_path).write(files).root, None, "--take-over")
    modes = {
        resource["metadata"]["name"]: resource["spec"].get("drift", {}).get("mode") for resource in result.resources
    }
    assert modes == {"kept": "alert", "old": "observe", "changed": "observe"}


def test_a_renamed_application_is_warned_of_its_own_source_file(run_import, tmp_path):
    Tree(tmp_path).write({"a.yaml": application("a.b", "app"), "app/.argocd-source-a.b.yaml": "kustomize: {}"})
    assert ".argocd-source-a.b.yaml is read by the Environment's name" in run_import(tmp_path).err
