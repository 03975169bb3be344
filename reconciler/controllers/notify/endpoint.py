"""A target with its Secret read, and the one way to post to it."""

import base64
import http.client
import re
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import unquote, urlsplit

from reconciler.api import times
from reconciler.api.notify import NotifyTarget
from reconciler.errors import ReconcilerError
from reconciler.hosts import HostRule
from reconciler.hosts.gate import HostUnreachableError, gate

_TIMEOUT = 10
_LONGEST_ANSWER = 1 << 20
_LONGEST_RETRY_AFTER = 3600
# These speak of the message. Any other refusal ends when someone mends the Secret or the receiver.
_NEVER_ACCEPTED = (400, 413, 422)
_ERROR_CODE = re.compile(r"[a-z_]{1,50}")


class DeliveryError(ReconcilerError):
    """Its message holds no value of the Secret, and nothing of an answer but an error code."""

    def __init__(self, message: str, *, retryable: bool = True, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retryable, self.retry_after = retryable, retry_after


@dataclass(frozen=True)
class Endpoint:
    target: NotifyTarget
    secret: Mapping[str, str] = field(repr=False)
    hosts: HostRule

    def need(self, key: str, meaning: str) -> str:
        if not self.secret.get(key):
            raise DeliveryError(f"its Secret needs a key {key} that holds {meaning}")
        return self.secret[key]

    def post(self, url: str, body: bytes, headers: Mapping[str, str] | None = None) -> bytes:
        """Through the gate, so that a second DNS answer cannot lead elsewhere. urllib honours SSL_CERT_FILE."""
        try:
            with gate(self.hosts) as proxy:
                return self._post(url, body, headers, urllib.request.ProxyHandler({"http": proxy, "https": proxy}))
        except HostUnreachableError:
            raise DeliveryError("it cannot be reached (no connection)") from None

    def _post(
        self, url: str, body: bytes, headers: Mapping[str, str] | None, proxy: urllib.request.ProxyHandler
    ) -> bytes:
        url, login = _without_login(url)
        self.hosts.check_url(url)
        sent = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "reconciler", **login}
        try:
            request = urllib.request.Request(url, body, sent | dict(headers or {}))
            with urllib.request.build_opener(_NoRedirects, proxy).open(request, timeout=_TIMEOUT) as answer:
                return bytes(answer.read(_LONGEST_ANSWER))
        except urllib.error.HTTPError as error:
            raise self._refusal(error) from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            raise DeliveryError(f"it cannot be reached ({type(cause).__name__})") from None

    def _refusal(self, error: urllib.error.HTTPError) -> DeliveryError:
        try:
            with error:
                code = error_code(error.read(100).decode(errors="replace")) if self.target.type == "slack" else ""
        except (OSError, http.client.HTTPException):
            code = ""
        why = "a redirect, which is not followed" if error.code < 400 else code
        return DeliveryError(
            f"it answered {error.code}{f' ({why})' if why else ''}",
            retryable=error.code not in _NEVER_ACCEPTED,
            retry_after=retry_after(error.headers.get("Retry-After", "")),
        )


def error_code(text: object) -> str:
    return text if isinstance(text, str) and _ERROR_CODE.fullmatch(text) else ""


def retry_after(header: str) -> float:
    """The header holds seconds or a date."""
    try:
        seconds = float(header) if header.strip().isdecimal() else _seconds_until(header)
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


def _seconds_until(date: str) -> float:
    moment = parsedate_to_datetime(date)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - times.now()).total_seconds()


def _without_login(url: str) -> tuple[str, dict[str, str]]:
    try:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        # urllib would decode a percent sign, and call another host than the one that was checked.
        if parts.scheme not in ("http", "https") or not parts.hostname or "%" in host or parts.port == 0:
            raise ValueError
    except ValueError:
        raise DeliveryError("the address in its Secret is no http or https URL") from None
    basic = base64.b64encode(unquote(login).encode()).decode()
    return parts._replace(netloc=host).geturl(), {"Authorization": f"Basic {basic}"} if login else {}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None
