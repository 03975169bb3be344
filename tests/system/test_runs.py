"""Terraform, a script and manifests through the daemon, whose runs are Jobs on a real node."""

import base64
import json
import os
import shutil

import pytest

from reconciler.api.names import API_VERSION
from reconciler.api.objects import Owner
from reconciler.demo.child import Child
from reconciler.record.store import Store
from reconciler.runners.terraform.state import resources_in_state
from tests.support.cli import Cli
from tests.support.daemon import Daemon, install_crds
from tests.support.kubectl import Kubectl
from tests.support.manifests import config_map
from tests.support.node_release import CHART, Release
from tests.support.terraform import CONFIG_MAP_MODULE, NEVER_READY, provider_mirror
from tests.support.waiting import eventually

NAMESPACE = "shop"
PATIENCE = 180
# All that these programs need of a C library.
LOADER = "/lib64/ld-linux-x86-64.so.2"
MODULE = f"""{CONFIG_MAP_MODULE}
resource "terraform_data" "follower" {{
  triggers_replace = kubernetes_config_map_v1.settings.metadata[0].uid
}}

output "password" {{
  value     = "${{upper(var.greeting)}}-${{sha1(var.namespace)}}"
  sensitive = true
}}
"""
LABELS = "app.kubernetes.io/part-of=env-{{ env.unique }} app.kubernetes.io/instance-migrate=bns"
COMPONENTS = [
    {
        "name": "web",
        "path": "web",
        "interpolate": True,
    },
    {
        "name": "migrate",
        "type": "script",
        "variables": [{"name": "FROM", "valueFrom": "infra.name"}, {"name": "PASSWORD", "valueFrom": "infra.password"}],
        "deploy": [
            'kubectl create configmap "ran-$(kubectl get configmaps -o name | grep -c /ran- || :)"',
            'echo "migrating with $PASSWORD"',
            "until kubectl get configmap go >/dev/null 2>&1; do sleep 0.3; done",
            "kubectl create configmap scripted --from-literal=a=1 || :",
            f"kubectl label configmap scripted {LABELS}",
            'SCHEMA="$FROM-${#PASSWORD}"',
        ],
        "destroy": ['kubectl create configmap "last-saw" --from-literal=all="$SCHEMA $(kubectl get cm -o name)"'],
        "exportVariables": ["SCHEMA"],
    },
    {
        "name": "infra",
        "type": "terraform",
        "path": "infra",
        "variables": [{"name": "namespace", "value": "{{ env.k8s.namespace }}"}],
        "outputs": [{"name": "name"}, {"name": "password"}],
    },
]
FILES = {
    "infra/main.tf": MODULE,
    "web/app.json": config_map("app", schema="{{ components.migrate.exported.SCHEMA }}"),
}


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    return provider_mirror(tmp_path_factory.mktemp("mirror"))


@pytest.fixture(scope="module")
def tools(node, mirror):
    """An image with no Python and no bash, whose user is root."""
    programs = {f"/bin/{name}": shutil.which(name) for name in ("kubectl", "tofu")}
    providers = {"/mirror/registry.opentofu.org": mirror / "registry.opentofu.org"}
    return node.add_busybox("localhost/tools:test", programs | providers | {LOADER: LOADER})


@pytest.fixture(scope="module")
def kubectl(node):
    kubectl = Kubectl(node.kubeconfig, NAMESPACE)
    kubectl("create", "namespace", NAMESPACE)
    kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    kubectl("create", "serviceaccount", "deployer")
    kubectl("create", "rolebinding", "deployer", "--clusterrole=edit", f"--serviceaccount={NAMESPACE}:deployer")
    return kubectl


@pytest.fixture
def cli(node, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(node.kubeconfig))
    return Cli(NAMESPACE)


def kubeconfig_of(node, namespace, account):
    config = json.loads(node.kubectl("config", "view", "--flatten", "--output=json"))
    config["users"][0]["user"] = {"token": node.kubectl("create", "token", account, "-n", namespace).strip()}
    return config


@pytest.fixture(scope="module")
def daemon(node, image, tools, kubectl, tmp_path_factory):
    """A process, which is quick to kill, with no more rights than the chart gives for its own work."""
    release, folder = Release(node.kubeconfig, "runs-daemon", "runs-reconciler"), tmp_path_factory.mktemp("daemon")
    install_crds(node.kubeconfig)
    release.kubectl("create", "namespace", release.namespace)
    values = json.dumps({"image": {"repository": "unused"}, "rbac": {"deployRules": []}})
    rights = release.helm("template", release.name, CHART, "-s", "templates/rbac.yaml", "-f", "-", stdin=values)
    release.kubectl("apply", "-f", "-", stdin=rights)
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig_of(node, release.namespace, release.name)))
    flags = (f"--helper-image={image}", f"--terraform-image={tools}", "--provider-mirror=/mirror")
    scope = ("--allow-local-repos", f"--watch-namespace={NAMESPACE}")
    running = Daemon(folder / "kubeconfig", release.namespace, folder, *flags, *scope)
    running.cluster = Daemon(node.kubeconfig, NAMESPACE, folder).cluster
    with running:
        yield running


def components(tools, **infra):
    return [COMPONENTS[0], COMPONENTS[1] | {"runnerImage": tools}, COMPONENTS[2] | infra]


def names_in(kubectl):
    return {body["metadata"]["name"] for body in kubectl.json("configmaps")["items"]}


def drift_in(status):
    return {(resource["name"], *(field["path"] for field in resource["fields"])) for resource in status["drift"]}


def test_outputs_pass_along_once_drift_is_healed_and_teardown_runs_in_reverse(
    daemon, node, kubectl, cli, repo, slack, tools, tmp_path
):
    def until(holds=lambda status: True, **conditions):
        return env.until(holds, PATIENCE, **conditions)

    def approve():
        pending = until(Synced="ApprovalNeeded")["pendingPlan"]
        cli("approve", "prod", "--plan", pending["id"], "--yes")
        until(lambda status: status.get("pendingPlan", {}).get("id") != pending["id"])
        return {(resource["name"], resource["state"]) for resource in pending["resources"]}

    def greeting():
        return kubectl.json("configmap/from-terraform")["data"]["greeting"]

    def runs():
        return sum(name.startswith("ran-") for name in names_in(kubectl))

    revision = repo.commit(FILES)
    kubectl("create", "secret", "generic", "slack", f"--from-literal=url={slack.url}")
    watch = ["kubectl", "--kubeconfig", node.kubeconfig, "get", "-n", NAMESPACE, "--watch", "--output=json"]
    witnesses = [Child([*watch, kind], log=tmp_path / kind) for kind in ("jobs", "pods", "environments", "events")]
    spec = {
        "source": {"repo": repo.url},
        "target": {"serviceAccountName": "deployer"},
        "deletionPolicy": "destroy",
        "notify": [{"type": "slack", "secretRef": {"name": "slack"}}],
        "components": components(tools, autoApprove=False),
        "autoApprove": True,
    }
    env = daemon.create("prod", spec, namespace=NAMESPACE)

    until(Synced="ApprovalNeeded")
    assert "from-terraform" not in names_in(kubectl)
    assert approve() == {("kubernetes_config_map_v1.settings", "missing"), ("terraform_data.follower", "missing")}

    eventually(lambda: "migrating with ***" in cli("logs", "prod", "migrate", code=None).out, PATIENCE)
    live_log = kubectl("logs", "--selector=reconciler.dev/component=migrate", "--all-containers", "--tail=-1")
    daemon.child.kill()
    daemon.start()
    eventually(lambda: daemon.reconciles("sync"), PATIENCE)
    kubectl("create", "configmap", "go")
    status = until(lambda status: status.get("appliedRevision") == revision, Synced=True, Drifted=False)
    assert runs() == 1
    assert kubectl.json("configmap/app")["data"] == {"schema": "from-terraform-46"}
    assert {component["name"]: component.get("resources") for component in status["components"]}["migrate"] == [
        "ConfigMap shop/scripted"
    ]
    assert "Apply complete! Resources: 2 added" in cli("logs", "prod", "infra").out

    kubectl("patch", "configmap/from-terraform", "--patch", '{"data": {"greeting": "by hand"}}')
    kubectl("patch", "configmap/scripted", "--patch", '{"data": {"a": "2"}}')
    env.patch(components=components(tools, autoApprove=False, driftInterval="2s"))
    both = {("kubernetes_config_map_v1.settings", "data.greeting"), ("scripted", "data.a")}
    until(lambda status: drift_in(status) == both, Drifted=True)
    eventually(lambda: env.metric("reconciler_drifted_resources") == 2)
    eventually(lambda: "data.greeting" in json.dumps(slack.messages))
    assert greeting() == "by hand"

    env.patch(drift={"mode": "heal"})
    until(lambda status: drift_in(status) == {("scripted", "data.a")})
    assert greeting() == "hello"
    assert kubectl.json("configmap/scripted")["data"] == {"a": "2"}

    kubectl("delete", "configmap/from-terraform")
    assert "would delete or replace terraform_data.follower" in until(Synced="ApprovalNeeded")["pendingPlan"]["reason"]
    assert "from-terraform" not in names_in(kubectl)
    env.patch(components=components(tools, autoApprove=False))
    approve()
    eventually(lambda: greeting() == "hello", PATIENCE)

    assert runs() == 1
    cli("sync", "prod", "--force")
    eventually(lambda: runs() == 2, PATIENCE)

    kept_logs = kubectl("get", "configmaps", "--selector=reconciler.dev/run", "--output=yaml")
    kubectl("delete", "environment/prod", "--wait=false")
    eventually(lambda: env.body is None, PATIENCE)
    schema, *seen = kubectl.json("configmap/last-saw")["data"]["all"].split()
    assert (schema, "configmap/from-terraform" in seen, "configmap/app" in seen) == ("from-terraform-46", True, False)
    assert names_in(kubectl) == {"kube-root-ca.crt", "go", "ran-0", "ran-1", "scripted", "last-saw"}
    assert kubectl("get", "jobs,leases,secrets", "--output=name").split() == ["secret/slack"]

    for witness in witnesses:
        witness.stop()
    shown = [witness.output() for witness in witnesses]
    shown += [live_log, kept_logs, daemon.log + daemon.child.output(), json.dumps(slack.messages)]
    assert all(shown)
    assert not any("HELLO-" in text or base64.b64encode(b"HELLO-").decode() in text for text in shown)


# The first apply is killed, and so keeps its lock.
KILLED_ONCE = """
variable "token" {}
data "archive_file" "code" {
  type        = "zip"
  source_file = "main.tf"
  output_path = "code.zip"
}
resource "terraform_data" "upload" {
  provisioner "local-exec" {
    command = <<-END
      echo '${data.archive_file.code.output_sha256}  code.zip' | sha256sum -c || exit 1
      ! kubectl create configmap killed || kill -s KILL $PPID
    END
  }
}
output "login" { value = "user:${var.token}" }
"""
TOO_LARGE = 'resource "terraform_data" "db" { triggers_replace = timestamp() == "" ? "" : file("blob") }'


def test_jobs_that_are_killed_stopped_or_fail_lose_track_of_nothing(daemon, kubectl, cli, repo, tools):
    files = {
        "killed/main.tf": KILLED_ONCE,
        "killed/code.zip": "old",
        "evicted/main.tf": NEVER_READY.replace("5s", "30s"),
    }
    repo.commit(files | {"large/main.tf": TOO_LARGE, "large/blob": base64.b64encode(os.urandom(1_200_000)).decode()})
    kubectl("create", "secret", "generic", "env-rough", "--from-literal=token=hunter-2222")
    steps = {"deploy": ["ID=db-7; false | cat"], "destroy": ['kubectl create configmap "deleted-$ID"']}
    parts = [
        {"name": "killed", "type": "terraform", "path": "killed", "secrets": [{"name": "token", "key": "token"}]},
        {
            "name": "evicted",
            "type": "terraform",
            "path": "evicted",
            "variables": [{"name": "namespace", "value": NAMESPACE}],
        },
        {"name": "large", "type": "terraform", "path": "large"},
        {"name": "half", "type": "script", "runnerImage": tools, "exportVariables": ["ID"], **steps},
    ]
    spec = {"source": {"repo": repo.url}, "target": {"serviceAccountName": "deployer"}, "autoApprove": True}
    env = daemon.create("rough", spec | {"components": parts}, namespace=NAMESPACE)
    owner = Owner("Environment", NAMESPACE, "rough")

    def runs():
        return Store(daemon.cluster, owner).load().runs

    eventually(lambda: kubectl("get", "persistentvolumeclaims", "--output=name"), PATIENCE)
    kubectl("delete", "pods", "--selector=reconciler.dev/component=evicted", "--wait=false")
    eventually(lambda: all(job.failure for job in runs().values()), PATIENCE)
    assert resources_in_state(daemon.cluster, owner, "evicted") == 1
    assert "exit code 137" in runs()["killed"].failure.message
    assert len(json.loads(cli("state", "pull", "rough", "large").out)["resources"]) == 1

    env.patch(components=[parts[0], parts[2], parts[3]], prune=False)
    cli("sync", "rough")
    eventually(lambda: runs()["killed"].deployed, PATIENCE)
    assert runs()["killed"].sensitive == ["login"]
    eventually(lambda: (failure := runs()["large"].failure) and "(push) failed" in failure.message, PATIENCE)
    cli("state", "discard", "rough", "large", "--yes")
    env.patch(components=[parts[3] | {"teardown": True}])
    eventually(lambda: "deleted-db-7" in names_in(kubectl), PATIENCE)
    kubectl("delete", "environment/rough")


def test_the_same_environment_works_without_the_daemon(node, cli, repo, mirror, tools, tmp_path):
    kubectl, file = Kubectl(node.kubeconfig, "local"), tmp_path / "environment.json"
    kubectl("create", "namespace", "local")
    kubectl("create", "configmap", "go")
    repo.commit(FILES)
    spec = {"source": {"repo": repo.url}, "components": components(tools)}
    metadata = {"name": "prod", "namespace": "local"}
    file.write_text(json.dumps({"apiVersion": API_VERSION, "kind": "Environment", "metadata": metadata, "spec": spec}))

    applied = cli("apply", "-f", file, "-n", "local", "--provider-mirror", mirror)
    assert kubectl.json("configmap/app")["data"] == {"schema": "from-terraform-46"}
    assert "migrating with ***" in applied.text
    assert "HELLO-" not in applied.text
    assert kubectl("get", "jobs", "--output=name") == ""


def test_a_login_runs_again_when_its_credentials_are_refused(daemon, node, kubectl, repo, tools):
    there = Kubectl(node.kubeconfig, "far")
    there("create", "namespace", "far")

    def issue(account):
        there("create", "serviceaccount", account)
        there("create", "rolebinding", account, "--clusterrole=cluster-admin", f"--serviceaccount=far:{account}")
        config = kubeconfig_of(node, "far", account)
        there("delete", "secret", "login", "-n", NAMESPACE, "--ignore-not-found")
        kubectl("create", "secret", "generic", "login", f"--from-literal=config={json.dumps(config)}")
        return config["users"][0]["user"]["token"]

    first = issue("first")
    assert "far:first" in there("auth", "whoami", f"--token={first}")
    steps = ["CONFIG=$(kubectl get secret login -n shop -o 'jsonpath={.data.config}' | base64 -d)", 'echo "$CONFIG"']
    login = {"name": "login", "type": "script", "runnerImage": tools, "deploy": steps, "exportVariables": ["CONFIG"]}
    spec = {
        "source": {"repo": repo.url},
        "interval": "1s",
        "autoApprove": True,
        "target": {"serviceAccountName": "deployer", "namespace": "far", "kubeconfigFrom": "login.CONFIG"},
        "components": [login, {"name": "app", "path": "app.json"}],
    }
    revision = repo.commit({"app.json": config_map("app")})
    env = daemon.create("far", spec, namespace=NAMESPACE)
    env.until(lambda status: status.get("appliedRevision") == revision, PATIENCE, Synced=True)

    second = issue("second")
    there("delete", "serviceaccount", "first")
    eventually(lambda: not there("auth", "whoami", f"--token={first}", check=False))  # The server remembers it a while.
    revision = repo.commit({"app.json": config_map("app", colour="red")})
    status = env.until(lambda status: status.get("appliedRevision") == revision, PATIENCE, Synced=True)
    assert there.json("configmap/app")["data"] == {"colour": "red"}
    shown = json.dumps(status) + kubectl("get", "configmaps", "--output=json") + daemon.child.output()
    assert "\\n***\\n" in shown
    assert first not in shown and second not in shown
    kubectl("delete", "environment/far")
