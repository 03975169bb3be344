"""Script components through the CLI, whose runs are local processes. tests/system has the same as Jobs."""

import subprocess

import pytest

from reconciler.record.store import LOCK_SECONDS
from tests.support.project import component, config_map
from tests.support.waiting import eventually


@pytest.fixture
def trail(tmp_path):
    """A step that leaves a word, and the words so far."""
    file = tmp_path / "trail"
    file.touch()

    class Trail:
        def step(self, word):
            return f'echo "{word}" >> {file}'

        def taken(self):
            words = file.read_text().splitlines()
            file.write_text("")
            return words

    return Trail()


def script(name, *deploy, **fields):
    return {"name": name, "type": "script", "deploy": list(deploy), **fields}


def test_a_script_runs_once_for_its_inputs_and_hands_on_its_exports(project, kubectl, trail):
    def describe(region):
        db = script(
            "db",
            "HOST=db.$REGION.example",
            "PASSWORD=$(cat db/password)",
            trail.step("deploy $HOST"),
            'echo "the password is $PASSWORD"',
            path="db",
            exportVariables=["HOST"],
            outputs=[{"name": "PASSWORD", "sensitive": True}],
            stop=[trail.step("stop $HOST")],
            start=[trail.step("start {{ components.db.exported.HOST }}")],
            destroy=[trail.step("destroy db $PASSWORD")],
        )
        seed = script(
            "seed",
            trail.step("seed $DB"),
            variables=[{"name": "DB", "valueFrom": "db.HOST"}],
            **{action: [trail.step(f"{action} seed")] for action in ("stop", "start", "destroy")},
        )
        return [seed, db, component("app", interpolate=True)], [{"name": "REGION", "value": region}]

    project.write(config_map("app", host="{{ components.db.exported.HOST }}"))
    (project.root / "db").mkdir()
    (project.root / "db" / "password").write_text("first-s3cret")
    components, variables = describe("eu")
    project.describe(*components, variables=variables)
    assert "echo" in project.diff(code=1).out

    first = project.apply()
    assert trail.taken() == ["deploy db.eu.example", "seed db.eu.example"]
    assert project.live()["app"]["data"] == {"host": "db.eu.example"}
    assert "the password is ***" in first.text and "first-s3cret" not in first.text

    (project.root / "unrelated.txt").write_text("no input")
    project.apply()
    project.diff()
    assert trail.taken() == []

    (project.root / "db" / "password").write_text("second-s3cret")
    project.apply()
    assert trail.taken() == ["deploy db.eu.example"]

    components, variables = describe("us")
    project.describe(*components, variables=variables)
    project.apply()
    assert trail.taken() == ["deploy db.us.example", "seed db.us.example"]
    assert project.live()["app"]["data"] == {"host": "db.us.example"}

    project.apply("--force")
    assert trail.taken() == ["deploy db.us.example", "seed db.us.example"]

    project.apply("--force", "--only", "seed")
    project.apply()
    assert trail.taken() == ["seed db.us.example"]

    project.describe(*components, variables=variables, stopped=True)
    project.apply()
    assert trail.taken() == ["stop seed", "stop db.us.example"]
    project.describe(*components, variables=variables)
    project.apply()
    assert trail.taken() == ["start db.us.example", "start seed"]

    project.destroy()
    assert trail.taken() == ["destroy seed", "destroy db second-s3cret"]
    assert not project.record_secrets() and not project.names()
    assert not kubectl.json("configmaps", "-l", "reconciler.dev/run")["items"]


def test_a_failure_names_its_step_blocks_what_follows_and_can_be_mended(project, trail):
    project.write(config_map("app"))
    app = component("app", dependsOn=["job"])
    project.describe(script("job", trail.step("one"), "echo no luck; false", trail.step("three")), app)
    failed = project.apply(code=2).err
    assert "step 2" in failed and "no luck" in failed
    assert trail.taken() == ["one"] and not project.names()

    project.describe(script("job", "true", exportVariables=["FORGOTTEN"]), app)
    assert "FORGOTTEN" in project.apply(code=2).err

    project.describe(script("job", "true", destroy=["false"]), app)
    project.apply()
    assert "the destroy of job failed" in project.destroy(code=2).err
    project.describe(script("job", "true", destroy=[trail.step("mended")]), app)
    project.destroy()
    assert trail.taken() == ["mended"]


def test_a_script_that_leaves_the_list_is_destroyed_from_the_record_unless_it_was_only_renamed(project, trail):
    project.write(config_map("app"))
    steps = {"deploy": [trail.step("deploy")], "destroy": [trail.step("destroy")]}
    project.describe(script("old") | steps, component("app"))
    project.apply()
    project.describe(script("new") | steps, component("app"))
    assert "new has the steps of old" in project.apply(code=2).err
    project.describe(component("old", path="app"))
    assert "was deployed as type script" in project.apply(code=2).err
    project.describe(component("app"))
    project.apply()
    assert trail.taken() == ["deploy", "destroy"]
    assert not project.store().load().runs


def test_a_second_process_does_not_start_a_run_beside_the_first(project, trail, tmp_path):
    project.write()
    gate = tmp_path / "gate"
    project.describe(script("slow", trail.step("ran"), f"until [ -e {gate} ]; do sleep 0.1; done"))
    with subprocess.Popen(project.command("apply"), stderr=subprocess.DEVNULL) as first:
        eventually(lambda: project.store().load().has_runs_under_way)
        with subprocess.Popen(project.command("apply"), stderr=subprocess.PIPE, text=True) as second:
            try:
                assert any("deploy: running in" in line for line in second.stderr)
            finally:
                gate.touch()
            assert (first.wait(LOCK_SECONDS * 3), second.wait(LOCK_SECONDS * 3)) == (0, 0), second.stderr.read()
    assert trail.taken() == ["ran"]
