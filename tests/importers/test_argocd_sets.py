"""ApplicationSets and sync windows, judged by the Environments that come of them."""

import pytest

from reconciler.render.set_values import patched
from tests.importers.conftest import REPO

HERE = "https://kubernetes.default.svc"
BASENAME = "{{ .path.basename }}"
FILES = {
    "apps/desk/config.yaml": "app: desk\nstage: dev",
    "apps/shelf/config.yaml": "app: shelf\nstage: prod",
    "apps/.draft/notes.txt": "",
    "tools/lamp/notes.txt": "",
}
APPLICATION = "apiVersion: argoproj.io/v1alpha1\nkind: Application\n"


def argo(kind, name, spec):
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def app_spec(**changes):
    spec = {
        "project": "default",
        "source": {"repoURL": REPO, "path": "base"},
        "destination": {"server": HERE, "namespace": "shop"},
        "syncPolicy": {"automated": {"prune": True, "selfHeal": True}},
    }
    return patched(spec, changes)


def app_set(name, *generators, app=None, **spec):
    template = {"metadata": {"name": name}, "spec": app_spec(**app or {})}
    return argo(
        "ApplicationSet", "all", {"goTemplate": True, "generators": list(generators), "template": template} | spec
    )


def git(kind, *patterns, **settings):
    """A pattern that starts with ! excludes."""
    entries = [{"path": pattern.lstrip("!"), "exclude": pattern[0] == "!"} for pattern in patterns]
    return {"git": {"repoURL": REPO, kind: entries} | settings}


def listed(key, *values):
    return {"list": {"elements": [{key: value} for value in values]}}


def matrix(*generators):
    return {"matrix": {"generators": list(generators)}}


def merge(*generators):
    return {"merge": {"mergeKeys": ["app"], "generators": list(generators)}}


def selecting(generator, key, operator, *values):
    return generator | {"selector": {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}}


def pulls(**settings):
    github = {"owner": "town", "repo": "library", "tokenRef": {"secretName": "host", "key": "token"}}
    return {"pullRequest": {"github": github | {"labels": ["preview"]}} | settings}


FOLDERS, CONFIGS = git("directories", "apps/*"), git("files", "apps/*/config.yaml")
OVERRIDE = {"list": {"elements": [{"app": "desk", "stage": "qa"}, {"app": "none", "stage": "qa"}]}}
HEAD = {"repoURL": "https://github.com/town/library.git", "targetRevision": "{{ .head_sha }}"}
PREVIEW = {"source": HEAD, "destination": {"namespace": "pr-{{ .number }}"}}


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (app_set(BASENAME, FOLDERS), "desk shelf"),
        (app_set("{{path[0]}}-{{path.basename}}", FOLDERS, goTemplate=False), "apps-desk apps-shelf"),
        (app_set(BASENAME, git("directories", "apps/**", "!apps/s*")), "desk"),
        (app_set(BASENAME, git("directories", "apps/*", "./tools/*", "tools/*/", "apps/.d*")), "desk shelf"),
        (app_set(BASENAME, FOLDERS, git("directories", "tools/*")), "desk lamp shelf"),
        (app_set("{{ .app }}-{{ .stage }}", CONFIGS), "desk-dev shelf-prod"),
        (app_set("{{ .x.path.basename }}", git("directories", "tools/*", pathParamPrefix="x")), "lamp"),
        (app_set(BASENAME + "-{{ .n }}", matrix(listed("n", "a", "b"), FOLDERS)), "desk-a desk-b shelf-a shelf-b"),
        (
            app_set(BASENAME, matrix(listed("top", "apps", "tools"), git("directories", "{{.top}}/*"))),
            "desk lamp shelf",
        ),
        (
            app_set(
                "{{values.both}}",
                matrix(listed("n", "a"), git("directories", "tools/*", values={"both": "{{n}}-{{path.basename}}"})),
                goTemplate=False,
            ),
            "a-lamp",
        ),
    ],
)
def test_a_set_keeps_reading_git(import_tree, given, names):
    result = import_tree([given], FILES)
    assert sorted(result.environments()) == names.split()
    assert "in Git today" not in result.err
    assert all(resource["spec"]["template"]["spec"]["adoptFrom"] == ["argocd"] for resource in result.sets)


@pytest.mark.parametrize(
    ("given", "more", "names"),
    [
        (app_set("{{ .path.basename | trunc 2 }}", FOLDERS), {}, "de sh"),
        (app_set("{{ .path.basenameNormalized }}", FOLDERS), {"apps/Old_Map/x": ""}, "desk old-map shelf"),
        (app_set("{{ .app }}", selecting(CONFIGS, "stage", "NotIn", "prod")), {}, "desk"),
        (app_set(BASENAME, selecting(FOLDERS, "path.segments.1", "NotIn", "desk")), {}, "shelf"),
        (app_set("{{ .app }}-{{ .stage }}", merge(CONFIGS, OVERRIDE)), {}, "desk-qa shelf-prod"),
        (app_set("{{ .app }}-{{ .stage }}", matrix(CONFIGS, listed("stage", "x"))), {}, "desk-dev shelf-prod"),
        (app_set("{{ .app }}", CONFIGS), {"apps/desk/config.yaml": "[{app: a}, {app: b}]"}, "a b shelf"),
        (app_set("{{ .app }}", CONFIGS), {"apps/a/b/config.yaml": "app: deep"}, "deep desk shelf"),
        (app_set("{{ .app }}", git("files", "apps/**/config.yaml")), {"apps/config.yaml": "app: top"}, "desk shelf"),
        (app_set("{{ .app }}", git("files", "apps/*/config.yaml", "!*/config.yaml", "a/*")), {"a/b": "app: b"}, "b"),
    ],
)
def test_what_a_set_would_get_wrong_is_listed_from_the_checkout(import_tree, given, more, names):
    result = import_tree([given], FILES | more)
    assert sorted(result.environments()) == names.split()
    assert "lists what is in Git today" in result.err


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (app_set("a", {"scmProvider": {}}), "no generator like scmProvider"),
        (app_set("a", {"pullRequest": {"bitbucket": {}}}), "only the pull requests of"),
        (app_set("", FOLDERS), "should be a map with a name"),
        (app_set("a", listed("n", "1", "2")), "2 items have the name a"),
        (app_set("{{ .app }}", merge(listed("app", "a", "a"), OVERRIDE)), "2 items have the merge key"),
        (app_set("{{ .typo }}", listed("n", "a")), "no value for .typo"),
        (app_set("{{typo}}", listed("n", "a"), goTemplate=False), "no value for {{typo}}"),
        (app_set("{{ .name | sha1sum }}", {"clusters": {}}), "the function sha1sum"),
        (app_set("{{ .name }}", selecting({"clusters": {}}, "name", "In", "a")), "cannot select"),
        (
            app_set("{{ .app }}", CONFIGS, app={"destination": {"server": "{{ .url }}"}}),
            "from an address, and its files",
        ),
        (
            app_set(
                BASENAME, FOLDERS, app={"source": {"path": "{{ .path.path }}", "helm": {"valueFiles": ["/a.yaml"]}}}
            ),
            "the way from a chart",
        ),
    ],
)
def test_what_cannot_be_carried_is_named(import_tree, given, cause):
    assert cause in import_tree([given], code=2).err


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        (app_set(BASENAME, FOLDERS, strategy={"type": "RollingSync"}), "all items deploy at once"),
        (app_set(BASENAME, FOLDERS, syncPolicy={"applicationsSync": "create-only"}), "also updates"),
        (app_set("{{ .app }}", git("files", "elsewhere/**/config.yaml")), "match other files"),
        (app_set("{{ .app }}", CONFIGS, app={"source": {"helm": {"values": "debug: {{ .debug }}"}}}), "as text"),
        (app_set("pr-{{ .number }}", pulls(filters=[{"branchMatch": "a"}]), app=PREVIEW), "more pull requests"),
        (app_set("pr-{{ .branch_slug }}", pulls(), app=PREVIEW), "branch_slug"),
        (app_set("pr-{{ .number }}", pulls(), app={"source": HEAD}), "a namespace of its own, not shop"),
        (
            app_set("pr-{{ .number }}", pulls(), app=PREVIEW | {"source": HEAD | {"targetRevision": "main"}}),
            "not those of main",
        ),
    ],
)
def test_a_set_that_would_deploy_something_else_only_observes(import_tree, given, warning):
    result = import_tree([given], FILES)
    assert warning in result.warnings
    assert result.template["drift"] == {"mode": "observe"}


def test_items_that_differ_in_more_than_text_keep_their_settings(import_tree):
    elements = [{"n": "a", "prune": True}, {"n": "b", "prune": True}, {"n": "c", "prune": False}]
    patch = "spec: {project: other, syncPolicy: {automated: {prune: {{ .prune }} } } }"
    result = import_tree([app_set("{{ .n }}", {"list": {"elements": elements}}, templatePatch=patch)])
    assert {name: spec.get("prune", True) for name, spec in result.environments().items()} == {
        element["n"]: element["prune"] for element in elements
    }
    assert "spec.project" not in result.err
    assert "--cascade=orphan" in result.err


def test_the_clusters_include_argo_cds_own_unless_they_are_selected(import_tree):
    remote = {"destination": {"server": "{{ .server }}"}}
    result = import_tree([app_set("{{ .name }}-desk", {"clusters": {}}, app=remote)])
    assert result.named("all")["spec"]["template"]["spec"]["target"]["cluster"] == "{{ each.cluster.name }}"
    assert result.named("in-cluster-desk")["spec"]["target"] == {"namespace": "shop"}

    clusters = {"clusters": selecting({}, "tier", "NotIn", "{{ .tier }}")}
    result = import_tree([app_set("{{ .name }}-desk", matrix(listed("tier", "prod"), clusters), app=remote)])
    assert result.spec["each"] == [{"clusters": selecting({}, "tier", "NotIn", "prod")["selector"]}]


@pytest.mark.parametrize(
    ("policy", "prunes", "deletion"),
    [
        ({}, True, None),
        ({"preserveResourcesOnDeletion": True}, True, "keep"),
        ({"applicationsSync": "create-update"}, False, None),
    ],
)
def test_previews_delete_no_more_than_argo_cd(import_tree, policy, prunes, deletion):
    result = import_tree([app_set("pr-{{ .number }}", pulls(), app=PREVIEW, syncPolicy=policy)])
    assert result.spec["each"][0]["pullRequests"]["labels"] == ["preview"]
    assert (result.spec.get("prune", True), result.template.get("deletionPolicy")) == (prunes, deletion)
    assert "adoptFrom" not in result.template


def test_paths_that_hold_an_items_value_are_kept_as_written(import_tree):
    helm = {"valueFiles": ["gone.yaml", f"{BASENAME}.yaml"], "ignoreMissingValueFiles": True}
    result = import_tree([app_set(BASENAME, FOLDERS, app={"source": {"helm": helm}})], FILES | {"base/Chart.yaml": ""})
    assert result.environments()["desk"]["components"][0]["helm"]["valuesFiles"] == ["desk.yaml"]

    result = import_tree([app_set(BASENAME, FOLDERS, app={"source": {"path": "{{ .path.path }}/../base"}})])
    assert result.environments()["desk"]["components"][0]["path"] == "apps/desk/../base"


def test_the_folders_of_the_items_are_looked_into(import_tree):
    given = app_set(BASENAME, FOLDERS, app={"source": {"path": "{{ .path.path }}"}})
    result = import_tree([given], FILES | {"apps/desk/child.yaml": APPLICATION, "apps/shelf/main.jsonnet": ""})
    assert "Application.argoproj.io" in result.template["components"][0]["excludeKinds"]
    assert ".jsonnet" in result.warnings


def test_an_exported_application_of_a_set_is_not_imported_twice(import_tree):
    child = argo("Application", "desk", app_spec())
    child["metadata"]["ownerReferences"] = [{"kind": "ApplicationSet", "name": "all"}]
    assert sorted(import_tree([child, app_set(BASENAME, FOLDERS)], FILES).environments()) == ["desk", "shelf"]


def project(name="default", **window):
    return argo(
        "AppProject", name, {"syncWindows": [{"kind": "deny", "schedule": "0 22 * * *", "duration": "1h"} | window]}
    )


@pytest.mark.parametrize(
    ("window", "holds"),
    [
        ({"applications": ["d*"]}, True),
        ({"applications": ["{shelf,desk}"]}, True),
        ({"applications": ["shelf"], "namespaces": ["shop"]}, True),
        ({"applications": ["shelf"], "namespaces": ["shop"], "andOperator": True}, False),
        ({"applications": ["desk"], "clusters": ["https://*.svc"], "andOperator": True}, True),
        ({"name": "other", "applications": ["*"]}, False),
        ({"andOperator": True}, False),
    ],
)
def test_a_window_goes_to_the_applications_that_it_selects(import_tree, window, holds):
    result = import_tree([project(**window), argo("Application", "desk", app_spec())])
    expected = [{"kind": "deny", "schedule": "0 22 * * *", "duration": "1h", "timeZone": "UTC"}]
    assert result.spec.get("windows") == (expected if holds else None)
    assert ("selects no Application" in result.err) != holds


@pytest.mark.parametrize(
    ("pattern", "holds", "warns"),
    [
        ("*", True, False),
        ("*-prod", True, False),
        ("*-dev", False, False),
        ("desk-*", False, True),
        ("z*", False, True),
    ],
)
def test_a_window_for_some_of_a_sets_items_is_a_warning(import_tree, pattern, holds, warns):
    result = import_tree([project(applications=[pattern]), app_set(f"{BASENAME}-prod", FOLDERS)], FILES)
    assert ("windows" in result.template, "only some" in result.warnings) == (holds, warns)


@pytest.mark.parametrize(
    ("theirs", "ours"), [("0 9 ? * MON", "0 9 * * MON"), ("0 9 */2 * 1", "0 9 1-31/2 * 1"), ("0 9 */2 * *",) * 2]
)
def test_a_schedule_keeps_its_days(import_tree, theirs, ours):
    window = project(applications=["*"], schedule=theirs)
    assert import_tree([window, argo("Application", "desk", app_spec())]).spec["windows"][0]["schedule"] == ours
