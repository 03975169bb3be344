"""A loopback stand-in for a Slack incoming webhook and for chat.postMessage, which refuses what Slack refuses."""

import json
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from reconciler.api.objects import Json, dig

# Block Kit's limits for one message.
_MOST_BLOCKS = 50
_MOST_ITEMS = 10
_LONGEST_HEADER = 150
_LONGEST_FIELD = 2000
_LONGEST_TEXT = 3000
# Not documented: the size at which users report that Slack refuses a message's blocks.
_LONGEST_BLOCKS = 13_000
_POST_MESSAGE = "/api/chat.postMessage"


class _Answer(NamedTuple):
    status: int
    body: str
    retry_after: int | None = None


class SlackStandIn:
    """`messages` holds the payloads that were accepted, a bot's with their `ts`. `requests` counts refused ones too."""

    CHANNEL = "C0DEMO"

    def __init__(self, on_message: Callable[[Json], None] | None = None) -> None:
        self.messages: list[Json] = []
        self.requests = 0
        self.token = f"xoxb-{secrets.token_hex(12)}"
        self._on_message = on_message
        self._path = f"/services/T0DEMO/B0DEMO/{secrets.token_hex(12)}"
        self._failures: deque[_Answer] = deque()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self._answer))
        self.url = f"http://127.0.0.1:{self._server.server_port}{self._path}"
        self.api_url = f"http://127.0.0.1:{self._server.server_port}/api"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), name="slack", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def fail_next(self, count: int = 1, *, status: int = 429, retry_after: int | None = None, error: str = "") -> None:
        """The Web API gives most of its errors with the status 200."""
        self._failures.extend([_Answer(status, error, retry_after)] * count)

    def _answer(self, path: str, headers: Message, body: bytes) -> _Answer:
        with self._lock:
            self.requests += 1
            failure = self._failures.popleft() if self._failures else None
            try:
                payload = json.loads(body)
            except ValueError:
                payload = None
            if path == _POST_MESSAGE:
                return self._post_message(headers, payload, failure)
            if failure:
                usual = "rate_limited" if failure.status == 429 else "rollup_error"
                return failure._replace(body=failure.body or usual)
            if path != self._path:
                return _Answer(404, "no_service")
            if refusal := _refusal(payload):
                return _Answer(400, refusal)
            self._accept(payload)
            return _Answer(200, "ok")

    def _post_message(self, headers: Message, payload: Any, failure: _Answer | None) -> _Answer:
        if failure:
            error = failure.body or ("ratelimited" if failure.status == 429 else "internal_error")
            return failure._replace(body=json.dumps({"ok": False, "error": error}))
        if refusal := self._bot_refusal(headers, payload):
            return _Answer(200, json.dumps({"ok": False, "error": refusal}))
        ts = f"{int(time.time())}.{len(self.messages):06}"
        self._accept(payload | {"ts": ts})
        return _Answer(200, json.dumps({"ok": True, "channel": self.CHANNEL, "ts": ts, "message": self.messages[-1]}))

    def _bot_refusal(self, headers: Message, payload: Any) -> str | None:
        if headers["Authorization"] != f"Bearer {self.token}":
            return "invalid_auth" if headers["Authorization"] else "not_authed"
        if headers.get_content_type() != "application/json":
            return "invalid_post_type"
        if not isinstance(payload, dict):
            return "invalid_json"
        if payload.get("channel") != self.CHANNEL:
            return "channel_not_found"
        is_too_long = len(json.dumps(payload.get("blocks"))) > _LONGEST_BLOCKS
        return _refusal(payload) or ("msg_blocks_too_long" if is_too_long else None)

    def _accept(self, payload: Json) -> None:
        self.messages.append(payload)
        if self._on_message:
            self._on_message(payload)


def _handler(answer: Callable[[str, Message, bytes], _Answer]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, body, retry_after = answer(self.path, self.headers, sent)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            if retry_after is not None:
                self.send_header("Retry-After", str(retry_after))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, format: str, *args: Any) -> None:
            """Keep the demo's terminal clean."""

    return Handler


def _refusal(payload: Any) -> str | None:
    if not isinstance(payload, dict):
        return "invalid_payload"
    blocks = payload.get("blocks", [])
    if not isinstance(blocks, list):
        return "invalid_blocks_format"
    if not (blocks or payload.get("text") or payload.get("attachments")):
        return "no_text"
    if len(blocks) > _MOST_BLOCKS or not all(map(_is_valid_block, blocks)):
        return "invalid_blocks"
    return None


def _is_valid_block(block: Any) -> bool:
    text, fields, elements = (dig(block, key) for key in ("text", "fields", "elements"))
    match dig(block, "type"):
        case "header":
            return _is_text(text, _LONGEST_HEADER) and text["type"] == "plain_text"
        case "section" if fields is None:
            return _is_text(text, _LONGEST_TEXT)
        case "section":
            fields_fit = _is_short_list(fields) and all(_is_text(field, _LONGEST_FIELD) for field in fields)
            return fields_fit and (text is None or _is_text(text, _LONGEST_TEXT))
        case "context":
            return _is_short_list(elements) and all(
                dig(element, "type") == "image" or _is_text(element, _LONGEST_TEXT) for element in elements
            )
        case kind:
            return kind in ("actions", "divider", "image", "markdown", "rich_text")


def _is_short_list(value: Any) -> bool:
    return isinstance(value, list) and 0 < len(value) <= _MOST_ITEMS


def _is_text(value: Any, longest: int) -> bool:
    text = dig(value, "text")
    return dig(value, "type") in ("plain_text", "mrkdwn") and isinstance(text, str) and 0 < len(text) <= longest
