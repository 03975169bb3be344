"""Requests to one Git host's API with one token: one at a time, conditional where possible, within its rate limits."""

import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import orjson
import urllib3

from reconciler.api.objects import Json, dig
from reconciler.controllers.notify.endpoint import retry_after
from reconciler.errors import InvalidInputError, ReconcilerError
from reconciler.hosts import HostRule
from reconciler.hosts.gate import HostUnreachableError, gate
from reconciler.masking import Masker

T = TypeVar("T")
_Answer = tuple[int, Mapping[str, str], bytes]

_PAGE, _MOST_PAGES = 100, 50
_LARGEST_ANSWER = 16 * 1024 * 1024
_SILENCE_LIMIT, _ANSWER_WITHIN = 15, 60
_USUAL_PAUSE, _LONGEST_PAUSE = 60, 3600
_WRITES_A_MINUTE = 60
_REMEMBERED_ANSWERS = 2000
_ADVICE = {
    401: "Check the token in pullRequests.secretRef.",
    403: "Check the token's permissions.",
    404: "Check pullRequests.apiUrl, and that the token may see the repository.",
}


class GitHostError(ReconcilerError):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class RateLimitedError(GitHostError):
    def __init__(self, until: float) -> None:
        super().__init__("the Git host's rate limit is reached, so pull requests wait until it lifts")
        self.until = until
        """By `time.monotonic()`."""


@dataclass(frozen=True)
class _Remembered:
    asked_at: float
    etag: str | None
    value: Any


class Client:
    def __init__(
        self, url: str, secret: Mapping[str, bytes], hosts: HostRule, before_write: Callable[[], None]
    ) -> None:
        self.url, self._hosts, self._before_write = url, hosts, before_write
        self._token = secret.get("token", b"").decode(errors="replace").strip()
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise InvalidInputError("the Secret needs a key token, of one line", place="pullRequests.secretRef")
        self._tls = _trusting(secret.get("ca.crt"))
        self._answers: dict[str, _Remembered] = {}
        self._writes = deque[float](maxlen=_WRITES_A_MINUTE)
        self._paused_until = 0.0
        self._lock = threading.RLock()

    def get(self, path: str, pick: Callable[[Any], T], since: float) -> T:
        """Only what `pick` takes is kept. An answer asked for at or after `since`, a `time.monotonic()`, is reused."""
        with self._lock:
            known, now = self._answers.get(path), time.monotonic()
            if known and known.asked_at >= since:
                return cast(T, known.value)
            code, headers, data = self._send("GET", self.url + path, etag=known.etag if known else None)
            self._answers.pop(path, None)
            if known and code == 304:
                self._answers[path] = _Remembered(now, known.etag, known.value)
            else:
                self._answers[path] = _Remembered(now, headers.get("ETag"), self._read(data, pick))
            if len(self._answers) > _REMEMBERED_ANSWERS:
                del self._answers[next(iter(self._answers))]
            return cast(T, self._answers[path].value)

    def all(self, path: str, pick: Callable[[Json], T], since: float) -> list[T]:
        """Pages are counted here: a Link header could lead the token elsewhere, and a 304 need not bring one."""
        found: list[T] = []
        for number in range(1, _MOST_PAGES + 1):
            query = f"{'&' if '?' in path else '?'}per_page={_PAGE}&page={number}"
            page = self.get(path + query, lambda items: [pick(item) for item in items], since)
            found += page
            if len(page) < _PAGE:
                return found
        raise GitHostError(f"{path} lists over {_PAGE * _MOST_PAGES} items, which is more than is read")

    def ask(self, url: str, body: Json, pick: Callable[[Any], T]) -> T:
        """A POST that changes nothing."""
        with self._lock:
            return self._read(self._send("POST", url, body)[2], pick)

    def write(self, method: str, path: str, body: Json) -> None:
        with self._lock:
            if len(self._writes) == _WRITES_A_MINUTE:
                time.sleep(max(self._writes[0] + 60 - time.monotonic(), 0))
            self._send(method, self.url + path, body)
            self._writes.append(time.monotonic())

    def _send(self, method: str, url: str, body: Json | None = None, etag: str | None = None) -> _Answer:
        if time.monotonic() < self._paused_until:
            raise RateLimitedError(self._paused_until)
        self._hosts.check_url(url)
        sent = {"Authorization": f"Bearer {self._token}", "User-Agent": "reconciler", "Accept": "application/json"}
        sent |= {"Content-Type": "application/json"} if body else {"If-None-Match": etag} if etag else {}
        code, headers, data = self._exchange(method, url, orjson.dumps(body) if body else None, sent)
        if pause := pause_asked(code, headers, data):
            self._paused_until = time.monotonic() + pause
            if code in (403, 429):
                raise RateLimitedError(self._paused_until)
        if code >= 300 and not (code == 304 and etag):
            asked = f"{method} {url.partition('?')[0]}"
            raise GitHostError(f"{asked} was answered with {code}{self._cause(code, data)}", code)
        return code, headers, data

    def _exchange(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> _Answer:
        # Through the gate, since a name may resolve otherwise than when it was checked.
        try:
            with gate(self._hosts) as proxy, urllib3.ProxyManager(proxy, ssl_context=self._tls) as http:
                if method != "GET":
                    self._before_write()
                return self._request(http, method, url, body, headers)
        except HostUnreachableError as error:
            raise GitHostError(f"{self.url} cannot be reached: {error}") from None

    def _request(
        self, http: urllib3.ProxyManager, method: str, url: str, body: bytes | None, headers: dict[str, str]
    ) -> _Answer:
        data, deadline = bytearray(), time.monotonic() + _ANSWER_WITHIN
        how: dict[str, Any] = {"redirect": False, "retries": False, "preload_content": False, "timeout": _SILENCE_LIMIT}
        try:
            with http.request(method, url, body=body, headers=headers, **how) as response:
                while chunk := response.read1(65536):
                    data += chunk
                    if len(data) > _LARGEST_ANSWER or time.monotonic() > deadline:
                        raise GitHostError(f"the answer of {self.url} is too long or too slow")
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            distrusted = "CERTIFICATE_VERIFY" in str(error)
            why = "its certificate is not trusted. Add ca.crt to the Secret" if distrusted else type(error).__name__
            raise GitHostError(f"{self.url} cannot be reached: {why}") from None
        return response.status, response.headers, bytes(data)

    def _read(self, data: bytes, pick: Callable[[Any], T]) -> T:
        try:
            return pick(orjson.loads(data))
        except (ValueError, LookupError, TypeError):
            raise GitHostError(f"{self.url} does not answer like this provider's API. Check pullRequests.") from None

    def _cause(self, code: int, data: bytes) -> str:
        if code < 400:
            return ", a redirect, which the token does not follow. If the repository has moved, use its new URL."
        said = None
        with suppress(ValueError):
            said = dig(orjson.loads(data), "message")
        words = f" ({Masker([self._token]).text(str(said))[:200]})" if said else ""
        return f"{words}. {_ADVICE.get(code, '')}".rstrip()


def pause_asked(code: int, headers: Mapping[str, str], data: bytes) -> float:
    """For how many seconds the host wants no request. It may say so with the last answer that it grants."""
    if pause := retry_after(headers.get("Retry-After", "")):
        return pause
    for name in ("X-RateLimit", "RateLimit"):
        if headers.get(f"{name}-Remaining") == "0" and (reset := headers.get(f"{name}-Reset", "")).isdecimal():
            return min(max(float(reset) - time.time(), 1), _LONGEST_PAUSE)
    return _USUAL_PAUSE if code == 429 or (code == 403 and b"rate limit" in data) else 0


def _trusting(authority: bytes | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # As Git does, accept the certificates that a private CA commonly makes.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if authority:
            context.load_verify_locations(cadata=authority.decode())
    except (ssl.SSLError, ValueError, TypeError):
        raise InvalidInputError(
            "the Secret's ca.crt is not a PEM certificate", place="pullRequests.secretRef"
        ) from None
    return context
