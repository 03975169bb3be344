import json

import pytest
import urllib3

from reconciler.api.objects import Owner
from reconciler.api.status import FieldStatus, ResourceStatus
from reconciler.demo.slack import SlackStandIn
from reconciler.notify.notifiers.slack import MOST_NOTICES, slack_message
from reconciler.report.notice import LISTED, TOPICS, Notice

OWNER = Owner("Environment", "shop", "prod")
COMMAND = f"reconciler approve {'n' * 63} -n {'s' * 63} --plan 0123456789ab"


def resources(value, count=LISTED, fields=5):
    changed = [FieldStatus(path=f"data.key{number}", desired=value, live=value) for number in range(fields)]
    common = {"api_version": "v1", "kind": "ConfigMap", "state": "modified", "cause": "cluster", "fields": changed}
    return tuple(ResourceStatus(name=f"map-{number}", **common) for number in range(count))


@pytest.mark.parametrize("owners", [1, MOST_NOTICES])
@pytest.mark.parametrize("letter", ["x", '"', "\N{ROCKET}"])
def test_the_largest_message_is_one_that_slack_takes(slack, owners, letter):
    large = {"text": letter * 2000, "resources": resources(letter * 300), "objects": ("o" * 300,) * LISTED, "more": 9}
    notices = [
        Notice("DriftDetected", Owner("Environment", "shop", f"{number}-{'e' * 250}"), **large)
        for number in range(owners)
    ]
    body, bearer = (
        slack_message(notices) | {"channel": SlackStandIn.CHANNEL},
        {"Authorization": f"Bearer {slack.token}"},
    )

    def post():
        return urllib3.request("POST", f"{slack.api_url}/chat.postMessage", json=body, headers=bearer).json()

    assert post()["ok"]
    body["blocks"] += [{"type": "section", "text": {"type": "plain_text", "text": "x" * 3000}}] * 5
    assert post() == {"ok": False, "error": "msg_blocks_too_long"}


@pytest.mark.parametrize("owners", [1, MOST_NOTICES])
@pytest.mark.parametrize("letter", ["x", "\N{ROCKET}"])
def test_no_command_is_cut(owners, letter):
    plan = {"resources": resources(letter * 300), "command": COMMAND}
    notices = [
        Notice("ApprovalNeeded", Owner("Environment", "s" * 63, f"{number:063}"), **plan) for number in range(owners)
    ]
    assert json.dumps(slack_message(notices)["blocks"]).count(COMMAND) == owners


@pytest.mark.parametrize("topic", [topic for topic, traits in TOPICS.items() if traits.event])
def test_markup_stays_text(topic):
    markup = "<!channel> <@U123> <https://example.com|here> & *bold*"
    for notice in (Notice(topic, OWNER, markup), Notice(topic, OWNER, resources=resources(markup, 1))):
        message = slack_message([notice])
        assert "&lt;!channel&gt;" in message["text"]
        assert "<" not in message["text"]
        assert {block["text"]["type"] for block in message["blocks"]} == {"plain_text"}
        assert markup in message["blocks"][1]["text"]["text"]


def test_a_late_message_says_when_it_happened_and_another_kind_is_named():
    late = Notice("Failed", Owner("ClusterTemplateInstance", "", "base"), "Why", time="2026-01-05T09:30:00Z")
    texts = [block["text"]["text"] for block in slack_message([late])["blocks"]]
    assert texts == [":x: Failed in ClusterTemplateInstance base", "Why", "This happened at 2026-01-05T09:30:00Z."]


@pytest.mark.parametrize("size", [40_000, 20_000, 5_000, 500])
def test_a_notice_loses_values_before_it_loses_objects(size):
    whole = Notice("DriftDetected", OWNER, resources=resources("x" * 300))
    short = whole.within(size)
    assert short.size <= size
    assert (short.drifted, bool(short.resources), short == whole) == (whole.drifted, size > 500, size == 40_000)
    assert Notice.read(json.loads(json.dumps(short.to_json())), OWNER) == short


def test_news_of_a_template_instance_does_not_speak_of_git():
    field = FieldStatus(path="data.a", desired="1", live="2", cause="git")
    changed = ResourceStatus(
        api_version="v1", kind="ConfigMap", name="a", state="modified", cause="git", fields=[field]
    )
    for kind, source in (("Environment", "Git"), ("TemplateInstance", "its declaration")):
        notice = Notice("Applied", Owner(kind, "shop", "one"), resources=(changed,))
        assert json.dumps(slack_message([notice])["blocks"]).count(f"changed in {source}") == 2
