"""The example shop as two environments, from the first approval to the teardown."""

from pathlib import Path

import pytest
import yaml

from tests.support.daemon import Environment
from tests.support.kubectl import Kubectl
from tests.support.manifests import config_map, deployment
from tests.support.pods import Kubelet
from tests.support.waiting import eventually

SHOP = Path(__file__).parents[2] / "fixtures" / "shop"


@pytest.fixture
def shop(repo):
    files = {str(file.relative_to(SHOP)): file.read_text() for file in SHOP.rglob("*.yaml")}
    repo.commit(files)
    return files


@pytest.fixture
def targets(control_plane, namespace, kubectl):
    names = {name: f"{namespace}-{name}" for name in ("staging", "production")}
    yield {name: Kubectl(control_plane.kubeconfig, target) for name, target in names.items()}
    kubectl("delete", "namespace", *names.values(), "--wait=false", "--ignore-not-found")


def touched(plan):
    return {resource["component"] for resource in plan["resources"] if "component" in resource}


def states(status):
    return {component["name"]: component["state"] for component in status["components"]}


def test_the_shop_through_its_life(daemon, repo, shop, targets, cli, control_plane, namespace):
    def create(name):
        spec = yaml.safe_load(shop[f"environments/{name}.yaml"])["spec"]
        spec["target"]["namespace"] = f"{namespace}-{name}"
        return daemon.create(name, spec | {"source": {"repo": repo.url}, "interval": "3s"})

    def live(name, path, where="production"):
        return targets[where]("get", name, "-o", f"jsonpath={{{path}}}")

    def edit(file, old, new):
        assert old in shop[file]
        shop[file] = shop[file].replace(old, new)
        return repo.commit({file: shop[file]})

    def approve_next_plan(after=None):
        plan = production.until(lambda status: status["pendingPlan"]["id"] != after, Synced="ApprovalNeeded")[
            "pendingPlan"
        ]
        cli("approve", "production", "--plan", plan["id"])
        return plan

    db_port = '.spec.template.spec.containers[0].env[?(@.name=="DB_PORT")].value'
    with Kubelet(control_plane.kubeconfig, *(f"{namespace}-{name}" for name in targets)):
        staging, production = create("staging"), create("production")

        # What waits for an output gets a plan of its own.
        assert production.until(Synced="ApprovalNeeded")["history"] == []
        assert targets["production"]("get", "namespace", f"{namespace}-production", "--ignore-not-found") == ""
        first = approve_next_plan()
        second = approve_next_plan(first["id"])
        assert (touched(first), touched(second)) == ({"network", "db"}, {"api", "web", "reports"})
        for env in (staging, production):
            assert set(states(env.until(Synced=True, Healthy=True, Drifted=False, timeout=90)).values()) == {"Applied"}
        assert [live("ingress/api", ".spec.rules[0].host", name) for name in targets] == [
            "api.staging.example.com",
            "api.example.com",
        ]
        assert [live("deployment/web", ".spec.replicas", name) for name in targets] == ["2", "3"]
        assert "└▶ db" in cli("status", "production").out
        assert "```mermaid" in cli("status", "production", "-o", "markdown").out
        assert len(production.status["history"]) == 1
        staging.patch(interval="1h")
        password = live("secret/db", ".data.password")

        # A stale approval.
        stale = production.until_pending(edit("db/values.yaml", "5432", "5433"))
        fresh = edit("db/values.yaml", "5433", "5434")
        cli("approve", "production", "--plan", stale["id"], code=None)
        production.until_pending(fresh)
        assert live("service/db", ".spec.ports[0].port") == "5432"

        # A changed output re-plans its dependents.
        dependents = approve_next_plan(approve_next_plan(stale["id"])["id"])
        assert touched(dependents) == {"api"}
        production.until_applied(fresh, Healthy=True)
        assert (live("deployment/api", db_port), live("secret/db", ".data.password")) == ("5434", password)

        # Selective reconcile.
        production.patch(
            autoApprove=True, selectiveReconcile={"tagName": "layer", "tagValues": ["data"], "skipMode": True}
        )
        production.until(Synced=True)
        good = production.status["history"][-1]["number"]
        edit("db/values.yaml", "5434", "5435")
        status = production.until_applied(edit("web/service.yaml", "port: 80", "port: 81"))
        assert (states(status)["db"], states(status)["web"]) == ("Skipped", "Applied")
        assert [live(f"service/{name}", ".spec.ports[0].port") for name in ("db", "web")] == ["5434", "81"]
        production.until_applied(edit("db/values.yaml", "5435", "5434"))
        production.patch(selectiveReconcile=None, drift={"mode": "heal"})

        # Stop and start.
        cli("stop", "production")
        production.until(Synced="Stopped", Drifted=False)
        assert (live("deployment/web", ".spec.replicas"), live("cronjob/reports", ".spec.suspend")) == ("0", "true")
        cli("start", "production")
        production.until(Synced="Applied", Drifted=False, Healthy=True)
        assert (live("deployment/web", ".spec.replicas"), live("cronjob/reports", ".spec.suspend")) == ("3", "false")
        assert production.metric("reconciler_drift_events_total") == 0

        # A rollback needs no Git, and holds whatever is committed.
        assert "changed Service" in cli("history", "production").out
        away = repo.path.rename(repo.path.with_name("away"))
        cli("rollback", "production")
        assert production.until(Synced="RolledBack", Ready=True)["requests"]["rollback"] == good
        away.rename(repo.path)
        latest = edit("web/service.yaml", "port: 81", "port: 82")
        daemon.after_reconciles("sync")
        assert live("service/web", ".spec.ports[0].port") == "80"
        cli("resume", "production")
        production.until_applied(latest)
        assert live("service/web", ".spec.ports[0].port") == "82"

        # The protected component and what it depends on survive a teardown.
        production.patch(teardown=True, autoApprove=False)
        approve_next_plan()
        status = production.until(Synced="TornDown", Drifted=False)
        assert {name for name, state in states(status).items() if state != "Destroyed"} == {"db", "network"}
        kinds = "deployments,statefulsets,services,cronjobs,ingresses,networkpolicies"
        left = targets["production"].json(kinds)["items"]
        assert {body["metadata"]["labels"]["reconciler.dev/component"] for body in left} == {"db", "network"}
        assert live("deployment/web", ".spec.replicas", "staging") == "2"


def test_deleting_an_environment_destroys_only_under_that_policy(daemon, repo, kubectl):
    repo.commit({f"{policy}/a.json": config_map(policy) for policy in ("keep", "destroy")})
    for policy in ("keep", "destroy"):
        daemon.deploy(repo, policy, source={"repo": repo.url, "path": policy}, deletionPolicy=policy).until(Synced=True)
    kubectl("delete", "environments", "--all")
    assert kubectl("get", "configmap", "keep", "destroy", "--ignore-not-found", "-o", "name").split() == [
        "configmap/keep"
    ]


def test_a_terminating_namespace_lets_go_and_destroys_nothing(daemon, repo, kubectl, namespace, targets):
    target = {"namespace": f"{namespace}-staging", "createNamespace": True}
    daemon.deploy(repo, target=target, deletionPolicy="destroy").until_applied(repo.commit({"a.json": config_map()}))
    kubectl("delete", "namespace", namespace, "--wait=false")
    eventually(lambda: kubectl.json("environments")["items"] == [], 90)
    assert "deletionTimestamp" not in targets["staging"].json("configmap/settings")["metadata"]


def test_a_new_plan_ends_a_wait_and_a_parent_leaves_the_cli_alone(daemon, repo, cli, kubectl, control_plane, namespace):
    components = [{"name": "db", "path": "db"}, {"name": "api", "path": "api", "dependsOn": ["db"]}]
    spec = {"source": {"repo": repo.url}, "interval": "1s", "autoApprove": True, "components": components}
    child = {
        "apiVersion": "reconciler.dev/v1alpha1",
        "kind": "Environment",
        "metadata": {"name": "child"},
        "spec": spec,
    }
    files = {"db/db.json": deployment("db", "registry.example/db:typo"), "api/a.json": config_map("api")}
    repo.commit(files | {"fleet/child.yaml": yaml.safe_dump(child)})
    with Kubelet(control_plane.kubeconfig, namespace) as kubelet:
        kubelet.hold("registry.example/db:typo")
        parent = daemon.deploy(repo, "parent", source={"repo": repo.url, "path": "fleet"}, drift={"mode": "heal"})
        parent.until(Synced=True, Healthy=False)
        env = Environment(daemon, namespace, "child")
        env.until(
            lambda status: "ImagePullBackOff" in status["components"][1].get("message", ""), Ready=True, Synced=False
        )
        assert kubectl("get", "configmap/api", "--ignore-not-found") == ""

        env.until_applied(repo.commit({"db/db.json": deployment("db")}))
        parent.until(Healthy=True)

    cli("suspend", "child")
    env.until(Ready="Suspended")
    daemon.after_reconciles("sync", 3)
    assert (env.body["spec"]["suspend"], parent.metric("reconciler_drift_events_total")) == (True, 0)
