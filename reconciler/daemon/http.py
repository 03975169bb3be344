"""`/metrics`, `/healthz`, `/readyz` and `/hooks/git`. No client can hold a thread, or much memory, for long."""

import io
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry

from reconciler.daemon.exposition import Exposition
from reconciler.daemon.git_hooks import LARGEST_BODY, GitHooks, HookResponse
from reconciler.errors import InvalidInputError

Probe = Callable[[], str | None]
"""Gives what is wrong, if anything."""

_HOOKS = "/hooks/git"
_ARRIVE_WITHIN = 10
_LARGEST_HEAD = 64 * 1024
_MOST_CONNECTIONS = 128
_SMALL_BODY, _MOST_LARGE_BODIES = 256 * 1024, 4


class _Incoming(io.RawIOBase):
    """A request's bytes, under one deadline. A timeout for each read would let a client drip them for ever."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._deadline = connection, time.monotonic() + _ARRIVE_WITHIN
        self.allowance = _LARGEST_HEAD

    @property
    def time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (left := self.time_left) or self.allowance <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        try:
            count = self._connection.recv_into(buffer)
        finally:
            self._connection.settimeout(_ARRIVE_WITHIN)
        self.allowance -= count
        return count


class _Server(ThreadingHTTPServer):
    request_queue_size = _MOST_CONNECTIONS

    def __init__(
        self, address: tuple[str, int], registry: CollectorRegistry, probes: Mapping[str, Probe], hooks: GitHooks
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.exposition, self.probes, self.hooks = Exposition(registry), probes, hooks
        self.large_bodies = threading.Semaphore(_MOST_LARGE_BODIES)
        self._open: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        super().__init__(address, _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        """When full, it stops listening to the oldest client. Refusing the newest would fail the probes."""
        with self._lock:
            self._open[request] = None
            if len(self._open) > _MOST_CONNECTIONS:
                del self._open[oldest := next(iter(self._open))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RD)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._open.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, *_: object, **__: object) -> None:
        """A client that hangs up is its own business."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._incoming = _Incoming(self.connection)
        self.rfile = io.BufferedReader(self._incoming)

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._answer(200, *self.server.exposition.answer(self.headers.get("Accept", "")))
        elif path in self.server.probes:
            problem = self.server.probes[path]()
            self._answer(503 if problem else 200, f"{problem or 'ok'}\n".encode())
        elif path == _HOOKS:
            self._answer(405, b"send events by POST\n")
        else:
            self._answer(404, b"not found\n")

    def do_POST(self) -> None:
        if self.path.partition("?")[0].rstrip("/") != _HOOKS:
            self._answer(404, b"not found\n")
            return
        answer = self._take_hook()
        self.server.hooks.count(answer)
        self._answer(answer.code, f"{answer.text}\n".encode())

    def _take_hook(self) -> HookResponse:
        stated = self.headers.get("Content-Length", "").strip()
        if "Transfer-Encoding" in self.headers or not stated.isdecimal():
            return HookResponse.NO_LENGTH
        if len(stated) > 12 or (length := int(stated)) > LARGEST_BODY:
            return HookResponse.TOO_LARGE
        if length <= _SMALL_BODY:
            return self._read_hook(length)
        if not self.server.large_bodies.acquire(timeout=self._incoming.time_left):
            return HookResponse.TOO_SLOW
        try:
            return self._read_hook(length)
        finally:
            self.server.large_bodies.release()

    def _read_hook(self, length: int) -> HookResponse:
        self._incoming.allowance = length
        try:
            body = self.rfile.read(length)
        except OSError:
            return HookResponse.TOO_SLOW
        return self.server.hooks.receive(self.headers, body) if len(body) == length else HookResponse.TOO_SLOW

    def _answer(self, code: int, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        """Probes and scrapes would drown the log."""


def serve(
    listen: str, registry: CollectorRegistry, probes: Mapping[str, Probe], hooks: GitHooks
) -> ThreadingHTTPServer:
    host, _, port = listen.rpartition(":")
    try:
        server = _Server((host.strip("[]"), int(port)), registry, probes, hooks)
    except (ValueError, OverflowError):
        raise InvalidInputError(f"--listen {listen} should be HOST:PORT, such as 127.0.0.1:8080") from None
    except OSError as error:
        raise InvalidInputError(f"cannot listen on {listen}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, args=(60,), name="http", daemon=True).start()
    return server
