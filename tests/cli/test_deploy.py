import json
import os
import pty
import shutil
import subprocess

import pytest

from tests.support.manifests import config_map, definition, manifest, namespace_named, service
from tests.support.project import component


@pytest.fixture
def bare(project):
    """The arguments that deploy the folder with no Environment file."""
    return project.root / "app", "--env=shop"


def test_apply_diff_and_destroy_work_on_a_bare_folder_even_once_it_is_gone(project, cli, bare):
    project.write(config_map("a"), service("web"))
    cli("diff", *bare, code=1)
    assert "2 created" in cli("apply", *bare).out
    cli("diff", *bare)
    versions = project.versions()
    assert "no object had to change" in cli("apply", *bare).out
    assert project.versions() == versions
    shutil.rmtree(project.root)
    assert "--yes" in cli("destroy", *bare, code=2).err
    assert "2 deleted" in cli("destroy", *bare, "--yes").out
    assert not project.versions()


def test_destroying_an_unknown_name_says_so_and_leaves_no_record(project):
    assert "There is no record" in project.destroy().out
    assert not project.versions()


def test_a_crd_and_a_namespace_come_before_what_needs_them(project, group, other_namespace):
    widget = manifest(f"{group}/v1", "Widget", "one", namespace=other_namespace)
    needed = definition(group), namespace_named(other_namespace), config_map("a")
    assert "size" in project.deploy(widget | {"size": "large"}, *needed, code=2).err
    project.apply(code=2)
    assert not project.names()
    project.deploy(widget | {"size": 1}, *needed)
    project.diff()


def test_force_namespace_deploys_one_folder_as_two_environments(project, cli, bare, other_namespace, kubectl):
    project.write(config_map("a", namespace="named-in-the-file"))
    cli("apply", *bare, "--force-namespace")
    second = (*bare, "--force-namespace", "-n", other_namespace)
    assert "--create-namespace" in cli("apply", *second, code=2).err
    cli("apply", *second, "--create-namespace")
    kubectl("get", "configmap/a", "-n", other_namespace)
    cli("destroy", *second, "--yes")
    assert project.names() == {"a"}


def test_f_takes_a_folder_and_env_picks_from_it(project, cli, kubectl, tmp_path):
    def write(file, name):
        spec = {"components": [component("app", interpolate=True)]}
        (folder / file).write_text(json.dumps(manifest("reconciler.dev/v1alpha1", "Environment", name, spec=spec)))

    (folder := tmp_path / "environments").mkdir()
    write("one.yaml", "one")
    write("two.yaml", "two")
    project.write(config_map("for-{{ env.name }}"))
    cli("apply", project.root, "-f", folder)
    cli("destroy", "-f", folder, "--env=one", "--yes")
    assert kubectl("get", "configmaps", "-l", "reconciler.dev/component", "-oname") == "configmap/for-two\n"
    write("copy.yaml", "two")
    refusal = cli("apply", project.root, "-f", folder, code=2).err
    assert "copy.yaml" in refusal
    assert "two.yaml" in refusal


def test_f_alone_deploys_from_git_and_a_wrong_ref_changes_nothing(project, cli, repo):
    repo.commit({"deploy/app/a.json": json.dumps(config_map("a"))})
    project.describe(component("app"), source={"repo": repo.url, "ref": "nowhere", "path": "deploy"})
    assert "nowhere" in cli("apply", "-f", project.file, code=2).err
    assert not project.versions()
    project.describe(component("app"), source={"repo": repo.url, "path": "deploy"})
    assert len(cli("apply", "-f", project.file, "-ojson").json["revision"]) == 40
    assert project.names() == {"a"}


def test_a_bare_path_refuses_a_record_with_other_components(project, cli, bare):
    project.deploy(config_map("a"))
    assert "Use -f" in cli("apply", *bare, code=2).err
    assert "Use -f" in cli("destroy", *bare, "--yes", code=2).err


def test_a_name_that_the_daemon_manages_is_refused_until_it_is_suspended(project, cli, kubectl):
    kubectl("apply", "--server-side", "--force-conflicts", "-f-", stdin=cli("crds").out)
    kubectl.until_served("environments.reconciler.dev")
    kubectl("create", "-f", project.file)
    assert "reconciler suspend shop" in project.deploy(config_map("a"), code=2).err
    project.destroy(code=2)
    kubectl("patch", "environment/shop", "--type=merge", "-p", '{"spec": {"suspend": true}}')
    project.apply()


def test_an_observing_environment_is_neither_applied_nor_destroyed(project):
    project.deploy(config_map("a"))
    project.describe(component("app"), drift={"mode": "observe"})
    project.deploy(config_map("b"), code=2)
    project.destroy(code=2)
    assert project.names() == {"a"}


@pytest.mark.parametrize(
    ("answer", "annotations", "applied"),
    [(b"y\n", None, {"a"}), (b"n\n", None, set()), (b"n\n", {"helm.sh/hook": "pre-install"}, set())],
    ids=["yes", "no", "no to a mere hook"],
)
def test_on_a_terminal_apply_asks_first_and_names_the_cluster(project, kubectl, answer, annotations, applied):
    project.write(config_map("a", annotations))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    done = subprocess.run(project.command("apply"), stdin=terminal, stdout=terminal, stderr=terminal, timeout=60)
    config = json.loads(kubectl("config", "view", "-o", "json"))
    named = f"{config['clusters'][0]['cluster']['server']} (context {config['current-context']}). Apply it?"
    assert named.encode() in os.read(keyboard, 65536)
    os.close(terminal)
    os.close(keyboard)
    assert done.returncode == (0 if applied else 2)
    assert project.names() == applied
