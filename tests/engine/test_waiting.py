import json
import os

from reconciler.demo.child import Child
from tests.support.manifests import config_map, definition, deployment, manifest, service
from tests.support.project import component
from tests.support.waiting import eventually


def test_a_dependent_waits_for_the_crd_that_an_operator_installs_once_it_runs(
    project, kubelet, kubectl, group, tmp_path
):
    kubelet.hold("operator:1")
    project.describe(component("operator"), component("app", dependsOn=["operator"]))
    project.write(deployment("operator", "operator:1"), to="operator")
    project.write(manifest(f"{group}/v1", "Widget", "gadget", size=1))
    with Child(list(map(str, project.command("apply"))), log=tmp_path / "log", env=dict(os.environ)) as apply:
        eventually(lambda: "waits for a kind" in apply.output())
        kubectl("create", "-f", "-", stdin=json.dumps(definition(group)))
        kubectl.until_served(f"widgets.{group}")
        kubelet.release("operator:1")
        assert apply.process.wait(60) == 0, apply.output()
    assert project.names(f"widgets.{group}") == {"gadget"}


def test_a_rollout_under_way_waits_for_a_fix_that_is_snoozed_meanwhile(project, kubelet, kubectl, tmp_path):
    late = {"reconciler.dev/wave": "1"}
    project.deploy(deployment("db"), config_map("app", late, key="old"))
    kubelet.hold("db:2")
    project.write(deployment("db", "db:2"), config_map("app", late, key="new"))
    with Child(list(map(str, project.command("apply"))), log=tmp_path / "log", env=dict(os.environ)) as apply:
        eventually(lambda: "ImagePullBackOff" in apply.output())
        snooze = {"annotations": {"reconciler.dev/snooze-until": "2999-01-01T00:00:00Z"}}
        kubectl("patch", "configmap/app", "-p", json.dumps({"metadata": snooze, "data": {"key": "fix"}}))
        kubelet.release("db:2")
        eventually(lambda: "waits for the snooze" in apply.output())
        assert project.live()["app"]["data"] == {"key": "fix"}
        kubectl("annotate", "configmap/app", "reconciler.dev/snooze-until-")
        assert apply.process.wait(60) == 0, apply.output()
    assert project.live()["app"]["data"] == {"key": "new"}


def test_two_commits_are_compared_without_the_outputs_and_variables_of_a_cluster(project, cli, repo):
    output = {"name": "host", "fromObject": {"kind": "Service", "name": "db", "path": "spec.clusterIP"}}
    project.describe(
        component("db", outputs=[output]),
        component("api", interpolate=True),
        variablesFrom=[{"secretRef": {"name": "keys"}}],
    )
    url = "{{ env.vars.USER }}@{{ components.db.exported.host }}"
    repo.commit({"db/a.json": json.dumps(service("db")), "api/a.json": json.dumps(config_map("api", url=url))})
    repo.commit({"api/a.json": json.dumps(config_map("api", url=f"{url}:5432"))})
    cli("diff", repo.path, "-f", project.file, "--base", "HEAD")
    [changed] = cli("diff", repo.path, "-f", project.file, "--base", "HEAD~1", "-o", "json", code=1).json["resources"]
    assert changed["fields"][0]["desired"] == "<USER>@<db.host>:5432"
