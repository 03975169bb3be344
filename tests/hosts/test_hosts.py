"""Link-local addresses appear here only as text for functions that open no socket."""

import socket
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import urllib3

from reconciler.cli import serve
from reconciler.demo.child import Child, free_port
from reconciler.errors import RenderError
from reconciler.hosts import HostRefusedError, HostRule, is_link_local, route, rule
from reconciler.hosts.gate import HostUnreachableError, gate
from reconciler.kube.config import connect_with
from reconciler.kube.transport import Transport, UnreachableError
from tests.support.chart_servers import ChartRepository
from tests.support.git_servers import SshGitServer
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

LINK_LOCAL = [
    *("169.254.1.2", "169.254.1.2.", "169.254.258", "169.16646402", "2851995906", "0xA9FE0102", "0251.0376.1.02"),
    *("0xa9.254.0x1.2", "%31%36%39.254.1.2", "\uff11\uff16\uff19\u3002254.1.2", "fe80::1", "[FE80::1%25eth0]"),
    *("febf::1", "::ffff:169.254.1.2", "[::ffff:a9fe:102]", "::169.254.1.2", "::ffff:0:a9fe:102", "2002:a9fe:102::"),
    *("64:ff9b::a9fe:102", "fd00:ec2::254", "fd20:ce::254", "100.100.100.200"),
]
OTHERS = ["169.253.1.2", "169.255.0.0", "10.0.0.1", "127.1", "::1", "fec0::1", "::ffff:10.0.0.1", "169.254.example", ""]


def test_a_link_local_address_is_known_in_any_spelling():
    assert list(filter(is_link_local, LINK_LOCAL + OTHERS)) == LINK_LOCAL
    for address in LINK_LOCAL:
        with pytest.raises(HostRefusedError, match="needs --allow-link-local"):
            HostRule(patterns=("*",), allow_link_local=False).check_name(address)
        HostRule(patterns=("*",)).check_name(address)


def test_a_name_is_refused_if_any_of_its_addresses_is_link_local(monkeypatch):
    monkeypatch.setattr(rule, "_resolve", lambda _: ["192.0.2.1", "169.254.1.2"])
    with pytest.raises(HostRefusedError, match=r"the host git\.example has a link-local address"):
        HostRule(allow_link_local=False).check_url("https://me:secret@git.example/shop")


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("git.example", ["GIT.Example.", "git.example"], ["git.example.org", "agit.example", ""]),
        ("*.example", ["a.example", "a.b.example"], ["example", "::1%.example", "10.0.0.1 .example", "a.org/.example"]),
        ("10.0.*", ["10.0.3.4"], ["10.0.example", "10.1.0.1"]),
        ("[2001:db8::1]", ["2001:DB8::1", "[2001:db8::1]"], ["2001:db8::2"]),
    ],
)
def test_a_pattern_covers_the_whole_host(pattern, allowed, refused):
    only = HostRule("--flag", (pattern,))
    for host in allowed:
        only.check_name(host)
    for host in refused:
        with pytest.raises(HostRefusedError):
            only.check_name(host)


def test_the_daemons_own_proxy_settings_choose_the_route(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", ".svc, git.example,192.0.2.0/24,charts.example:8443")
    direct = ["a.svc", "git.example", "eu.git.example", "192.0.2.7"]
    proxied = ["agit.example", "198.51.100.1", "charts.example"]
    assert [host for host in direct + proxied if route.proxy_for("https", host, 443)] == proxied
    assert route.proxy_for("https", "charts.example", 8443) is None


def test_the_gate_asks_the_daemons_proxy_only_for_an_allowed_host(tmp_path, monkeypatch):
    monkeypatch.setattr(rule, "_resolve", lambda _: [])
    only = HostRule("--flag", ("charts.example",))
    with ChartRepository(tmp_path) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "none.example")
        with pytest.raises(HostRefusedError, match="other"), gate(only) as url, urllib3.ProxyManager(url) as http:
            statuses = [http.request("GET", f"http://{host}.example/a").status for host in ("charts", "other")]
    assert (statuses, proxy.requests) == ([404, 403], ["http://charts.example/a"])


def test_the_gate_says_why_it_could_not_connect():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with (
            pytest.raises(HostUnreachableError, match=r"^127\.0\.0\.1:\d+: connection refused$"),
            gate(HostRule()) as url,
        ):
            try:
                urllib3.ProxyManager(url).request("GET", f"http://127.0.0.1:{closed.getsockname()[1]}", retries=False)
            except urllib3.exceptions.HTTPError:
                raise RenderError("the proxy hung up") from None


def test_a_tunnel_leads_through_an_http_proxy():
    with (
        Receiver() as receiver,
        gate(HostRule()) as proxy,
        route.tunnel(urlsplit(proxy), "127.0.0.1", urlsplit(receiver.url).port) as server,
    ):
        server.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert server.recv(12) == b"HTTP/1.0 200"


def test_an_http_proxy_gets_its_login_and_is_not_quoted_when_it_refuses():
    with Receiver() as proxy, pytest.raises(OSError, match=r"^the proxy answered 407$"):
        proxy.status = 407
        route.tunnel(urlsplit(f"http://me:p%40ss@{proxy.address}"), "::1", 8443)
    [request] = proxy.requests
    assert (request.path, request.headers["Proxy-Authorization"]) == ("[::1]:8443", "Basic bWU6cEBzcw==")


def test_a_tunnel_leads_through_a_socks_proxy(repo, tmp_path):
    def greeting(proxy):
        try:
            with route.tunnel(urlsplit(proxy), "127.0.0.1", sshd.port) as server:
                return server.recv(4)
        except ConnectionRefusedError:
            return None

    with SshGitServer(repo, tmp_path) as sshd:
        (tmp_path / "known").write_bytes(sshd.secret["known_hosts"])
        socks = f"127.0.0.1:{free_port()}"
        login = ["-F", "/dev/null", "-i", str(tmp_path / "client"), f"-oUserKnownHostsFile={tmp_path}/known"]
        ssh = Child(
            ["ssh", *login, "-N", "-D", socks, f"ssh://{sshd.user}@127.0.0.1:{sshd.port}"], log=tmp_path / "log"
        )
        try:
            assert eventually(lambda: greeting(f"socks5://{socks}")) == b"SSH-"
            with pytest.raises(OSError, match=r"^the proxy refused$"):
                route.tunnel(urlsplit(f"socks5://{socks}"), "127.0.0.1", free_port())
            with Receiver() as server:
                parts = {"cluster": {"server": server.url, "proxy-url": f"socks5://{socks}"}, "user": {}}
                parts["context"] = {"cluster": "a", "user": "a"}
                config = {f"{part}s": [{"name": "a", part: fields}] for part, fields in parts.items()}
                transport = Transport(connect_with(config | {"current-context": "a"}, "here"))
                assert transport.open("GET", "/version").status == 200
                ssh.kill()
                with pytest.raises(UnreachableError):
                    transport.open("GET", "/version")
        finally:
            ssh.kill()


@pytest.mark.parametrize("purpose", ["git", "chart", "notify", "cluster"])
def test_the_daemon_refuses_link_local_hosts_unless_told_otherwise(purpose):
    def rule_of(*words):
        flags = serve.run.make_context("run", list(words)).params
        for name in ("kubeconfig", "context", "namespace", "log_format", "log_level"):
            del flags[name]
        return getattr(serve._settings(SimpleNamespace(own_namespace="home"), flags).hosts, purpose)

    with pytest.raises(HostRefusedError, match="link-local"):
        rule_of().check_name(LINK_LOCAL[0])
    rule_of("--allow-link-local").check_name(LINK_LOCAL[0])
