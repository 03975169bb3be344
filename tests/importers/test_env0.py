import json

import pytest


def test_hooks_that_stand_alone_run_around_a_terraform_component(run_import):
    result = run_import("env0/plain")
    before, main, after = result.spec["components"]
    assert (main["type"], main["dependsOn"], after["dependsOn"]) == ("terraform", ["before"], ["main"])
    assert before["variables"] == [{"name": "ENV0_ENVIRONMENT_NAME", "value": "{{ env.name }}"}]
    assert (after["deploy"], after["destroy"]) == (["echo opened"], ["echo closing"])
    assert "env0.yml:9: deploy.steps.terraformPlan.before[0]: a plugin cannot run here" in result.err


@pytest.mark.parametrize(
    ("file", "text", "command"),
    [
        ("terragrunt.hcl", "", "terragrunt apply"),
        ("Pulumi.yaml", "name: a", "pulumi up"),
        ("Chart.yaml", "apiVersion: v2", "helm upgrade"),
        ("stack.yaml", "AWSTemplateFormatVersion: 2010-09-09", "aws cloudformation deploy"),
        ("room.yaml", "apiVersion: v1", "kubectl apply"),
    ],
)
def test_the_folders_files_tell_which_tool_runs_between_the_hooks(run_import, tmp_path, file, text, command):
    (tmp_path / file).write_text(text)
    result = run_import("env0.yml", "deploy: {steps: {setupVariables: {after: [touch ready]}}, onSuccess: [date]}")
    steps = "\n".join(result.components["main"]["deploy"])
    assert steps.index("touch ready") < steps.index(command) < steps.index("date")


def test_a_workflow_becomes_one_graph(run_import):
    components = run_import("env0/workflow").components
    assert (components["catalogue"]["source"]["ref"], components["catalogue"]["path"]) == ("main", "catalogue")
    assert (components["desk"]["dependsOn"], components["desk"]["autoApprove"]) == (["catalogue"], True)


@pytest.mark.parametrize(
    ("hooks", "types"),
    [
        (["aws eks update-kubeconfig --name edge"], ["script", "manifests"]),
        (
            ["curl -o doctl x", "doctl kubernetes cluster kubeconfig save edge", "date"],
            ["script", "script", "manifests"],
        ),
        (["echo $CONFIG > ~/.kube/config"], ["script", "manifests"]),
        (["sed -i s/a/b/ room.yaml", "kubectl config use-context edge"], ["script", "script"]),
        (["echo ENV0_K8S_NAMESPACE=a >> $ENV0_ENV", "oc login edge"], ["script", "script"]),
    ],
)
def test_a_login_gives_the_target(run_import, tmp_path, hooks, types):
    (tmp_path / "room.yaml").write_text("apiVersion: v1")
    flow = {"steps": {"setupVariables": {"after": hooks}}}
    result = run_import("env0.yml", json.dumps({"deploy": flow, "destroy": {"steps": {}}}))
    assert result.spec["target"] == {"kubeconfigFrom": "login.CLUSTER_KUBECONFIG"}
    assert [component.get("type", "manifests") for component in result.spec["components"]] == types


def test_without_a_login_the_cluster_is_not_known(run_import, tmp_path):
    (tmp_path / "room.yaml").write_text("apiVersion: v1")
    assert run_import("env0.yml", "version: 2").err.startswith("warning: env0.yml:1: the flow logs in to no cluster")
