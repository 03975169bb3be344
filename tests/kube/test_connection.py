"""Where a request goes, and with which credentials."""

import json
import sys

import yaml

from reconciler.kube.config import connect, connect_with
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


def test_the_kubeconfigs_impersonation_is_sent_whole_and_an_owners_account_gets_none_of_it(control_plane, tmp_path):
    def who(asking):
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        return asking.json("POST", path, body=json.dumps(review).encode())["status"]["userInfo"]

    config, extra = yaml.safe_load(control_plane.kubeconfig.read_text()), {"shop.example/scopes": ["a", "b"]}
    config["users"][0]["user"] |= {"as": "ci", "as-uid": "7", "as-groups": ["ops", "dev"], "as-user-extra": extra}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    ours = Transport(connect(str(tmp_path / "config")))
    assert who(ours) == {"username": "ci", "uid": "7", "groups": ["ops", "dev", "system:authenticated"], "extra": extra}
    assert who(ours.acting_as("tenant")) == {"username": "tenant", "groups": ["system:authenticated"]}
