"""The real ansible-playbook, in a Job, over SSH to an sshd in another Pod. The playbooks are ours, not Kubespray's."""

import json

import pytest

from reconciler.kube.client import CONFIG_MAPS, PODS, SECRETS
from tests.support.cli import Cli
from tests.support.daemon import Daemon, cluster_of, install_crds
from tests.support.git_servers import ssh_key
from tests.support.kubectl import Kubectl
from tests.support.operations import Site
from tests.support.waiting import eventually

SSHD = 'mkdir -p /root/.ssh; echo "$KEY" > /root/.ssh/authorized_keys; touch /journal; exec /usr/sbin/sshd -D -e'
HOOKS = {
    "greet.sh": '#!/bin/sh\necho "$1 $CLUSTER_NAME in $PWD"; cat /auth/ssh-privatekey /conf/hosts.yml\n',
    "report.yml": "[{hosts: all, gather_facts: false, tasks: [raw: 'echo report {{ kube_version }} >> /journal']}]",
}
PASSWORD = "correct-horse"
RUN = "reconciler.dev/run"


@pytest.fixture(scope="module")
def site(node, ansible):
    install_crds(node.kubeconfig)
    node.kubectl("create", "namespace", "edge")
    yield Site(cluster_of(node.kubeconfig), "edge", ansible)
    node.kubectl("delete", "--wait=false", "namespace/edge", "clusters.reconciler.dev/edge")


def test_two_operations_run_in_turn_over_ssh_and_once_each(node, image, site, tmp_path):
    kubectl, cli = Kubectl(node.kubeconfig, site.name), Cli(site.name)
    private, public = ssh_key(tmp_path / "key")
    host = ("--image", site.image, "--env", f"KEY={public.decode()}", "--command", "--", "sh", "-c", SSHD)
    eventually(lambda: kubectl("run", "host", *host))
    kubectl("create", "secret", "generic", "key", f"--from-file=ssh-privatekey={tmp_path / 'key'}")

    def journal():
        return kubectl("exec", "host", "--", "cat", "/journal").splitlines()

    def hook(kind, action, **more):
        source = {"actionSource": "configmap", "actionSourceRef": site.ref("hooks")}
        return {"actionType": kind, "action": action} | source | more

    def logs(name):
        return cli("logs", f"clusteroperation/edge-{name}", "--kubeconfig", node.kubeconfig).out

    with Daemon(node.kubeconfig, site.name, tmp_path, "--helper-image", image) as daemon:
        eventually(lambda: "Server listening" in kubectl("logs", "host"), 90)
        address = eventually(lambda: kubectl.json("pod/host")["status"].get("podIP"))
        node1 = {"ansible_host": address, "ansible_user": "root", "ansible_become_password": PASSWORD}
        site.configure("hosts", {"hosts.yml": json.dumps({"all": {"hosts": {"node1": node1}}})})
        site.configure("vars", {"group_vars.yml": "kube_version: 1.34.1"})
        site.configure("hooks", HOOKS)
        site.create(sshAuthRef=site.ref("key"))
        report = [hook("playbook", "report.yml")]
        site.run(
            "install",
            "cluster.yml",
            extraArgs="""-e "{repos: ['mirror/\\$releasever']}"\n""",
            preHook=[hook("shell", "greet.sh", extraArgs="'good day,'")],
            postHook=report,
            resources={"limits": {"memory": "1Gi"}},
        )
        site.run("reset", "reset.yml", postHook=report)
        site.run("slow", "sleep 600", activeDeadlineSeconds=1)

        site.until("install", "Running", 120, log="TASK [Install]")
        site.until("reset", "Queued", message="waits for edge-install")
        assert "good day, edge in /kubespray" in logs("install")
        site.configure("vars", {"group_vars.yml": "kube_version: 1.34.2"})
        daemon.child.kill()
        daemon.start()
        kubectl("exec", "host", "--", "touch", "/go-on")

        done = site.until("install", "Succeeded", 120)
        failed = site.until("reset", "StepFailed", 120, message="step 1 of 2 (reset.yml) failed with exit code 2")
        assert journal() == ["install 1.34.1 from mirror/$releasever", "report 1.34.1", "reset 1.34.2 yes"]
        assert done["startTime"] < done["endTime"] <= failed["startTime"] < failed["endTime"]
        assert "the disk is busy for ***" in failed["log"]
        site.until("slow", "DeadlineExceeded", 120, message="timeout of 1 s")
        eventually(lambda: site.listed() == [("install", "Succeeded"), ("reset", "Failed"), ("slow", "Failed")])

        eventually(lambda: not any(list(site.api.objects(kind, site.name, RUN)) for kind in (PODS, SECRETS)))
        assert "==> step 3 of 3 (postHook: report.yml)" in logs("install")
        shown = logs("install") + logs("reset") + json.dumps([done, failed]) + daemon.log + daemon.child.output()
        assert not [secret for secret in (PASSWORD, *private.decode().splitlines()) if secret in shown]

        for name in ("install", "reset", "slow"):
            site.delete(name)
        eventually(lambda: not site.listed() and not list(site.api.objects(CONFIG_MAPS, site.name, RUN)), 60)
