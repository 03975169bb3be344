"""Slack: through an incoming webhook, or as a bot, which can answer in a thread."""

from collections.abc import Sequence

import orjson

from reconciler.api.objects import dig
from reconciler.notify.endpoint import DeliveryError, Endpoint, error_code
from reconciler.report.block_kit import slack_message
from reconciler.report.notice import Notice

_API = "https://slack.com/api"
_NEVER_ACCEPTED = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long", "no_text")


def send(endpoint: Endpoint, notices: Sequence[Notice], thread: str | None) -> str | None:
    message, channel = slack_message(notices), endpoint.target.channel
    if channel is None:
        url = endpoint.need("url", "the webhook's URL. To post as a bot, give the target a channel")
        endpoint.post(url, orjson.dumps(message))
        return None
    bearer = {"Authorization": f"Bearer {endpoint.need('token', 'the bot token')}"}
    url = f"{(endpoint.secret.get('apiUrl') or _API).rstrip('/')}/chat.postMessage"
    message |= {"channel": channel} | ({"thread_ts": thread} if thread else {})
    answer = _json(endpoint.post(url, orjson.dumps(message), bearer))
    if dig(answer, "ok") is not True:
        code = error_code(dig(answer, "error"))
        if thread and code in ("thread_not_found", "cannot_reply_to_message", "restricted_action_thread_locked"):
            return send(endpoint, notices, None)
        why = f"it answered {code}" if code else "it does not answer like Slack's API"
        raise DeliveryError(why, retryable=code not in _NEVER_ACCEPTED)
    ts = dig(answer, "ts")
    return ts if isinstance(ts, str) and ts.replace(".", "").isdecimal() and len(ts) < 30 else None


def _json(answer: bytes) -> object:
    try:
        return orjson.loads(answer)
    except orjson.JSONDecodeError:
        return None
