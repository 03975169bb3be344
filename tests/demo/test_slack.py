import pytest
import urllib3

from reconciler.demo.slack import SlackStandIn


def post(url, payload):
    response = urllib3.request("POST", url, json=payload, retries=False)
    return response.status, response.data.decode()


def block(kind, length):
    return {"type": kind, "text": {"type": "plain_text", "text": "x" * length}}


def test_a_message_at_every_limit_is_kept_and_announced():
    payload = {"blocks": [block("header", 150), *[block("section", 3000)] * 49]}
    announced = []
    with SlackStandIn(on_message=announced.append) as slack:
        assert post(slack.url, payload) == (200, "ok")
    assert slack.messages == announced == [payload]


@pytest.mark.parametrize(
    ("payload", "refusal"),
    [
        (["text"], "invalid_payload"),
        ({"text": ""}, "no_text"),
        ({"blocks": "text"}, "invalid_blocks_format"),
        ({"blocks": [{"type": "divider"}] * 51}, "invalid_blocks"),
        ({"blocks": [block("section", 3001)]}, "invalid_blocks"),
        ({"blocks": [block("section", 0)]}, "invalid_blocks"),
        ({"blocks": [block("header", 151)]}, "invalid_blocks"),
        ({"blocks": [block("paragraph", 1)]}, "invalid_blocks"),
        ({"blocks": [{"type": "section", "fields": [{"type": "mrkdwn", "text": "x"}] * 11}]}, "invalid_blocks"),
        ({"blocks": [{"type": "context", "elements": []}]}, "invalid_blocks"),
    ],
)
def test_what_slack_refuses_is_refused(slack, payload, refusal):
    assert post(slack.url, payload) == (400, refusal)
    assert slack.messages == []


def test_a_wrong_path_is_no_service(slack):
    assert post(f"{slack.url}x", {"text": "hello"}) == (404, "no_service")


def test_it_fails_as_often_as_it_is_told_to(slack):
    slack.fail_next(2, status=429, retry_after=3)
    responses = [urllib3.request("POST", slack.url, json={"text": "hello"}, retries=False) for _ in range(3)]
    assert [(response.status, response.headers.get("Retry-After")) for response in responses] == [
        (429, "3"),
        (429, "3"),
        (200, None),
    ]
    assert (slack.requests, len(slack.messages)) == (3, 1)
