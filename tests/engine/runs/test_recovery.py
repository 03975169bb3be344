"""Scripts and Terraform lose track of nothing that they made. A folder stands for the cloud."""

import base64
import json
import os
import signal
import subprocess

import pytest

from reconciler.api import times
from reconciler.api.environment import EnvironmentSpec
from reconciler.demo import tools
from reconciler.record.ledger import Ledger
from reconciler.record.runs import ModuleState
from reconciler.runners.local import LocalRunner
from tests.support.project import component
from tests.support.waiting import eventually


@pytest.fixture
def cloud(tmp_path):
    tools.put_on_path("runs")
    (tmp_path / "cloud").mkdir()
    return tmp_path / "cloud"


def write_module(project, cloud, arguments="", more=""):
    (project.root / "db").mkdir(exist_ok=True)
    (project.root / "db/main.tf").write_text(f"""
resource "terraform_data" "db" {{
  {arguments}
  provisioner "local-exec" {{ command = "mktemp -p {cloud}" }}
}}
{more}""")


def test_a_state_that_cannot_be_saved_is_kept_and_pushed_before_anything_runs(project, cli, cloud, tmp_path):
    project.write()
    project.describe(component("db", type="terraform"))
    write_module(project, cloud, 'triggers_replace = file("../blob")')
    (project.root / "blob").write_bytes(base64.b64encode(os.urandom(1_200_000)))
    assert "a Secret holds 1 MiB. Nothing was applied" in project.apply(code=2).err
    assert not list(cloud.iterdir())

    unforeseen = """triggers_replace = timestamp() == "" ? "" : file("../blob")"""
    write_module(project, cloud, unforeseen)
    assert "reconciler state pull shop db" in project.apply(code=2).err
    assert "(push) failed" in project.apply(code=2).err
    assert "could not be saved" in project.diff(code=2).text
    assert len(json.loads(cli("state", "pull", "shop", "db").out)["resources"]) == 1

    backend = f'terraform {{\n backend "local" {{ path = "{tmp_path}/own.tfstate" }}\n}}'
    write_module(project, cloud, "lifecycle { ignore_changes = all }", backend)
    project.apply()
    assert len(list(cloud.iterdir())) == 1
    assert "no unsaved state" in cli("state", "pull", "shop", "db", code=2).err

    (tmp_path / "own.tfstate").unlink()
    assert "its state is empty, though it has been applied" in project.destroy(code=2).err
    with Ledger(store := project.store(), store.load()) as ledger:  # As a record before version 3 has it.
        ledger.note_runs("db", ledger.runs("db").model_copy(update={"state": ModuleState()}))
    assert "its state is empty, though it has been applied" in project.destroy(code=2).err
    cli("state", "discard", "shop", "db", "--yes")
    project.destroy()


def test_another_workspace_or_backend_is_not_taken_for_an_empty_state(project, cloud, kubectl, tmp_path, monkeypatch):
    project.write()
    project.describe(component("db", type="terraform"), timeout=EnvironmentSpec.model_fields["timeout"].default)
    write_module(project, cloud)
    start, limits = LocalRunner.start, {}

    def noting(runner, key, run):
        limits[key.action] = run.timeout, run.grace
        start(runner, key, run)

    monkeypatch.setattr(LocalRunner, "start", noting)
    project.apply()
    assert limits["apply"] == (3 * 3600, 3600) and max(limits["plan"]) < 3600
    write_module(project, cloud, more=f'terraform {{\n backend "local" {{ path = "{tmp_path}/own.tfstate" }}\n}}')
    assert "lists its resources" in project.apply(code=2).err
    assert len(list(cloud.iterdir())) == 1

    write_module(project, cloud)
    monkeypatch.setenv("TF_WORKSPACE", "other")
    monkeypatch.setenv("TF_CLI_ARGS_plan", "-target=terraform_data.other")
    assert "terraform_data.db" in project.destroy().out
    assert not kubectl.json("secrets", "-l", "tfstate=true")["items"]


def script(cloud, *more):
    steps = {"deploy": [f"ID=db-7; touch {cloud}/$ID; {more[0]}", *more[1:]], "destroy": [f'rm -f "{cloud}/$ID"']}
    return {"name": "db", "type": "script", "exportVariables": ["ID"], **steps}


def test_a_destroy_gets_what_a_failed_deploy_exported_and_never_an_empty_id(project, cloud):
    project.write()
    project.describe(script(cloud, "") | {"deploy": ["ID=$(false)"]})
    project.apply(code=2)
    assert "read $ID, which no deploy got as far as exporting" in project.destroy(code=2).err
    project.describe(script(cloud, "false"))
    project.apply(code=2)
    project.destroy()
    assert not list(cloud.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_that_is_stopped_loses_no_export(project, cloud, monkeypatch, ending):
    project.write()
    project.describe(script(cloud, "sleep 60"))
    with subprocess.Popen(project.command("apply")) as stopped:
        eventually(lambda: list(cloud.iterdir()) and project.store().load().runs["db"].phase == "Running", timeout=90)
        eventually(lambda: (store := project.store()).load() and not store.locked_by)
        stopped.send_signal(ending)
    assert bool(project.store().load().runs["db"].unfinished) == (ending == signal.SIGTERM)
    monkeypatch.setattr(times, "age", lambda _: 3600)  # Its claim on the run has lapsed.
    project.destroy()
    assert not list(cloud.iterdir())
