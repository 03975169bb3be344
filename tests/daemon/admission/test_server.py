"""The webhook's TLS server on its own, with a test in the place of the API server."""

import base64
import http.client
import json
import ssl
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from reconciler.api import times
from reconciler.api.admission import Answer
from reconciler.daemon.admission.certificates import Certificates
from reconciler.daemon.admission.server import LARGEST_BODY, AdmissionServer


@pytest.fixture
def webhook():
    certificates, results, seen = Certificates(["127.0.0.1"], times.now() - timedelta(days=31)), [], []

    def reviewer(request):
        seen.append(request)
        return Answer(warnings=(request["object"][request["key"]],))

    def connect(bundle=None):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=base64.b64decode(bundle or certificates.bundle).decode())
        return closing(http.client.HTTPSConnection(*server.server_address, context=tls, timeout=30))

    server = AdmissionServer("127.0.0.1:0", certificates, results.append)
    server.route("token", reviewer)
    server.start()
    yield SimpleNamespace(connect=connect, certificates=certificates, results=results, seen=seen)
    server.stop()


def review(key="say"):
    return json.dumps({"request": {"uid": "1", "key": key, "object": {"say": "careful"}}})


def post(connection, body, path="/token?timeout=1s", headers=None):
    connection.request("POST", path, body, headers or {})
    response = connection.getresponse()
    return response.status, response.read()


@pytest.mark.parametrize(
    ("path", "body", "headers", "code", "result"),
    [
        ("/", "", {}, 404, "unauthorized"),
        ("/token/other", "", {}, 404, "unauthorized"),
        ("/token", "", {"Content-Length": str(LARGEST_BODY + 1)}, 413, "too_large"),
        ("/token", "{", {}, 400, "malformed"),
        ("/token", '{"request": []}', {}, 400, "malformed"),
    ],
)
def test_a_request_without_the_token_or_with_a_bad_body_reaches_nobody(webhook, path, body, headers, code, result):
    with webhook.connect() as connection:
        assert post(connection, body, path, headers)[0] == code
    assert (webhook.results, webhook.seen) == ([result], [])


def test_a_bug_lets_the_write_through_and_logs_none_of_it_and_the_connection_goes_on(webhook):
    with webhook.connect() as connection, capture_logs() as logs:
        after_bug, opened = post(connection, review(key="hunter2")), connection.sock
        warned = post(connection, review())
        assert connection.sock is opened
    assert [json.loads(body)["response"] for _, body in (after_bug, warned)] == [
        {"uid": "1", "allowed": True, "warnings": []},
        {"uid": "1", "allowed": True, "warnings": ["careful"]},
    ]
    assert "KeyError" in str(logs) and "hunter2" not in str(logs)


def test_a_new_certificate_is_trusted_before_it_is_served(webhook):
    certificates, before = webhook.certificates, webhook.certificates.bundle
    served = []
    for days in (-2, 0, 0):
        certificates.rotate_if_due(times.now() + timedelta(days=days))
        with webhook.connect(before) as connection:
            assert post(connection, review())[0] == 200
            served.append(connection.sock.getpeercert()["serialNumber"])
    assert served[0] != served[1] == served[2]
    assert certificates.bundle != before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--admission-listen=127.0.0.1:0"], "needs both --admission-listen and --admission-url"),
        (["--admission-url=http://127.0.0.1"], "should be https://HOST"),
        (["--admission-url=https://127.0.0.1:70000"], "should be https://HOST"),
        (["--admission-external-url=https://[1:2]"], "should be https://HOST"),
        (["--admission-listen=host", "--admission-url=https://127.0.0.1"], "host should be HOST:PORT"),
    ],
)
def test_a_bad_address_is_refused_at_the_start(cli, flags, words):
    assert words in cli("run", *flags, code=2).err
