"""The loopback server that stands in for the cluster during one render, so that helm never holds a real credential."""

import base64
import hmac
import ipaddress
import secrets
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import orjson
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from reconciler.api.objects import Json
from reconciler.render.helm.lookups import LookupResponse, status_answer
from reconciler.render.helm.workspace import Workspace

_HOST = "127.0.0.1"
_IDLE_SECONDS = 30


@contextmanager
def serving(space: Workspace, answer: Callable[[str, str], LookupResponse]) -> Iterator[None]:
    """Serve GETs, and point the workspace's kubeconfig here. helm sends a token only over TLS."""
    certificate, key = _self_signed()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(space.write("proxy.pem", certificate + key))
    with _ProxyServer(tls, answer) as server:
        space.write("kubeconfig", orjson.dumps(_kubeconfig(server, certificate))).chmod(0o600)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), name="helm-proxy", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.shutdown()


class _ProxyServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, tls: ssl.SSLContext, answer: Callable[[str, str], LookupResponse]) -> None:
        super().__init__((_HOST, 0), _ProxyHandler)
        self.tls, self.answer = tls, answer
        self.token = secrets.token_urlsafe(32)

    def finish_request(self, request: Any, client_address: Any) -> None:
        # The handshake happens here, in the connection's own thread, where a silent client holds up no other.
        request.settimeout(_IDLE_SECONDS)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, client_address)


class _ProxyHandler(BaseHTTPRequestHandler):
    """Has no method but GET, so the base class refuses the others."""

    protocol_version = "HTTP/1.1"
    server: _ProxyServer

    def do_GET(self) -> None:
        offered = self.headers.get("Authorization", "").encode()
        if hmac.compare_digest(offered, f"Bearer {self.server.token}".encode()):
            self._send(self.server.answer(self.path, self.headers.get("Accept", "")))
        else:
            self._send(status_answer(HTTPStatus.UNAUTHORIZED, "this port serves one run of helm"))

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send(self, answer: LookupResponse) -> None:
        body = orjson.dumps(answer.body)
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _kubeconfig(server: _ProxyServer, certificate: bytes) -> Json:
    cluster = {
        "server": f"https://{_HOST}:{server.server_address[1]}",
        "certificate-authority-data": base64.b64encode(certificate).decode(),
    }
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "target", "cluster": cluster}],
        "users": [{"name": "chart", "user": {"token": server.token}}],
        "contexts": [{"name": "render", "context": {"cluster": "target", "user": "chart"}}],
        "current-context": "render",
    }


def _self_signed() -> tuple[bytes, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    name, now, day = x509.Name.from_rfc4514_string("CN=helm-proxy"), datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(_HOST))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), private
