"""The way out to a host: direct, or through the proxy that this process's own variables name."""

import base64
import socket
from contextlib import ExitStack, suppress
from ipaddress import ip_network
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies_environment

from reconciler.hosts.addresses import literal, normalise
from reconciler.hosts.tls import trusting

_CONNECT_SECONDS = 10
_LONGEST_HEAD = 65536
PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def proxy_for(scheme: str, host: str, port: int) -> SplitResult | None:
    proxies = getproxies_environment()
    url = proxies.get(scheme) or proxies.get("all")
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    if not url or any(_exempts(entry, normalise(host), port) for entry in exempt):
        return None
    return parse_proxy(url)


def parse_proxy(url: str) -> SplitResult:
    return urlsplit(url if "://" in url else f"http://{url}")


def direct(addresses: list[str], port: int) -> socket.socket:
    failure = OSError("no such host")
    for address in addresses:
        try:
            return socket.create_connection((address, port), _CONNECT_SECONDS)
        except OSError as error:
            failure = error
    raise failure


def to_proxy(proxy: SplitResult) -> socket.socket:
    if proxy.scheme not in PROXY_PORTS:
        raise OSError(f"a proxy of the type {proxy.scheme} is not supported")
    server = socket.create_connection((proxy.hostname, proxy.port or PROXY_PORTS[proxy.scheme]), _CONNECT_SECONDS)
    if proxy.scheme == "https":
        return trusting().wrap_socket(server, server_hostname=proxy.hostname)
    return server


def tunnel(proxy: SplitResult, host: str, port: int) -> socket.socket:
    with ExitStack() as on_failure:
        server = on_failure.enter_context(to_proxy(proxy))
        (_ask_socks if is_socks(proxy) else _ask_http)(server, proxy, host, port)
        on_failure.pop_all()
    return server


def is_socks(proxy: SplitResult) -> bool:
    return proxy.scheme.startswith("socks")


def login_headers(proxy: SplitResult) -> list[bytes]:
    return [b"Proxy-Authorization: Basic " + base64.b64encode(b":".join(_login(proxy)))] if proxy.username else []


def read_head(connection: socket.socket) -> list[bytes]:
    """The lines of an HTTP head. It is read byte by byte, so that what follows stays in the socket."""
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        if len(head) > _LONGEST_HEAD:
            raise OSError("the answer is not HTTP")
        head += _read(connection, 1)
    return bytes(head).splitlines()[:-1]


def head_of(lines: list[bytes]) -> bytes:
    return b"\r\n".join([*lines, b"", b""])


def _exempts(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        network, address = ip_network(entry.strip("[]"), strict=False), literal(host)
        return address is not None and address in network
    name = entry.removesuffix(f":{port}").lstrip("*.")
    return entry == "*" or host == name or host.endswith(f".{name}")


def _login(proxy: SplitResult) -> list[bytes]:
    return [unquote(part or "").encode() for part in (proxy.username, proxy.password)]


def _ask_http(server: socket.socket, proxy: SplitResult, host: str, port: int) -> None:
    target = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode()
    server.sendall(head_of([b"CONNECT %b HTTP/1.1" % target, b"Host: " + target, *login_headers(proxy)]))
    status = read_head(server)[0].partition(b" ")[2][:3]
    if not status.startswith(b"2"):
        raise OSError(f"the proxy answered {status.decode(errors='replace')}")


def _ask_socks(server: socket.socket, proxy: SplitResult, host: str, port: int) -> None:
    """RFC 1928, and RFC 1929 for the login."""
    server.sendall(b"\5\2\0\2" if proxy.username else b"\5\1\0")
    verdict = _read(server, 2)[1]
    if verdict == 2:
        server.sendall(b"\1" + b"".join(bytes([len(part)]) + part for part in _login(proxy)))
        verdict = _read(server, 2)[1]
    if verdict == 0:
        server.sendall(b"\5\1\0\3" + bytes([len(host)]) + host.encode() + port.to_bytes(2))
        _, verdict, _, form = _read(server, 4)
    if verdict:
        raise OSError("the proxy refused")
    _read(server, ({1: 4, 4: 16}.get(form) or _read(server, 1)[0]) + 2)


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := connection.recv(size - len(data))):
            raise OSError("the connection was closed")
        data += chunk
    return data
