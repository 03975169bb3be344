import re

import yaml

from tests.drift.bodies import CONTAINER, set_keys, workload
from tests.support.manifests import config_map


def test_json_has_the_documented_shape(app, kubectl, namespace):
    app.apply(workload(), config_map(a="b"), config_map("old"))
    kubectl("set", "image", "deployment/web", "app=app:debug")
    kubectl("delete", "configmap/settings")
    app.declare(workload(), config_map(a="b"))

    report = app.run("diff", "-o", "json", code=1).json
    old, settings, web = report["resources"]
    assert (report["environment"], report["inSync"], report["revision"]) == (f"{namespace}/app", False, None)
    assert [(resource["state"], resource["cause"]) for resource in (old, settings)] == [
        ("orphaned", "git"),
        ("missing", "cluster"),
    ]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", web["fields"][0].pop("time"))
    field = {"path": f"{CONTAINER}.image", "desired": "app:1", "live": "app:debug", "manager": "kubectl-set"}
    assert web == {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "namespace": namespace,
        "name": "web",
        "component": "main",
        "state": "modified",
        "cause": "cluster",
        "fields": [field | {"cause": "cluster", "user": None}],
    }


def test_each_field_says_which_side_moved_and_fail_on_picks_one(app, kubectl):
    def codes():
        return [app.run("diff", "--fail-on", side, code=None).code for side in ("git", "cluster")]

    app.apply(config_map(a="old", b="old"))
    assert codes() == [0, 0]
    app.declare(config_map(a="new", b="old"))
    assert codes() == [1, 0]
    set_keys(kubectl, b="hand")
    assert codes() == [1, 1]
    assert {path: field["cause"] for path, field in app.drifted().items()} == {"data.a": "git", "data.b": "cluster"}
    app.declare(config_map(a="old", b="old"))
    assert codes() == [0, 1]


def test_a_removed_field_names_no_manager(app, kubectl):
    app.apply(config_map(a="git", b="git"))
    set_keys(kubectl, a="null", b="hand")
    removed = app.drifted()["data.a"]
    assert (removed["live"], removed["manager"], removed["time"]) == (None, None, None)
    assert "data.a  (removed; no manager on record)" in app.run("diff", code=1).out


def test_a_config_file_shows_as_a_line_diff_in_every_form(app, kubectl):
    text = "".join(f"line {number}\n" for number in range(20))
    app.apply(config_map(conf=text))
    set_keys(kubectl, conf='"' + text.replace("line 9", "hot fix").replace("\n", "\\n") + '"')
    assert "-hot fix\n+line 9" in app.drifted()["data.conf"]["diff"]
    for form in ("text", "markdown"):
        output = app.run("diff", "-o", form, code=1).out
        assert "-hot fix" in output and "+line 9" in output and "line 15" not in output
    assert "```diff" in output


def test_unchanged_objects_need_no_dry_run_and_no_write(app, kubectl, traffic):
    app.apply(workload(), *(config_map(f"map-{number}", n=str(number)) for number in range(12)))
    set_keys(kubectl, "operator", "map-3", added="text")
    kubectl("rollout", "restart", "deployment/web")
    traffic.clear()
    app.run("diff")
    app.apply()
    assert (traffic.dry_runs, traffic.writes) == ([], [])


def test_base_compares_two_commits_with_no_cluster(cli, repo, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}}

    def commit(password, *bodies):
        return repo.commit({"app.yaml": yaml.safe_dump_all([*bodies, secret | {"stringData": {"key": password}}])})

    base = commit("first-secret", workload(), config_map("old"))
    commit("second-secret", workload("app:2", env=("A",)), config_map("new"))
    cli("diff", repo.path, "--env", "app", "--base", "HEAD")

    result = cli("diff", repo.path, "--env", "app", "--base", base, "-o", "json", code=1)
    assert {
        resource["name"]: [resource["state"], *(field["path"] for field in resource["fields"])]
        for resource in result.json["resources"]
    } == {
        "new": ["missing"],
        "old": ["orphaned"],
        "login": ["modified", "data.key"],
        "web": ["modified", f"{CONTAINER}.env[B]", f"{CONTAINER}.image"],
    }
    assert not re.search("-secret|c2Vjb25k|Zmlyc3Q", result.text)
