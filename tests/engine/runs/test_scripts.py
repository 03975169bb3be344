"""Script components through the CLI, whose runs are local processes. tests/system has the same as Jobs."""

import io
import json
import shlex
import subprocess
from dataclasses import replace

import pytest

from reconciler.cli import terminal
from reconciler.engine.runs.script_objects import carried_over
from reconciler.record.store import LOCK_SECONDS
from tests.support.manifests import config_map, manifest
from tests.support.project import component
from tests.support.proxy import Proxy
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


@pytest.fixture
def direct(control_plane, namespace):
    """A step that sends the later ones straight to the server: kubectl sends no token to a proxy over plain HTTP."""
    return f'export KUBECONFIG={control_plane.kubeconfig}; kubectl() {{ command kubectl -n {namespace} "$@"; }}'


def script(name, *deploy, **fields):
    return {"name": name, "type": "script", "deploy": list(deploy), **fields}


def labelled(name, *values):
    """A step that makes a ConfigMap with our own labels."""
    labels = "reconciler.dev/environment-id=$RECONCILER_ENVIRONMENT_ID reconciler.dev/component=$RECONCILER_COMPONENT"
    literals = " ".join(f"--from-literal={value}" for value in values)
    return f"kubectl create configmap {name} {literals}; kubectl label configmap {name} {labels}"


def patching(name, **data):
    return ["patch", "configmap", name, "-p", json.dumps({"data": data})]


def found_by(project, name):
    return {body["metadata"]["name"]: body.get("data") for body in project.store().load().runs[name].objects.found}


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


def test_a_value_in_a_step_is_text_and_an_older_record_of_it_runs_nothing_again(project, kubectl, trail):
    value = f"it's $1; {trail.step('ran')} {{{{ components.job.exported.ID }}}}"
    steps = [trail.step("{{ components.job.exported.ID }} {{ env.vars.V }}")]
    job = script("job", "ID=$V", *steps, destroy=steps, exportVariables=["ID"])
    project.write(config_map("app"))
    kubectl("create", "configmap", "given", f"--from-literal=V={value}")
    project.describe(job, component("app"), variablesFrom=[{"configMapRef": {"name": "given"}}])
    project.apply()
    assert trail.taken() == [f"{value} {value}"]

    store = project.store()
    release = store.load().releases["job"]
    pasted = replace(release, inputs="older", recipe=release.recipe.model_copy(update={"steps": None}))
    store.save(replace(store.record, releases={**store.record.releases, "job": pasted}))
    project.apply()
    assert trail.taken() == []
    project.describe(component("app"))
    project.apply()
    assert trail.taken() == [f"{value} {value}"]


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


def test_no_script_is_destroyed_unasked_while_another_arrives(project, trail):
    def named(name, **fields):
        steps = [trail.step("deploy {{ component.name }}"), "HOST=db.example"]
        return script(name, *steps, destroy=[trail.step("destroy")], exportVariables=["HOST"], **fields)

    def with_reader(name):
        project.write(config_map("app", host=f"{{{{ components.{name}.exported.HOST }}}}"))
        project.describe(named(name), component("app", interpolate=True))

    with_reader("db")
    project.apply()
    for components in ([named("database")], [named("database"), named("db", teardown=True)]):
        project.write(config_map("app", host="db.example"))
        project.describe(*components, component("app"))
        assert "database may be a new name for db" in project.apply(code=2).err
    assert trail.taken() == ["deploy db"]

    # Nothing is deleted while an output is unknown, so here the removal is not planned yet.
    with_reader("database")
    for _ in range(2):
        assert "give it renamedFrom: db" in project.apply("--yes", code=2).err
    assert trail.taken() == []
    project.apply("--allow-mass-prune")
    assert trail.taken() == ["deploy database", "destroy"]


def test_a_renamed_script_keeps_its_outputs_and_objects_and_does_not_run(project, kubectl, trail, monkeypatch):
    def describe(name, **fields):
        destroy = [
            trail.step("destroy $ID"),
            "kubectl delete configmap -l reconciler.dev/component=$RECONCILER_COMPONENT",
        ]
        steps = [trail.step("deploy"), "ID=7", labelled("made", "size=1")]
        project.write(config_map("app", id=f"{{{{ components.{name}.exported.ID }}}}"))
        project.describe(script(name, *steps, destroy=destroy, exportVariables=["ID"], **fields), app)

    app = component("app", interpolate=True)
    describe("db")
    project.apply()
    kubectl(*patching("made", size="9"))
    describe("store", renamedFrom="app")
    assert "app is the name, or the former name, of a component in the list" in project.apply(code=2).err
    describe("store", renamedFrom="db")
    with monkeypatch.context() as asked:
        asked.setattr(terminal, "is_interactive", lambda: True)
        asked.setattr("sys.stdin", io.StringIO("n\n"))
        assert "First rename db to store?" in project.apply(code=2).err
    assert list(project.store().load().runs) == ["db"]
    assert "was renamed from db" in project.apply().out
    assert found_by(project, "store") == {"made": {"size": "1"}}
    describe("db")  # The commit is taken back.
    project.apply()
    describe("store", renamedFrom="db")
    project.destroy()
    assert trail.taken() == ["deploy", "destroy 7"]
    assert not project.names() and not kubectl.json("configmaps", "-l", "reconciler.dev/run")["items"]


def test_after_a_lost_record_a_script_runs_again_only_with_approval(project, kubectl, trail):
    project.write(config_map("app"))
    job = script("job", trail.step("deploy"), destroy=[trail.step("destroy")])
    project.describe(job)
    project.apply()
    project.describe(job | {"name": "task", "renamedFrom": "job"})
    project.apply()
    project.describe(job)
    project.apply()
    project.lose_record()
    assert "the record was lost, and job may have run before" in project.apply(code=2).err
    assert trail.taken() == ["deploy"]
    project.describe(job, component("app"))
    project.apply("--yes")
    assert trail.taken() == ["deploy"]

    project.lose_record()
    assert "The destroy steps of job are not run" in project.apply("--only", "app").text + project.destroy().text
    project.apply()
    project.lose_record()
    kubectl("delete", "configmaps", "-l", "reconciler.dev/run")
    assert "job may have run before" in project.apply(code=2).err
    assert trail.taken() == ["deploy"]


def test_a_run_that_others_still_need_is_destroyed_only_with_approval(project, trail):
    project.write(config_map("app"))
    db, app = script("db", "true", destroy=[trail.step("destroy")]), component("app", dependsOn=["db"])
    project.describe(db, app)
    project.apply()
    project.describe(db | {"teardown": True}, app)
    assert "it destroys db, which is still needed by app" in project.apply("--yes", code=2).err
    assert trail.taken() == []
    project.describe(db | {"teardown": True}, component("app"))
    project.apply()
    assert trail.taken() == ["destroy"]


def test_secrets_come_from_their_scopes_and_a_destroy_reads_them_afresh(project, kubectl, trail):
    def store(name, value):
        kubectl("apply", "-f", "-", stdin=json.dumps(manifest("v1", "Secret", name, stringData={"TOKEN": value})))

    for name in ("org", "team-pay", "env-shop", "imported"):
        store(name, f"old-{name}")
    scopes = [{"name": scope.upper(), "key": "TOKEN", "scope": scope} for scope in ("org", "team", "environment")]
    steps = [trail.step("$ORG $TEAM $ENVIRONMENT $TOKEN $(basename $PWD)"), 'echo "with $ORG $TOKEN"']
    steps.append('test "$TOKEN" = {{ env.vars.TOKEN }}')
    project.write(to="sub")
    job = script("job", *steps, destroy=steps, secrets=scopes, workingDir="sub")
    project.describe(job, variablesFrom=[{"secretRef": {"name": "imported"}}])
    assert "needs the label reconciler.dev/team" in project.apply(code=2).err

    body = json.loads(project.file.read_text())
    body["metadata"]["labels"] = {"reconciler.dev/team": "pay"}
    project.file.write_text(json.dumps(body))
    project.apply()
    assert trail.taken() == ["old-org old-team-pay old-env-shop old-imported sub"]

    for name in ("org", "team-pay", "imported"):
        store(name, f"new-{name}")
    kubectl("delete", "secret", "env-shop")
    project.file.write_text(json.dumps(body | {"spec": body["spec"] | {"teardown": True}}))
    assert "has changed since job was deployed" in project.apply(code=2).err
    assert "with *** ***" in project.destroy().text
    assert trail.taken() == ["new-org new-team-pay old-env-shop new-imported sub"]


def test_a_destroy_gets_no_secret_that_its_deploy_did_not_read(project, kubectl, trail):
    for name in ("old-db", "new-db"):
        kubectl("create", "secret", "generic", name, f"--from-literal=URL=url-of-{name}")
    project.write(config_map("app"))
    db = script("db", "true", destroy=[trail.step("drop $URL")])
    project.describe(db, component("app"), variablesFrom=[{"secretRef": {"name": "old-db"}}])
    project.apply()
    project.describe(component("app"), variablesFrom=[{"secretRef": {"name": "new-db"}}])
    project.apply()
    assert trail.taken() == ["drop url-of-old-db"]


def test_an_approved_destroy_that_has_not_run_needs_approval_again_when_a_script_arrives(project, trail, tmp_path):
    project.write(config_map("app"))
    project.describe(script("db", "true", destroy=[f"test -e {tmp_path}/may", trail.step("destroy")]), component("app"))
    project.apply()
    project.describe(component("app"))
    project.apply(code=2)
    assert project.store().load().deletions

    (tmp_path / "may").touch()
    project.describe(script("database", trail.step("deploy")), component("app"))
    assert "database may be a new name for db" in project.apply(code=2).err
    assert trail.taken() == []
    project.apply("--allow-mass-prune")
    assert trail.taken() == ["deploy", "destroy"]


def test_each_further_newcomer_needs_the_destroy_approved_again(project, trail, tmp_path):
    project.write()
    project.describe(script("db", "true", destroy=[f"test -e {tmp_path}/may", trail.step("destroy")]))
    project.apply()
    project.describe(script("cache", "echo cache"))
    assert "the destroy of db failed" in project.apply("--allow-mass-prune", code=2).err

    (tmp_path / "may").touch()
    project.describe(script("cache", "echo cache"), script("database", "echo database"))
    assert "cache or database may be a new name for db" in project.apply(code=2).err
    assert trail.taken() == []


def test_a_newcomer_that_was_applied_alone_may_still_be_a_new_name(project, trail):
    project.write()
    project.describe(script("db", "echo db", destroy=[trail.step("destroy")]))
    project.apply()
    project.describe(script("database", "echo database"))
    project.apply("--only", "database")
    assert "database may be a new name for db" in project.apply(code=2).err
    assert trail.taken() == []


def test_a_stop_puts_its_own_changes_on_record_and_no_edit_by_hand(project, kubectl):
    project.write()
    stop = [shlex.join(["kubectl", *patching("made", state="down")]), "kubectl delete configmap brief"]
    job = script("job", labelled("made", "state=up", "size=1"), labelled("lost", "a=1"), labelled("brief", "a=1"))
    project.describe(job | {"stop": stop})
    project.apply()
    project.diff()
    kubectl(*patching("made", size="9", added="by hand"))
    kubectl("delete", "configmap", "lost")
    found = {resource["name"]: resource for resource in project.diff("-o", "json", code=1).json["resources"]}
    assert {name: (resource["state"], resource["cause"]) for name, resource in found.items()} == {
        "made": ("modified", "cluster"),
        "lost": ("missing", "cluster"),
    }
    assert {field["path"] for field in found["made"]["fields"]} == {"data.size", "data.added"}
    project.describe(job | {"stop": stop}, stopped=True)
    project.apply()
    assert found_by(project, "job") == {"made": {"state": "down", "size": "1"}, "lost": {"a": "1"}}


def test_a_stop_and_an_edit_by_hand_are_told_apart_within_a_list():
    def pod(image, mode, *more):
        return {"containers": [{"name": "app", "image": image, "args": [mode]}, *more]}

    sidecar = {"name": "debug", "image": "shell"}
    before, after = pod("by-hand", "up", sidecar), pod("by-hand", "down", sidecar)
    assert carried_over(pod("app:1", "up"), before, after) == pod("app:1", "down")


def test_a_kind_that_cannot_be_listed_holds_up_nothing(
    project, kubectl, control_plane, tmp_path, monkeypatch, trail, direct
):
    def breaking(plural):
        proxy.rule = lambda method, path: 500 if method == "GET" and f"/{plural}?" in path else None

    project.write(config_map("app"))
    secret = labelled("late", "a=1").replace("create configmap", "create secret generic").replace("configmap", "secret")
    job = script("job", direct, labelled("made", "size=1"), secret, destroy=[trail.step("destroy")])
    project.describe(job, component("app", dependsOn=["job"]))
    with Proxy(control_plane, tmp_path) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        breaking("v1/secrets")
        assert "Secret cannot be listed: the proxy says 500" in project.apply().text
        assert "app" in project.names() and found_by(project, "job") == {"made": {"size": "1"}}

        kubectl(*patching("made", size="9"))
        breaking("v1/podtemplates")
        project.apply()
        assert found_by(project, "job") == {"made": {"size": "1"}, "late": {"a": "MQ=="}}
        project.destroy()
    assert trail.taken() == ["destroy"]


def test_what_a_stop_did_is_recorded_though_its_kind_cannot_be_listed(
    project, kubectl, control_plane, tmp_path, monkeypatch, direct
):
    def breaking(part):
        proxy.rule = lambda method, path: 500 if method == "GET" and part in path else None

    project.write()
    stop = [direct, shlex.join(["kubectl", *patching("made", state="down")]), "kubectl delete configmap brief"]
    job = script("job", labelled("made", "state=up"), labelled("brief", "a=1"), stop=stop)
    project.describe(job)
    project.apply()
    project.describe(job, stopped=True)
    with Proxy(control_plane, tmp_path) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        breaking("/configmaps/made")
        assert "the proxy says 500" in project.apply(code=2).err
        assert kubectl.json("configmap/made")["data"] == {"state": "up"}

        breaking("/v1/configmaps?")
        assert "ConfigMap cannot be listed" in project.apply().text
        assert found_by(project, "job") == {"made": {"state": "down"}}


def test_an_api_that_fails_hides_no_other_object_and_holds_up_no_destroy(
    project, control_plane, tmp_path, monkeypatch, trail, direct
):
    def is_broken(method, path):
        return broken.exists() and method == "GET" and ("/serviceaccounts/late" in path or "/serviceaccounts?" in path)

    broken, account = tmp_path / "broken", labelled("late").replace("configmap", "serviceaccount")
    stop = [direct, shlex.join(["kubectl", *patching("made", state="down")]), f"touch {broken}"]
    job = script("job", labelled("made", "state=up"), account, stop=stop, destroy=[trail.step("destroy")])
    project.write()
    project.describe(job)
    project.apply()
    project.describe(job, stopped=True)
    with Proxy(control_plane, tmp_path) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        proxy.rule = lambda method, path: 500 if is_broken(method, path) else None
        assert "ServiceAccount cannot be listed" in project.apply().text
        assert found_by(project, "job") == {"made": {"state": "down"}, "late": None}
        project.destroy()
    assert trail.taken() == ["destroy"]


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


def test_of_two_commands_with_different_inputs_the_first_ends_its_run_and_stops(project, trail, tmp_path):
    def describe(version):
        steps = [trail.step("$RECONCILER_COMPONENT $V"), f"until [ -e {gate} ]; do sleep 0.1; done", trail.step("end")]
        scripts = script("a", *steps), script("b", *steps, dependsOn=["a"])
        project.describe(*scripts, variables=[{"name": "V", "value": version}])

    project.write()
    gate = tmp_path / "gate"
    describe("old")
    with subprocess.Popen(project.command("apply"), stderr=subprocess.PIPE, text=True) as first:
        eventually(lambda: project.store().load().has_runs_under_way)
        describe("new")
        with subprocess.Popen(project.command("apply"), stderr=subprocess.DEVNULL) as second:
            try:
                eventually(lambda: project.store().load().rollouts["a"].release.recipe.variables == {"V": "new"})
                gate.touch()
                assert (first.wait(LOCK_SECONDS * 2), second.wait(LOCK_SECONDS * 2)) == (2, 0)
            finally:
                first.kill()
                second.kill()
        assert "superseded: another command has begun to change a, b" in first.stderr.read()
    assert trail.taken() == ["a old", "end", "a new", "end", "b new", "end"]
