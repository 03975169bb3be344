"""What a drift message says of the files, and which commands it gives."""

import pytest

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.objects import Origin, Owner
from reconciler.controllers.owner.guidance import guided
from reconciler.notify.notifiers.alertmanager import alert
from reconciler.notify.notifiers.webhook import payload
from reconciler.plan.model import Declared, Verdict
from reconciler.report.notice import Notice

OWNER = Owner("Environment", "shop", "prod")
SOURCE = {"repo": "https://me:hunter22@git.example/team/shop.git", "ref": "main"}
SNOOZE, SYNC = "snooze prod -n shop 'role/a b' --for 2h", "sync prod -n shop"
CAPTURE = "capture prod -n shop --pull-request"


def notice_about(component, state="modified", is_healed=False):
    body = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "a b"}}
    spec = EnvironmentSpec.parse({"source": SOURCE, "components": [{"name": "web", "path": "web"} | component]})
    drift = [Verdict(Declared.of(body, "web", Origin("web/role.yaml", 3)), state)]
    return guided(Notice("DriftDetected", OWNER), spec, drift, is_healed=is_healed)


@pytest.mark.parametrize(
    ("notice", "file", "commands"),
    [
        (notice_about({}), "web/role.yaml", [SNOOZE, CAPTURE, SYNC]),
        (notice_about({}, "missing", True), "web/role.yaml", [SNOOZE, CAPTURE.replace("--", "--deletions --")]),
        (notice_about({"helm": {"valuesFiles": ["a.yaml", "../b.yaml"]}}), "b.yaml", [SNOOZE, CAPTURE, SYNC]),
        (notice_about({"source": SOURCE | {"ref": "v1"}}), "web/role.yaml", [SNOOZE, SYNC]),
    ],
)
def test_a_message_gives_the_file_and_only_commands_that_can_work(notice, file, commands):
    sent = payload(Notice.read(notice.to_json(), OWNER))
    assert [(source["repository"], source["file"]) for source in sent["sources"]] == [
        ("https://git.example/team/shop.git", file)
    ]
    assert [step["command"].removeprefix("reconciler ") for step in sent["nextSteps"]] == commands
    assert f"\nreconciler {SNOOZE}\n" in alert(notice, {})["annotations"]["description"]
