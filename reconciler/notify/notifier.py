"""What a notifier provides, and the `Endpoint` through which it posts."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import unquote, urlsplit

from reconciler.api.notify import NotifyTarget
from reconciler.errors import ReconcilerError
from reconciler.hosts import HostRule
from reconciler.hosts.http import HttpClient, HttpResponse, NoAnswerError, retry_after
from reconciler.notify.queues import NoticeQueue
from reconciler.report.notice import Notice

_ANSWER_WITHIN = 30
_LONGEST_ANSWER = 1 << 20
# These speak of the message. Any other refusal ends when someone mends the Secret or the receiver.
_NEVER_ACCEPTED = (400, 413, 422)
_ERROR_CODE = re.compile(r"[a-z_]{1,50}")


class Send(Protocol):
    def __call__(self, endpoint: "Endpoint", notices: Sequence[Notice], thread: str | None, /) -> str | None:
        """Makes one request, in `thread` if there is one. Gives the new message's id if follow-ups can answer it."""


@dataclass(frozen=True)
class Notifier:
    """How notices are sent to one service. Masking, storing, retries and metrics are done for it."""

    send: Send
    queue: type[NoticeQueue] = NoticeQueue
    most_owners: int = 1
    """In one request."""
    quiet: float = 1
    """A burst is over after so many seconds without a new notice."""
    pace: float = 0
    """Seconds between two requests."""


class DeliveryError(ReconcilerError):
    """Its message holds no value of the Secret, and nothing of an answer but an error code."""

    def __init__(self, message: str, *, retryable: bool = True, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retryable, self.retry_after = retryable, retry_after


@dataclass(frozen=True)
class Endpoint:
    """A target with its Secret read."""

    target: NotifyTarget
    secret: Mapping[str, str] = field(repr=False)
    hosts: HostRule

    def need(self, key: str, meaning: str) -> str:
        if not self.secret.get(key):
            raise DeliveryError(f"its Secret needs a key {key} that holds {meaning}")
        return self.secret[key]

    def post(self, url: str, body: bytes, headers: Mapping[str, str] | None = None, *, coded: bool = False) -> bytes:
        """`coded` says that the body of a refusal is an error code, which may be shown."""
        url, login = _without_login(url)
        sent = {"Content-Type": "application/json; charset=utf-8", **login, **(headers or {})}
        try:
            answer = HttpClient(self.hosts, _ANSWER_WITHIN, _LONGEST_ANSWER).request("POST", url, body, sent)
        except NoAnswerError as error:
            raise DeliveryError(f"it cannot be reached ({error})") from None
        if not 200 <= answer.status < 300:
            raise _refusal(answer, coded)
        return answer.body


def _refusal(answer: HttpResponse, coded: bool) -> DeliveryError:
    code = error_code(answer.body[:100].decode(errors="replace")) if coded else ""
    why = "a redirect, which is not followed" if 300 <= answer.status < 400 else code
    return DeliveryError(
        f"it answered {answer.status}{f' ({why})' if why else ''}",
        retryable=answer.status not in _NEVER_ACCEPTED,
        retry_after=retry_after(answer.headers.get("Retry-After", "")),
    )


def error_code(text: object) -> str:
    return text if isinstance(text, str) and _ERROR_CODE.fullmatch(text) else ""


def _without_login(url: str) -> tuple[str, dict[str, str]]:
    try:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        # A proxy may decode a percent sign, and call another host than the one that was checked.
        if parts.scheme not in ("http", "https") or not parts.hostname or "%" in host or parts.port == 0:
            raise ValueError
    except ValueError:
        raise DeliveryError("the address in its Secret is no http or https URL") from None
    basic = base64.b64encode(unquote(login).encode()).decode()
    return parts._replace(netloc=host).geturl(), {"Authorization": f"Basic {basic}"} if login else {}
