import subprocess

import pytest

from tests.support.manifests import config_map, definition, deployment, job, manifest, pod_spec
from tests.support.project import component
from tests.support.waiting import eventually


def test_a_cycle_is_shown(project):
    project.describe(component("a", dependsOn=["b"]), component("b", variables=[{"name": "X", "valueFrom": "a.x"}]))
    assert "a -> b -> a" in project.apply(code=2).err


def test_an_unknown_name_gets_the_nearest_offered(project):
    project.describe(component("api", dependsOn=["databse"]), component("database"))
    assert "Did you mean database?" in project.apply(code=2).err
    project.describe(component("database"))
    assert "Did you mean database?" in project.apply("--only=databse", code=2).err


@pytest.fixture
def stuck_db(project, kubelet):
    kubelet.hold("db:1")
    project.write(deployment("db", "db:1"), to="db")
    for name in ("api", "web", "docs"):
        project.write(config_map(name), to=name)
    return component("api", dependsOn=["db"]), component("web", dependsOn=["api"]), component("docs")


def test_an_unhealthy_component_blocks_only_its_dependents_until_it_recovers(project, kubelet, stuck_db):
    project.describe(component("db", timeout="1s"), *stuck_db)
    assert "db is not healthy after 1 s" in project.apply(code=2).err
    assert project.names() == {"docs"}
    kubelet.release("db:1")
    project.describe(component("db"), *stuck_db)
    project.apply()
    assert project.names() == {"docs", "api", "web"}


def test_wait_false_frees_the_dependents(project, stuck_db):
    project.describe(component("db", wait=False), *stuck_db)
    project.apply()
    assert project.names() == {"docs", "api", "web"}


def test_a_component_that_cannot_be_rendered_blocks_only_its_dependents(project, stuck_db):
    project.describe(component("db", path="nowhere"), *stuck_db)
    assert "nowhere" in project.apply(code=2).err
    assert project.names() == {"docs"}


def test_one_invalid_object_blocks_every_component(project):
    project.describe(component("app"), component("other"))
    project.write(config_map("fine"), to="other")
    assert "colour" in project.deploy(config_map("bad") | {"colour": "red"}, code=2).err
    assert not project.versions()


def test_an_object_may_need_another_of_the_same_plan(project):
    pod = manifest("v1", "Pod", "runner", spec=pod_spec("app:1", serviceAccountName="runner"))
    project.deploy(pod, manifest("v1", "ServiceAccount", "runner"))
    assert project.names("pods") == {"runner"}


def test_a_component_may_use_a_kind_that_its_dependency_defines(project, group):
    project.describe(component("app", dependsOn=["kinds"]), component("kinds"))
    project.write(definition(group), to="kinds")
    project.deploy(manifest(f"{group}/v1", "Widget", "one", size=1))
    project.diff()


def test_moving_an_object_and_renaming_a_component_delete_nothing(project):
    def identities():
        return {name: live["metadata"]["uid"] for name, live in project.live().items()}

    project.describe(component("app", destroyProtection=True), component("other"))
    project.write(config_map("b"), config_map("moving"), to="other")
    project.deploy(config_map("a"))
    before = identities()
    project.write(config_map("b"), to="other")
    project.deploy(config_map("a"), config_map("moving"))
    project.describe(component("renamed", path="app"), component("other"))
    project.apply()
    assert identities() == before
    assert project.live()["moving"]["metadata"]["labels"]["reconciler.dev/component"] == "renamed"
    assert "destroyProtection" not in project.apply().out


def test_an_object_that_moves_into_a_skipped_component_is_not_pruned(project):
    project.describe(component("app"), component("other"))
    project.write(config_map("b", key="value"), to="other")
    project.deploy(config_map("a", key="value"), config_map("moving", key="value"))
    project.write(config_map("a", key="new"))
    project.write(config_map("b", key="new"), config_map("moving", key="value"), to="other")
    project.apply("--only=app")
    assert {name: body["data"]["key"] for name, body in project.live().items()} == {
        "a": "new",
        "b": "value",
        "moving": "value",
    }


def test_a_component_that_leaves_the_list_is_pruned(project):
    project.describe(component("app"), component("other"))
    project.write(config_map("b"), to="other")
    project.deploy(config_map("a"))
    project.describe(component("app"))
    project.apply("--only=app")
    assert project.names() == {"a", "b"}
    project.apply()
    assert project.names() == {"a"}


def test_independent_components_do_not_wait_for_each_other(project, kubelet):
    kubelet.hold("job:1")
    project.describe(component("one"), component("two"))
    for name in ("one", "two"):
        project.write(job(name, {"helm.sh/hook": "pre-install"}), to=name)
    with subprocess.Popen(project.command("apply")) as process:
        try:
            eventually(lambda: kubelet.runs == {"one": 1, "two": 1})
        finally:
            kubelet.release("job:1")
    assert process.returncode == 0
