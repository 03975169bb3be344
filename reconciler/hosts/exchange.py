"""One HTTP request to a host that an owner chose: through the gate, with no redirect, bounded in time and bytes."""

import http.client
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from urllib3 import HTTPHeaderDict
from urllib3.util import Url, parse_url

from reconciler.errors import ReconcilerError
from reconciler.hosts import route
from reconciler.hosts.gate import HostUnreachableError, TooSlowError, gate
from reconciler.hosts.rule import HostRule, host_of
from reconciler.hosts.tls import trusting

_SILENCE_LIMIT = 15
_CHUNK = 1 << 16


class NoAnswerError(ReconcilerError):
    """Its message quotes neither the URL, which may be secret, nor the server."""


class DistrustedError(NoAnswerError):
    pass


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes
    is_cut: bool
    """The body went on beyond the limit."""


@dataclass(frozen=True)
class Caller:
    rule: HostRule
    within: float
    """Seconds for all of it, from the look-up of the name to the last byte."""
    most_bytes: int
    tls: ssl.SSLContext | None = None

    def request(self, method: str, url: str, body: bytes | None, headers: Mapping[str, str]) -> HttpResponse:
        self.rule.check_name(host_of(url))
        try:
            with gate(self.rule, self.within) as proxy, _explained(), route.to_proxy(urlsplit(proxy)) as line:
                line.settimeout(_SILENCE_LIMIT)
                return self._exchange(line, method, parse_url(url), body, headers)
        except TooSlowError as error:
            raise NoAnswerError(f"its answer {error}") from None
        except HostUnreachableError as error:  # It starts with the host.
            raise NoAnswerError(error.message.partition(": ")[2]) from None

    def _exchange(
        self, line: socket.socket, method: str, url: Url, body: bytes | None, headers: Mapping[str, str]
    ) -> HttpResponse:
        if url.scheme not in ("http", "https") or not url.host:
            raise NoAnswerError("its address is no http or https URL")
        is_secure = url.scheme == "https"
        target = url.request_uri if is_secure else f"http://{url.netloc}{url.request_uri}"
        with closing(http.client.HTTPConnection(url.host)) as connection:
            connection.sock = self._secured(line, url.host, url.port or 443) if is_secure else line
            connection.request(method, target, body, {"Host": url.netloc or "", "User-Agent": "reconciler", **headers})
            with connection.getresponse() as response:
                return self._read(response)

    def _secured(self, line: socket.socket, host: str, port: int) -> ssl.SSLSocket:
        line.sendall(route.head_of([f"CONNECT {host}:{port} HTTP/1.1".encode()]))
        if route.read_head(line)[0].split()[1] != b"200":
            raise NoAnswerError("its host is not allowed")
        return (self.tls or trusting()).wrap_socket(line, server_hostname=host.strip("[]").rstrip("."))

    def _read(self, response: http.client.HTTPResponse) -> HttpResponse:
        data = bytearray()
        while len(data) <= self.most_bytes and (chunk := response.read1(_CHUNK)):
            data += chunk
        is_cut = len(data) > self.most_bytes
        if response.length and not is_cut:
            raise NoAnswerError("its answer broke off")
        return HttpResponse(
            response.status, HTTPHeaderDict(response.getheaders()), bytes(data[: self.most_bytes]), is_cut
        )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError:
        raise DistrustedError("its certificate is not trusted") from None
    except TimeoutError:
        raise NoAnswerError(f"it is silent for {_SILENCE_LIMIT} s") from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise NoAnswerError(type(error).__name__) from None
