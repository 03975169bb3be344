import subprocess

from tests.support.manifests import config_map
from tests.support.waiting import eventually

CHART = {
    "Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    "templates/web.yaml": """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {app.kubernetes.io/managed-by: {{ .Release.Service }}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {}}
    spec:
      hostNetwork: false
      tolerations: []
      containers:
        - name: app
          image: registry.example/app:1
          env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: FLAGS, value: ""}]
          resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {cpu: 1}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: web}
  ports: [{port: 80}]
""",
}


def test_a_read_only_account_audits_an_app_that_helm_installed(
    daemon, repo, kubectl, namespace, kubeconfig_of, notify, headlines
):
    repo.commit({f"chart/{name}": text for name, text in CHART.items()})
    subprocess.run(["helm", "install", "web", repo.path / "chart", "-n", namespace], check=True, capture_output=True)
    kubeconfig_of("auditor", dict.fromkeys(("deployments", "services", "horizontalpodautoscalers"), "get,list,watch"))
    spec = {"target": {"serviceAccountName": "auditor"}, "components": [{"name": "web", "path": "chart"}]}
    env = daemon.deploy(repo, drift={"mode": "observe"}, notify=notify, **spec)
    env.until(Ready=True, Synced="Observing", Drifted=False)

    kubectl("set", "image", "deployment/web", "app=registry.example/app:debug")
    [drifted] = env.until(Drifted=True)["drift"]
    assert [(field["live"], field["manager"]) for field in drifted["fields"]] == [
        ("registry.example/app:debug", "kubectl-set")
    ]
    assert (drifted["cause"], drifted.get("unconfirmed")) == ("cluster", None)
    kubectl("set", "image", "deployment/web", "app=registry.example/app:1")
    env.until(Drifted=False)
    eventually(lambda: headlines() == ["Drift", "Drift resolved"])

    repo.commit({"chart/templates/web.yaml": CHART["templates/web.yaml"].replace("cpu: 1}", "cpu: 2}")})
    [drifted] = env.until(Drifted=True)["drift"]
    assert (drifted["cause"], drifted["unconfirmed"]) == ("git", True)
    assert kubectl("get", "all,secrets", "-l", "reconciler.dev/environment-id", "-o", "name") == ""
    assert kubectl("get", "secrets", "-l", "reconciler.dev/record", "-o", "name") == ""


def test_an_observer_with_every_right_still_writes_nothing(daemon, repo, cli, kubectl, colour):
    repo.commit(
        {"settings.json": config_map(annotations={"reconciler.dev/drift": "heal"}), "new.json": config_map("new")}
    )
    kubectl("create", "configmap", "settings", "--from-literal=colour=red")
    env = daemon.deploy(repo, drift={"mode": "observe"}, deletionPolicy="destroy")
    cli("sync", "app")
    env.until(lambda status: status["driftedResources"] == 2)
    daemon.after_reconciles("sync")
    kubectl("delete", "environment/app")
    assert (colour(), kubectl("get", "configmap/new", "--ignore-not-found")) == ("red", "")


def test_an_observer_does_not_vouch_for_what_only_a_run_could_tell(daemon, repo, kubectl):
    files = {"app/settings.json": config_map(), "infra/main.tf": 'output "colour" { value = "blue" }'}
    repo.commit(files | {"reader/a.json": config_map("reader", colour="{{ components.infra.exported.colour }}")})
    kubectl("create", "-f", "-", stdin=config_map())
    app = {"name": "app", "path": "app", "tags": [{"name": "is", "value": "plain"}]}
    infra = {"name": "infra", "type": "terraform", "path": "infra"}
    reader = {"name": "reader", "path": "reader", "interpolate": True}
    env = daemon.deploy(repo, drift={"mode": "observe"}, components=[app, infra, reader])
    env.until(Ready=True, Drifted="RunsNotObserved")
    assert env.message("Drifted").endswith("not compared: infra, reader")
    env.patch(selectiveReconcile={"tagName": "is", "tagValues": ["plain"]})
    env.until(Drifted=False)
