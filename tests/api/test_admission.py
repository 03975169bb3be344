"""What is read from an AdmissionReview."""

import pytest

from reconciler.api.admission import AdmittedRequest

ROLE = "arn:aws:sts::1:assumed-role/admin"


def request_by(username, session=None, **more):
    info = {"username": username, "extra": {"sessionName": [session]} if session else None}
    secret = {"metadata": {"name": "db", "namespace": "shop"}, "data": {"password": "aHVudGVyMg=="}}
    request = {"userInfo": info, "resource": {"group": ""}, "operation": "DELETE", "oldObject": secret}
    return AdmittedRequest.of(request | more, "Secret")


@pytest.mark.parametrize(
    ("username", "session", "shown"),
    [
        ("alice@example.com", None, "alice@example.com"),
        (f"{ROLE}/alice@example.com", "alice@example.com", "alice@example.com"),
        (f"{ROLE}/alice-example.com", "alice@example.com", "alice@example.com"),
        ("cluster-admin", "alice@example.com", "alice@example.com (cluster-admin)"),
    ],
)
def test_a_cloud_login_gives_the_person(username, session, shown):
    assert request_by(username, session).user == shown


def test_a_request_that_is_printed_shows_no_value():
    assert "aHVudGVyMg" not in repr(request_by("alice"))


@pytest.mark.parametrize("fault", [{"userInfo": {"username": 1}}, {"oldObject": None}, {"operation": "CONNECT"}])
def test_a_malformed_request_is_refused(fault):
    with pytest.raises((LookupError, TypeError)):
        request_by("alice", **fault)
