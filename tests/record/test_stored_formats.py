"""What a release leaves outside the record opens in the next one, and what a later release leaves is not misread."""

import base64
import io
import json
import zipfile
from pathlib import Path

import pytest

from reconciler.api.component import Component
from reconciler.api.objects import Owner
from reconciler.controllers.pulls.comment import marker
from reconciler.daemon.git_events import GitEvent
from reconciler.daemon.hook_relay import HookRelay
from reconciler.errors import RecordError
from reconciler.masking import Masker
from reconciler.record.runs import SavedPlan
from reconciler.runners import sealing
from reconciler.runners.job import JobRunner
from reconciler.runners.job_spec import orders_secret
from reconciler.runners.kept_logs import KeptLogs
from reconciler.runners.model import Failed, RunKey, Running, Succeeded
from reconciler.runners.terraform.commands import apply_run
from reconciler.runners.terraform.module import TerraformInputs
from reconciler.runners.terraform.plan import open_saved
from reconciler.runners.terraform.state import state_secret
from tests.support.daemon import cluster_of
from tests.support.waiting import eventually

FIXTURES = Path(__file__).parents[2] / "fixtures"
OWNER = Owner("Environment", "sample", "shop")


@pytest.fixture
def cluster(control_plane):
    return cluster_of(control_plane.kubeconfig)


def test_a_kept_log(cluster, kubectl, namespace):
    name = kubectl("create", "-o", "name", "-f", FIXTURES / "run-log-v1/configmap.json").strip()
    logs = KeptLogs(cluster, namespace)
    log = logs.of_run(RunKey(OWNER, "migrate", "deploy", "t1"))
    assert (log.component, log.action, log.failed) == ("migrate", "deploy", True)
    assert "migrating as ***\n" in log.text
    assert logs.of_owner(OWNER) == [log]

    kubectl("patch", name, "--patch", '{"data": {"version": "2"}}')
    with pytest.raises(RecordError, match="newer release"):
        logs.of_owner(OWNER)


@pytest.mark.parametrize(
    ("sample", "token", "expected"),
    [
        ("run-job-v1", "t2", Succeeded({"VERSION": "7"}, {"report.txt": b"done\n"})),
        ("run-job-v2", "t3", Failed("step 2 of 2 (false) failed with exit code 1", 2, False, {"ID": "db-7"}, b"{}")),
    ],
)
def test_a_job_that_is_under_way(cluster, kubectl, namespace, sample, token, expected):
    kubectl("create", "-f", FIXTURES / sample / "objects.json")
    runner, key = JobRunner(cluster, namespace, None, "", "", Masker()), RunKey(OWNER, "migrate", "deploy", token)
    assert isinstance(runner.state(key), Running)
    (job,) = kubectl.json("jobs")["items"]
    secret = base64.b64decode(kubectl.json("secret", orders_secret(job))["data"]["key"])
    result = sealing.unseal((FIXTURES / sample / "result.txt").read_bytes(), secret)
    assert result == expected

    kubectl("annotate", "jobs", "--all", "--overwrite", "reconciler.dev/run-version=3")
    for call in (runner.state, runner.release):
        with pytest.raises(RecordError, match="started by a newer release"):
            call(key)
    kubectl("annotate", "jobs", "--all", "reconciler.dev/run-version-")  # As the first release wrote it.
    runner.release(key)
    assert kubectl("get", "jobs,secrets", "-o", "name") == ""


def test_a_saved_terraform_plan(tmp_path):
    plan = SavedPlan.model_validate_json((FIXTURES / "terraform-plan-v1/plan.json").read_text())
    assert [(change.address, change.action) for change in plan.changes] == [
        ("kubernetes_config_map_v1.settings", "create")
    ]
    (tmp_path / "main.tf").touch()
    component = Component.parse({"name": "db", "type": "terraform", "path": "."})
    inputs, saved = TerraformInputs(OWNER, component, "", 60, tmp_path, "."), base64.b64decode(plan.data)
    files = {Path(name).name: data for name, data in apply_run(inputs, saved).files.items()}
    with zipfile.ZipFile(io.BytesIO(files["saved.plan"])) as archive:
        assert b"kubernetes_config_map_v1.settings" in archive.read("tfplan")
        assert archive.read(".terraform.lock.hcl") == files[".terraform.lock.hcl"]

    later = SavedPlan.model_validate_json((FIXTURES / "terraform-plan-v2/plan.json").read_text())
    with zipfile.ZipFile(io.BytesIO(open_saved(base64.b64decode(later.data)).written["code.zip"].content)) as archive:
        assert archive.namelist() == ["main.tf"]

    with pytest.raises(RecordError, match="newer release"):
        apply_run(inputs, saved.replace(b"reconciler-plan1", b"reconciler-plan3"))


def test_the_hook_lease(cluster, kubectl, namespace):
    heard, sample = [], FIXTURES / "hook-lease-v1/lease.json"
    kubectl("create", "-f", sample)
    relay = HookRelay(cluster, namespace, "reconciler-hooks", heard.append)
    try:
        news = eventually(lambda: next((received for received in heard if received.topics), None))
        assert news.touches_pull_requests("https://git.example/shop.git")
        assert not news.touches_pull_requests("https://git.example/other.git")

        eventually(lambda: GitEvent(None) in heard)  # The end of the first list.
        heard.clear()
        note = json.loads(json.loads(sample.read_text())["metadata"]["annotations"]["reconciler.dev/hooks"])
        kubectl(
            "annotate", "leases", "--all", "--overwrite", f"reconciler.dev/hooks={json.dumps(note | {'version': 2})}"
        )
        assert eventually(lambda: heard) == [GitEvent(None)]
    finally:
        relay.informer.stop()


def test_the_names_by_which_a_state_and_a_comment_are_found_again():
    assert state_secret(OWNER, "db") == "tfstate-default-shop-db-r7b9aed22"
    assert marker("sample/shop") == "<!-- reconciler plan v1 sample/shop -->\n"
