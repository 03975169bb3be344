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
