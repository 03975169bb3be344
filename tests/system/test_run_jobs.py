"""Runs as Jobs on a real node. They start together, since most of their time goes to waiting for Pods."""

import base64
import os
import subprocess
import sys

import pytest

from reconciler.errors import LockedError
from reconciler.masking import Masker
from reconciler.runners.job import JobRunner
from reconciler.runners.job_spec import job_name
from reconciler.runners.model import Failed, Run, Running, Succeeded
from tests.support.cli import Cli
from tests.support.daemon import cluster_of
from tests.support.kubectl import Kubectl
from tests.support.runs import new_key, result_of
from tests.support.waiting import eventually

# It holds a step until the test has seen enough.
WAIT = "until [ -e /tmp/go ]; do sleep 0.1; done"
# Told to stop, it is held in the same way.
SLOW_TO_STOP = f"trap '{WAIT}; exit 1' TERM; echo begun; while :; do sleep 0.1 || :; done"


def let_go(kubectl, key):
    (pod,) = kubectl("get", "pods", f"--selector=job-name={job_name(key)}", "--output=name").split()
    kubectl("exec", pod, "--container=steps", "--", "touch", "/tmp/go", check=False)  # The container may end first.


@pytest.fixture
def site(node, image):
    def site_in(namespace, level):
        kubectl = Kubectl(node.kubeconfig, namespace)
        kubectl("create", "namespace", namespace)
        kubectl("label", "namespace", namespace, f"pod-security.kubernetes.io/enforce={level}")
        kubectl("create", "serviceaccount", "powerless")
        return kubectl, JobRunner(cluster_of(node.kubeconfig), namespace, "powerless", image, "Never", Masker())

    return site_in


def test_a_restricted_job_with_no_rights_runs_once_and_keeps_its_secrets(site, node, busybox, tmp_path):
    kubectl, runner = site("restricted", "restricted")
    large = os.urandom(2 << 20)
    (tmp_path / "large").write_bytes(large)
    steps = (
        'echo "the password is $PASSWORD"; cat /var/run/secrets/kubernetes.io/serviceaccount/token',
        WAIT,
        'USER_ID=$(id -u); MADE="made-$((1000 + 1))"; cp large copy; cp "$KUBECONFIG" config; touch ~/file; echo last',
    )
    run = Run(
        busybox,
        steps,
        120,
        checkout=tmp_path,
        variables={"PASSWORD": "hunter-2222"},
        secrets=("hunter-2222",),
        exports=("USER_ID", "MADE"),
        artifacts=("copy", "config"),
        target_namespace="orders",
    )
    key = new_key("restricted", "migrate")
    runner.start(key, run)
    runner.start(key, run)
    with pytest.raises(LockedError, match="an earlier run of migrate has not ended"):
        runner.start(new_key("restricted", "migrate"), run)
    command = [sys.executable, "-m", "reconciler", "logs", "shop", "migrate", "-f", "-n", "restricted"]
    with subprocess.Popen([*command, "--kubeconfig", node.kubeconfig], stdout=subprocess.PIPE, text=True) as follower:
        try:
            live = [follower.stdout.readline() for _ in range(4)]
            assert live[1:3] == ["the password is ***\n", "***\n"]
            assert isinstance(runner.state(key), Running)
            let_go(kubectl, key)
            followed = "".join(live) + follower.stdout.read()
        except BaseException:
            follower.kill()
            raise
    assert follower.returncode == 0
    assert followed.endswith("last\n==> done\n")

    result = result_of(runner, key)
    assert result.exports == {"USER_ID": "65532", "MADE": "made-1001"}
    assert result.artifacts["copy"] == large
    assert b"namespace: orders" in result.artifacts["config"]
    assert len(kubectl.json("pods")["items"]) == 1
    visible = kubectl("get", "jobs,pods,events", "-o", "yaml")
    visible += kubectl("logs", f"job/{job_name(key)}", "--all-containers")
    for value in ("hunter-2222", "made-1001"):
        assert value not in visible
        assert base64.b64encode(value.encode()).decode() not in visible

    runner.release(key)
    runner.start(key, run)
    assert runner.state(key) is None
    eventually(lambda: kubectl("get", "jobs,pods,secrets", "-o", "name") == "")
    assert Cli("restricted")("logs", "shop", "migrate", "--kubeconfig", node.kubeconfig).out == followed


def test_each_way_that_a_job_ends_is_told_with_its_cause(site, busybox):
    kubectl, runner = site("baseline", "baseline")
    runs = {
        "root": Run(
            busybox,
            ('SEEN="$(id -u) $PWD $(stat -c %a /auth/key) $(cat /auth/key)"',),
            120,
            working_dir="/bin",
            files={"/auth/key": b"private"},
            modes={"/auth/key": 0o600},
            exports=("SEEN",),
        ),
        "fails": Run(busybox, (":", "echo no such table; exit 3"), 120),
        "slow": Run(busybox, (WAIT,), 10),
        "evicted": Run(busybox, (SLOW_TO_STOP,), 120),
        "no-shell": Run(busybox, (":",), 120, files={"/bin/sh": b""}),
        "misspelt": Run("Not An Image", (":",), 120),
    }
    keys = {name: new_key("baseline", name) for name in runs}
    for name, run in runs.items():
        runner.start(keys[name], run)
    eventually(lambda: "\nbegun\n" in runner.log(keys["evicted"]), timeout=90)
    kubectl("delete", "pods", "--selector=reconciler.dev/component=evicted", "--wait=false")
    assert "is being stopped" in runner.state(keys["evicted"]).message  # This look keeps its log.
    let_go(kubectl, keys["evicted"])

    evicted, misspelt = (result_of(runner, keys[name]).message for name in ("evicted", "misspelt"))
    assert "was interrupted" in evicted or "Pod was removed before its result was read" in evicted
    assert misspelt.startswith("the run's Pod did not start: InvalidImageName")
    assert result_of(runner, keys["root"]) == Succeeded({"SEEN": "0 /bin 600 private"})
    assert result_of(runner, keys["fails"]) == Failed(
        "step 2 of 2 (echo no such table; exit 3) failed with exit code 3:\nno such table", step=2
    )
    assert result_of(runner, keys["slow"]).timed_out
    assert "image cannot run /bin/sh" in result_of(runner, keys["no-shell"]).message

    kubectl("delete", "serviceaccount", "powerless")
    kubectl("wait", f"job/{job_name(keys['root'])}", "--for=condition=Complete", "--timeout=90s")
    unreleased, nobody = keys.pop("root"), new_key("baseline", "root")
    runner.start(nobody, runs["root"])
    eventually(lambda: 'serviceaccount "powerless" not found' in runner.state(nobody).message)
    assert runner.state(unreleased) is None
    runner.forget(nobody.owner, "root")

    for name, key in keys.items():
        runner.release(key)
        assert runner.log(key).startswith("==> the run" if name in ("misspelt", "no-shell") else "==> step 1"), name
        runner.forget(key.owner, name)
    assert kubectl("get", "jobs,secrets,configmaps", "--selector=reconciler.dev/run", "-o", "name") == ""
