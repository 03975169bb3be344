"""What the daemon does around runs. No Job's steps run here, for want of a node: tests/system has that."""

import json

from reconciler.demo import tools
from tests.support.daemon import Daemon
from tests.support.manifests import manifest
from tests.support.pods import Kubelet
from tests.support.project import Project, component
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


def test_a_failed_script_is_tidied_up_after_a_crash_and_runs_again_only_on_sync(
    crds, control_plane, namespace, kubectl, cli, tmp_path
):
    def left(kinds):
        return kubectl("get", kinds, "-l", "reconciler.dev/run", "-o", "name").split()

    spec = {
        "interval": "1s",
        "autoApprove": True,
        "components": [{"name": "job", "type": "script", "deploy": ["false"]}],
    }
    flags = ("--watch-namespace", namespace, "--helper-image=helper:1")
    with (
        Proxy(control_plane, tmp_path) as proxy,
        Kubelet(control_plane.kubeconfig, namespace) as kubelet,
        Daemon(proxy.kubeconfig, namespace, tmp_path, *flags) as daemon,
    ):
        kubelet.fail("helper:1")
        proxy.rule = lambda method, path: 500 if method == "POST" and "/configmaps" in path else None
        env = daemon.create("app", spec)
        env.until(Synced="RunFailed")
        daemon.stop()
        assert left("jobs") and left("secrets") and not left("configmaps")

        proxy.rule = None
        daemon.start()
        eventually(lambda: not left("jobs,secrets"))
        assert "failed" in cli("logs", "app", "job", code=None).out
        daemon.after_reconciles("sync")
        assert len(kubelet.job_order) == 1

        env.patch(requests={"sync": {"id": "again"}})
        eventually(lambda: len(kubelet.job_order) == 2)
        env.until(lambda status: status["requests"]["sync"] == "again", Synced="RunFailed")


def test_drift_is_unknown_until_the_search_for_a_scripts_objects_is_complete(
    daemon, control_plane, cli, kubectl, monkeypatch, tmp_path
):
    job = {"name": "job", "type": "script", "deploy": ["true"]}
    project = Project(tmp_path, cli, kubectl)
    project.write()
    project.describe(job)
    with Proxy(control_plane, tmp_path) as proxy, monkeypatch.context() as patched:
        patched.setenv("KUBECONFIG", str(proxy.kubeconfig))
        proxy.rule = lambda method, path: 500 if "/podtemplates?" in path else None
        project.apply()
    env = daemon.create(project.owner.name, {"autoApprove": True, "components": [job]})
    env.until(Synced=True, Drifted="NotChecked")
    env.patch(requests={"sync": {"id": "again"}})
    env.until(Drifted=False)


def test_a_stop_that_never_started_is_given_up_and_drift_is_unknown_while_one_runs(
    crds, control_plane, namespace, cli, kubectl, tmp_path
):
    labels = "reconciler.dev/environment-id=$RECONCILER_ENVIRONMENT_ID reconciler.dev/component=job"
    # Created empty, so that the server tracks no writer of it.
    steps = ["kubectl create configmap made", f"kubectl label configmap made {labels}"]
    steps.append("""kubectl patch configmap made -p '{"data": {"a": "1"}}'""")
    job, project = {"name": "job", "type": "script", "deploy": steps, "stop": ["true"]}, Project(tmp_path, cli, kubectl)
    project.write()
    project.describe(job)
    project.apply()
    flags = ("--watch-namespace", namespace, "--helper-image=helper:1")
    with Proxy(control_plane, tmp_path) as proxy, Daemon(proxy.kubeconfig, namespace, tmp_path, *flags) as daemon:
        proxy.rule = lambda method, path: 403 if method == "POST" and "/jobs" in path else None
        env = daemon.create(project.owner.name, {"autoApprove": True, "components": [job]})
        env.until(Synced=True, Drifted=False)
        env.patch(stopped=True)
        env.until(Ready="Forbidden", Drifted="Unknown")

        env.patch(stopped=False)
        env.until(Ready=True, Drifted=False)
        kubectl("patch", "configmap", "made", "-p", json.dumps({"data": {"a": "2"}}))
        env.until(Drifted=True)

        proxy.rule = None
        kubectl("patch", "configmap", "made", "-p", json.dumps({"data": {"a": "1"}}))
        env.patch(stopped=True)
        eventually(lambda: kubectl("get", "jobs", "-o", "name"))
        env.patch(suspend=True)
        env.until(Drifted="NotChecked")
        assert "its stop has not ended" in env.message("Drifted")


def test_a_state_outlives_an_environment_that_is_kept(start_daemon, kubectl, cli, repo, tmp_path):
    tools.put_on_path("runs")
    revision, file = repo.commit({"infra/main.tf": 'resource "terraform_data" "db" {}'}), tmp_path / "app.json"
    spec = {"source": {"repo": repo.url}, "components": [component("infra", type="terraform")]}
    file.write_text(json.dumps(manifest("reconciler.dev/v1alpha1", "Environment", "app", spec=spec)))
    cli("apply", "-f", file)
    (state,) = kubectl.json("secrets", "-l", "tfstate=true")["items"]
    with start_daemon() as daemon:
        env = daemon.create("app", spec)
        env.until_applied(revision)
        kubectl("delete", "environment", "app")
        eventually(lambda: daemon.get("/healthz")[0] and env.metric("reconciler_drifted_resources") is None)
    assert kubectl.json("secrets", "-l", "tfstate=true")["items"] == [state]
    assert "ownerReferences" not in state["metadata"]


def test_a_teardown_says_which_state_it_leaves_for_want_of_a_record(daemon, cli, kubectl, tmp_path):
    tools.put_on_path("runs")
    project, infra = Project(tmp_path, cli, kubectl), component("infra", type="terraform")
    project.write(to="infra")
    (project.root / "infra" / "main.tf").write_text('resource "terraform_data" "db" { count = 2 }')
    project.describe(infra)
    project.apply()
    project.lose_record()
    assert "It lists 2 resources" in project.destroy().out

    source = {"repo": (tmp_path / "never-read").as_uri()}
    env = daemon.create(project.owner.name, {"source": source, "components": [infra], "teardown": True})
    (note,) = env.until(Synced="TornDown")["notes"]
    assert "apply infra, then destroy it" in note
    assert "kept: the Terraform state of infra" in cli("status", project.owner.name).out
    kubectl("delete", "environment", project.owner.name)

    project.apply()
    assert "is not destroyed" not in project.destroy().text
    assert not kubectl.json("secrets", "-l", "tfstate=true")["items"]
