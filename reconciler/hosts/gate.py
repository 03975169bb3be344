"""A loopback proxy that lives for one call of a tool, and connects only where a rule allows.

Checking the URL that a user wrote is not enough: a server can redirect, a chart or a base can name further hosts,
and a name can resolve otherwise the second time.
"""

import selectors
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from reconciler.errors import ReconcilerError
from reconciler.hosts import route
from reconciler.hosts.rule import HostRefusedError, HostRule

_IDLE_SECONDS = 300
_CHUNK = 1 << 18
_LONGEST_HEAD = 65536
_HOP_HEADERS = (b"connection:", b"proxy-", b"keep-alive:")


class HostUnreachableError(ReconcilerError):
    """Stands in for a tool's own complaint, which would only blame its proxy."""


class TooSlowError(ReconcilerError):
    """The gate's time ran out."""


@contextmanager
def gate(rule: HostRule, within: float | None = None) -> Iterator[str]:
    """The proxy's URL. What it refused, or could not reach, is raised when the block ends.

    After `within` seconds it cuts every connection. A socket's own timeout starts anew with each byte, so a server that
    drips would never meet that.
    """
    opened = _Gate(rule, within)
    try:
        yield f"http://127.0.0.1:{opened.port}"
    except ReconcilerError as error:
        raise opened.refusal or opened.overrun or opened.failure or error from None
    finally:
        opened.close()
    if verdict := opened.refusal or opened.overrun:  # A cut can look like the end of an answer.
        raise verdict


@contextmanager
def gated_variables(rule: HostRule) -> Iterator[dict[str, str]]:
    """What a tool's environment needs. Programs in Go still reach `localhost` and loopback addresses directly."""
    if not rule.restricts:
        yield {}
        return
    with gate(rule) as url:
        variables = {"http_proxy": url, "https_proxy": url, "all_proxy": "", "no_proxy": ""}
        yield variables | {name.upper(): value for name, value in variables.items()}


class _Gate:
    def __init__(self, rule: HostRule, within: float | None) -> None:
        self.refusal: HostRefusedError | None = None
        self.failure: HostUnreachableError | None = None
        self.overrun: TooSlowError | None = None
        self._rule = rule
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._closed = threading.Event()
        self._connections: list[socket.socket] = []
        threading.Thread(target=self._accept, name="gate", daemon=True).start()
        if within is not None:
            threading.Thread(target=self._cut_after, args=(within,), name="gate", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._cut()  # A server that drips its head would else hold a thread for days.
        with suppress(OSError):  # Only a connection wakes `accept` on every system.
            socket.create_connection(("127.0.0.1", self.port), 1).close()

    def _cut_after(self, seconds: float) -> None:
        if not self._closed.wait(seconds):
            self.overrun = TooSlowError(f"takes longer than {seconds:g} s")
            self._cut()

    def _cut(self) -> None:
        for connection in self._connections:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _admits(self, connection: socket.socket) -> bool:
        """It is listed before the check, so that it cannot slip past a cut."""
        self._connections.append(connection)
        return not (self._closed.is_set() or self.overrun)

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while not self._closed.is_set():
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), name="gate", daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        client.settimeout(_IDLE_SECONDS)
        with client, suppress(OSError, ValueError):
            if not self._admits(client):
                return
            request, *headers = _read_head(client)
            method, target, _ = request.decode("ascii").split(" ")
            try:
                server = self._connect(method, target, headers)
            except HostRefusedError as refusal:
                self.refusal = self.refusal or refusal
                client.sendall(_head_of([b"HTTP/1.1 403 Forbidden", b"Connection: close"]))
                return
            with server:
                if not self._admits(server):
                    return
                if method == "CONNECT":
                    client.sendall(_head_of([b"HTTP/1.1 200 OK"]))
                _relay(client, server, is_tunnel=method == "CONNECT")

    def _connect(self, method: str, target: str, headers: list[bytes]) -> socket.socket:
        """For plain HTTP it also sends the request's head."""
        url = urlsplit(f"https://{target}" if method == "CONNECT" else target)
        host, port = url.hostname or "", url.port or 80
        addresses = self._rule.addresses(host)
        proxy = route.proxy_for(url.scheme, host, port)
        try:
            if proxy and method != "CONNECT" and not route.is_socks(proxy):
                server, login = route.to_proxy(proxy), route.login_headers(proxy)
            else:
                server, login = route.tunnel(proxy, host, port) if proxy else route.direct(addresses, port), {}
                target = target.partition(url.netloc)[2] or "/"
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            self.failure = HostUnreachableError(f"{url.netloc.rpartition('@')[2]}: {cause}")
            raise
        if method != "CONNECT":
            server.sendall(_closing([f"{method} {target} HTTP/1.1".encode(), *headers], login))
        return server


def _read_head(connection: socket.socket) -> list[bytes]:
    """The lines of an HTTP head. It is read byte by byte, so that what follows stays in the socket."""
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        if len(head) > _LONGEST_HEAD or not (byte := connection.recv(1)):
            raise OSError("no HTTP head came")
        head += byte
    return bytes(head).splitlines()[:-1]


def _head_of(lines: list[bytes]) -> bytes:
    return b"\r\n".join([*lines, b"", b""])


def _closing(head: list[bytes], added: dict[str, str]) -> bytes:
    """A client would else use this connection for its next request, which may be for another host."""
    kept = [line for line in head if not line.lower().startswith(_HOP_HEADERS)]
    return _head_of([*kept, *(f"{name}: {value}".encode() for name, value in added.items()), b"Connection: close"])


def _relay(client: socket.socket, server: socket.socket, *, is_tunnel: bool) -> None:
    awaits_head = not is_tunnel
    with selectors.DefaultSelector() as selector:
        for source, sink in ((client, server), (server, client)):
            source.settimeout(_IDLE_SECONDS)
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(source, selectors.EVENT_READ, (source, sink))
        while True:
            # What TLS has already decrypted does not make its socket readable.
            buffered = isinstance(server, ssl.SSLSocket) and server.pending()
            ready = [(server, client)] if buffered else [key.data for key, _ in selector.select(_IDLE_SECONDS)]
            if not ready:
                return
            source, sink = ready[0]
            if source is server and awaits_head:
                head = _read_head(server)
                awaits_head = head[0].partition(b" ")[2].startswith(b"1")
                sink.sendall(_head_of(head) if awaits_head else _closing(head, {}))
            elif data := source.recv(_CHUNK):
                sink.sendall(data)
            else:
                return
