import json

from tests.support.charts import PASSWORD
from tests.support.manifests import config_map, deployment
from tests.support.waiting import eventually


def test_a_change_waits_for_exactly_its_approval_while_heals_go_on(daemon, repo, cli, kubectl, colour):
    first = repo.commit({"settings.json": config_map()})
    env = daemon.deploy(repo, autoApprove=False, drift={"mode": "heal"})
    plan = env.until_pending(first)
    assert kubectl("get", "configmap/settings", "--ignore-not-found") == ""
    assert "+ ConfigMap" in cli("approve", "app").out
    env.until_applied(first)

    chart = {"Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "templates/password.yaml": PASSWORD}
    repo.commit({f"chart/{name}": text for name, text in chart.items()} | {".reconcilerignore": "chart/"})
    generating = daemon.deploy(repo, "db", source={"repo": repo.url, "path": "chart"}, autoApprove=False)
    with_password = generating.until_pending()
    plan = env.until_pending(repo.commit({"settings.json": config_map(colour="blue")}))
    assert f"--plan {plan['id']}" in cli("status", "app").out
    colour("red")
    eventually(lambda: colour() == "green")
    unrelated = repo.commit({"README.md": "Words."})
    daemon.restart()
    eventually(lambda: daemon.reconciles("sync") > 1 and daemon.reconciles("drift") > 1)
    assert env.until_pending(unrelated)["id"] == plan["id"]
    eventually(lambda: daemon.reconciles("sync") > 4)
    assert generating.until_pending(unrelated)["id"] == with_password["id"]

    daemon.stop()
    cli("approve", "app", "--plan", plan["id"])
    overtaking = repo.commit({"settings.json": config_map(colour="black")})
    daemon.start()
    assert env.until_pending(overtaking)["id"] != plan["id"]
    eventually(lambda: kubectl.json("approvals")["items"] == [])
    assert colour() == "green"
    assert plan["id"] in cli("approve", "app", "--plan", plan["id"], code=2).err

    cli("approve", "app")
    assert "pendingPlan" not in env.until_applied(overtaking)
    assert colour() == "black"
    assert "no plan" in cli("approve", "app", code=2).err

    env.until_applied(repo.commit({"settings.json": None, "moved.json": config_map(colour="black")}))


def test_approving_is_a_right_of_its_own(daemon, repo, cli, kubectl, namespace, kubeconfig_of):
    revision = repo.commit({"settings.json": config_map()})
    env = daemon.deploy(repo, autoApprove=False)
    env.until_pending()
    viewer = kubeconfig_of("viewer", {"environments": "get"})
    approver = kubeconfig_of("approver", {"environments": "get", "approvals": "create"})

    assert "cannot create" in cli("approve", "app", "--kubeconfig", viewer, code=2).err
    assert "cannot patch" in cli("suspend", "app", "--kubeconfig", approver, code=2).err
    cli("approve", "app", "--kubeconfig", approver)
    env.until_applied(revision)


def test_a_mass_deletion_waits_even_under_auto_approve(daemon, repo, cli, kubectl):
    files = {f"{number}.json": config_map(f"map-{number}") for number in range(12)}
    env = daemon.deploy(repo)
    env.until_applied(repo.commit(files | {"settings.json": config_map()}))

    revision = repo.commit(dict.fromkeys(files))
    plan = env.until_pending(revision)
    assert (plan["summary"], plan["reason"]) == ("12 to delete", "it deletes 12 of 13 objects")
    kubectl("get", "configmap/map-0")
    cli("approve", "app")
    env.until_applied(revision)
    assert kubectl("get", "configmap/map-0", "--ignore-not-found") == ""


def test_what_is_found_after_a_lost_record_is_pruned_only_with_approval(daemon, repo, cli, kubectl):
    env = daemon.deploy(repo)
    env.until_applied(repo.commit({"settings.json": config_map(), "old.json": config_map("old")}))
    daemon.stop()
    kubectl("delete", "secrets", "-l", "reconciler.dev/record")
    revision = repo.commit({"old.json": None})
    daemon.start()

    plan = env.until_pending(revision)
    assert env.until_pending(repo.commit({"settings.json": config_map(colour="blue")}))["id"] != plan["id"]
    kubectl("get", "configmap/old")
    cli("approve", "app")
    env.until(Synced=True, Drifted=False)
    assert kubectl("get", "configmap/old", "--ignore-not-found") == ""


def test_a_component_setting_beats_the_environments(daemon, repo, cli, kubectl):
    names = ("free", "held", "after")
    repo.commit({f"{name}/a.json": config_map(name) for name in names})
    components = [
        {"name": "free", "path": "free"},
        {"name": "held", "path": "held", "autoApprove": False},
        {"name": "after", "path": "after", "dependsOn": ["held"]},
    ]
    env = daemon.deploy(repo, components=components)
    assert {resource["name"] for resource in env.until_pending()["resources"]} == {"held", "after"}
    assert [component["state"] for component in env.status["components"]] == ["Applied", "Pending", "Pending"]
    cli("approve", "app")
    env.until(Synced=True)
    kubectl("get", "configmap", *names)


def test_a_secret_shows_in_no_plan_status_event_message_or_log(start_daemon, repo, cli, kubectl, notify, slack):
    def secret(value):
        return json.dumps(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": value}}
        )

    with start_daemon() as daemon:
        env = daemon.deploy(repo, notify=notify)
        web = deployment("web")
        web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "theirs"}}]
        kubectl("create", "secret", "generic", "theirs", "--from-literal=PAY=their-walnut")
        env.until_applied(repo.commit({"login.json": secret("first-walnut"), "web.json": json.dumps(web)}))
        kubectl("set", "env", "deployment/web", "DB_PASSWORD=own-walnut", "COPY=their-walnut", "SIDE=\u202eleft")
        env.patch(autoApprove=False)
        env.until(Synced=True)
        kubectl("patch", "secret/login", "-p", '{"stringData":{"password":"second-walnut"}}')
        env.until_pending(repo.commit({"login.json": secret("third-walnut")}))
        status = env.until(Drifted=True)
        eventually(lambda: "DB_PASSWORD" in str(slack.messages) and "DB_PASSWORD" in str(env.events("DriftDetected")))
        said = json.dumps([status, slack.messages, env.events("DriftDetected")]) + cli("status", "app").text
        read = json.dumps([slack.messages, env.events("DriftDetected")], ensure_ascii=False)
    assert "data.password" in said
    assert "left" in read
    assert "\u202e" not in read
    assert not any(word in said + daemon.log for word in ("walnut", "Zmlyc3Qt", "c2Vjb25k", "dGhpcmQt"))
