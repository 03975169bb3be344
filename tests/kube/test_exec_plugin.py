import json
import ssl
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml

from reconciler.kube import exec_plugin
from reconciler.kube.config import connect
from reconciler.kube.transport import ApiError, Transport
from tests.support.certificates import loopback_tls
from tests.support.receiver import Receiver

SCRIPT = '#!/bin/sh\ncd "$(dirname "$0")"\necho >> runs\ncat answer || { echo "no login for $KEY" >&2; exit 3; }\n'


@pytest.fixture
def plugin(tmp_path, control_plane):
    def answer(**status):
        (tmp_path / "answer").write_text(json.dumps({"kind": "ExecCredential", "status": status}))

    def transport(**cluster):
        config = yaml.safe_load(control_plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"exec": {"command": "./plugin", "env": [{"name": "KEY", "value": "walnut-42"}]}}
        config["clusters"][0]["cluster"] = cluster or config["clusters"][0]["cluster"]
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        return Transport(connect(str(tmp_path / "config")))

    (tmp_path / "plugin").write_text(SCRIPT)
    (tmp_path / "plugin").chmod(0o755)
    return SimpleNamespace(answer=answer, transport=transport, runs=lambda: len((tmp_path / "runs").read_text()))


def test_a_failure_is_an_error_and_the_plugin_is_tried_again(plugin, control_plane, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_AT_MOST_EVERY", 0)
    transport = plugin.transport()
    with pytest.raises(exec_plugin.PluginError, match=r"plugin exited with 3: no login for \*\*\*"):
        transport.open("GET", "/version")
    plugin.answer(token=control_plane.token)
    assert transport.json("GET", "/api/v1/namespaces/default")


def test_a_token_is_used_to_its_end_and_renewed_when_it_is_refused(plugin, control_plane):
    soon = (datetime.now(UTC) + timedelta(minutes=2)).isoformat()
    plugin.answer(token="revoked", expirationTimestamp=soon)
    transport = plugin.transport()
    transport.connection.credentials()
    plugin.answer(token=control_plane.token, expirationTimestamp=soon)
    assert all(transport.json("GET", "/api/v1/namespaces/default") for _ in range(5))
    assert plugin.runs() == 2


def test_a_server_that_refuses_every_token_does_not_run_the_plugin_for_each_request(plugin, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_AT_MOST_EVERY", 600)
    plugin.answer(token="revoked")
    transport = plugin.transport()
    for _ in range(5):
        with pytest.raises(ApiError, match="does not accept"):
            transport.json("GET", "/version")
    assert plugin.runs() == 2


def test_a_plugin_may_give_a_certificate(plugin, tmp_path):
    authority, tls = loopback_tls(tmp_path)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=authority.decode())
    (tmp_path / "ca.pem").write_bytes(authority)
    certificate, end, key = (tmp_path / "server.pem").read_text().partition("-----END CERTIFICATE-----")
    plugin.answer(clientCertificateData=certificate + end, clientKeyData=key)
    with Receiver(tls) as server:
        cluster = {"server": server.url, "certificate-authority": "ca.pem"}
        assert plugin.transport(**cluster).open("GET", "/version").status == 200
