"""Where a request goes, and with which credentials."""

import json
import sys

from reconciler.kube.config import connect_with
from reconciler.kube.transport import Transport
from tests.support.receiver import Receiver


def transport(user, **cluster):
    parts = {"cluster": cluster, "user": user, "context": {"cluster": "a", "user": "a"}}
    config = {f"{part}s": [{"name": "a", part: fields}] for part, fields in parts.items()}
    return Transport(connect_with(config | {"current-context": "a"}, "here"))


def test_a_server_behind_a_path_gets_that_path_and_the_token():
    with Receiver() as server:
        transport({"token": "walnut"}, server=f"{server.url}/k8s/clusters/c-1/").send("GET", "/api?limit=1")
    [request] = server.requests
    assert (request.path, request.headers["Authorization"]) == ("/k8s/clusters/c-1/api?limit=1", "Bearer walnut")


def test_a_proxy_is_asked_for_the_whole_url():
    with Receiver() as proxy, Receiver() as server:
        transport({}, server=server.url, **{"proxy-url": proxy.url}).send("GET", "/api")
    assert ([request.path for request in proxy.requests], server.requests) == ([f"{server.url}/api"], [])


def test_a_plugins_expired_token_is_asked_for_again(tmp_path):
    def issue(token):
        status = {"token": token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
        (tmp_path / "answer").write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
        )

    version, printing = "client.authentication.k8s.io/v1", f"print(open({str(tmp_path / 'answer')!r}).read())"
    issue("first")
    with Receiver() as server:
        plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", printing]}
        connected = transport({"exec": plugin}, server=server.url)
        issue("second")
        connected.send("GET", "/api")
    assert server.requests[0].headers["Authorization"] == "Bearer second"
