"""Files over HTTP. Unlike helm's own client, it asks the gate at every step, also for a loopback address."""

import re
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import urljoin, urlsplit

import urllib3

from reconciler.errors import RenderError
from reconciler.hosts import HostRule
from reconciler.hosts.gate import HostUnreachableError, TooSlowError, gate
from reconciler.hosts.tls import trusting
from reconciler.render import limits

NO_TLS = "the server does not speak TLS"

_MOST_REDIRECTS = 10
_PORTS = {"http": 80, "https": 443, "oci": 443}
_FOR_ARCHIVE = {"Accept": "application/gzip,application/octet-stream,*/*;q=0.1"}
_CHUNK = 1 << 18


class DownloadError(RenderError):
    """The message never quotes the server, which may be one that the owner has no business reading."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Downloads:
    rule: HostRule
    authority: str = ""
    """Trusted besides the public ones."""
    home: str = ""
    authorization: str = field(default="", repr=False)
    """Sent only to the scheme, host and port of `home`."""
    accept: str = ""
    heard: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Filled with the headers that `home` answers with, by their names in lower case."""

    def get(self, url: str, *, is_archive: bool = False) -> bytes:
        return b"".join(self.stream(url, is_archive=is_archive))

    def stream(self, url: str, *, is_archive: bool = False) -> Iterator[bytes]:
        try:
            with (
                gate(self.rule, limits.TOOL_SECONDS) as proxy,
                urllib3.ProxyManager(proxy, ssl_context=self._tls()) as http,
            ):
                yield from self._follow(http, url, is_archive)
        except TooSlowError:
            raise DownloadError(f"it takes longer than the limit of {limits.TOOL_SECONDS:g} s") from None
        except HostUnreachableError as error:
            raise DownloadError(error.message) from None

    def _follow(self, http: urllib3.ProxyManager, url: str, is_archive: bool) -> Iterator[bytes]:
        try:
            for _ in range(_MOST_REDIRECTS):
                with self._request(http, url, is_archive) as response:
                    if origin(url) == origin(self.home):
                        self.heard.update({name.lower(): value for name, value in response.headers.items()})
                    if not (location := response.get_redirect_location()):
                        yield from _body(response, is_archive)
                        return
                url = urljoin(url, location)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise DownloadError(_cause(error)) from None
        raise DownloadError(f"more than {_MOST_REDIRECTS} redirects")

    def _request(self, http: urllib3.ProxyManager, url: str, is_archive: bool) -> urllib3.BaseHTTPResponse:
        headers = {"User-Agent": "reconciler"} | (_FOR_ARCHIVE if is_archive else {"Accept-Encoding": "gzip"})
        headers |= {"Accept": self.accept} if self.accept else {}
        if self.authorization and origin(url) == origin(self.home):
            headers["Authorization"] = self.authorization
        return http.request(
            "GET", url, headers=headers, redirect=False, retries=False, preload_content=False, timeout=30
        )

    def _tls(self) -> ssl.SSLContext:
        try:
            return trusting(self.authority.encode())
        except ValueError:
            raise DownloadError("ca.crt is not a certificate in PEM form") from None


def origin(url: str) -> tuple[str, str | None, int | None] | None:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or _PORTS.get(parts.scheme)
    except ValueError:
        return None


def _body(response: urllib3.BaseHTTPResponse, is_archive: bool) -> Iterator[bytes]:
    if response.status != 200:
        raise DownloadError(f"the server answered {response.status}", response.status)
    size = 0
    # Some servers call the gzip of a .tgz its content encoding.
    while chunk := response.read1(_CHUNK, decode_content=not is_archive):
        size += len(chunk)
        if size > limits.DOWNLOAD_BYTES:
            raise DownloadError(f"it is larger than the limit of {limits.DOWNLOAD_BYTES // limits.MIB} MiB")
        yield chunk


def _cause(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.SSLError):
        if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|record layer failure", str(error)):
            return NO_TLS
        return "certificate signed by unknown authority" if "CERTIFICATE_VERIFY" in str(error) else "TLS failed"
    if isinstance(error, urllib3.exceptions.TimeoutError):
        return "the server did not answer in time"
    return "its URL is not valid" if isinstance(error, ValueError) else "the connection was cut, or is not HTTP"
