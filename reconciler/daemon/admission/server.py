"""Takes AdmissionReviews over TLS. Whatever goes wrong here, the API server lets the write through."""

import hashlib
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
import structlog

from reconciler.api.admission import ALLOW, Answer
from reconciler.api.objects import Json, dig
from reconciler.daemon import http
from reconciler.daemon.admission.certificates import Certificates
from reconciler.daemon.admission.registration import PROBE_ARRIVED

log = structlog.get_logger()

Reviewer = Callable[[Json], Answer]
"""Takes a review's `request`."""

PROBE_ANSWER = Answer((PROBE_ARRIVED,))
# The API server takes 3 MiB in a write, and a review holds the object twice.
LARGEST_BODY = 8 * 1024 * 1024
# It closes an idle connection after 90 s. If we closed first, a request just then would be lost.
_IDLE_FOR = 120
_REFUSALS = {400: "malformed", 404: "unauthorized", 408: "too_slow", 411: "malformed", 413: "too_large"}


class MalformedReviewError(Exception):
    pass


class AdmissionServer(http.Server):
    """An API server sends no credentials. It proves itself by a token in the path, which its registration holds."""

    def __init__(self, listen: str, certificates: Certificates, on_result: Callable[[str], None]) -> None:
        self._certificates, self.on_result = certificates, on_result
        self._reviewers: dict[bytes, Reviewer] = {}
        self._trusted = set[socket.socket]()
        super().__init__("--admission-listen", listen, _Handler)

    def route(self, token: str, reviewer: Reviewer | None) -> None:
        if reviewer:
            self._reviewers[_hashed(token)] = reviewer
        else:
            self._reviewers.pop(_hashed(token), None)

    def reviewer_for(self, connection: socket.socket, path: str) -> Reviewer | None:
        reviewer = self._reviewers.get(_hashed(path.partition("?")[0].rpartition("/")[2]))
        if reviewer and connection not in self._trusted:
            self._trusted.add(connection)
            self.never_evict(connection)
        return reviewer

    def get_request(self) -> tuple[socket.socket, Any]:
        """The handshake comes with the first read, in the connection's own thread and under its deadline."""
        plain, address = super().get_request()
        return self._certificates.tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False), address

    def shutdown_request(self, request: Any) -> None:
        self._trusted.discard(request)
        super().shutdown_request(request)

    def stop(self) -> None:
        """A standby refuses connections, so that whatever balances them finds the leader."""
        self._reviewers.clear()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # On Linux it wakes the thread that accepts.
        self.shutdown()
        self.server_close()
        for connection in list(self._trusted):
            http.stop_reading(connection)


class _Handler(http.Handler):
    server: AdmissionServer
    protocol_version = "HTTP/1.1"
    # One packet for an answer, at once.
    wbufsize, disable_nagle_algorithm = -1, True

    def do_POST(self) -> None:  # noqa: N802
        if (reviewer := self.server.reviewer_for(self.connection, self.path)) is None:
            return self._refuse(404)
        try:
            with self.body(LARGEST_BODY) as body:
                request = dig(orjson.loads(body), "request")
                if not isinstance(uid := dig(request, "uid"), str):
                    raise MalformedReviewError
                answer = _safely(reviewer, request)
        except http.BodyError as error:
            return self._refuse(error.code)
        except (orjson.JSONDecodeError, MalformedReviewError):
            return self._refuse(400)
        result = "denied" if answer.denial else "warned" if answer.warnings else "allowed"
        self.server.on_result("probe" if answer is PROBE_ANSWER else result)
        self.answer(200, _review(uid, answer), "application/json")
        return self.expect_another(_IDLE_FOR)

    def _refuse(self, code: int) -> None:
        self.server.on_result(_REFUSALS[code])
        self.close_connection = True
        self.answer(code, f"{self.responses[code][0]}\n".encode())


def _safely(reviewer: Reviewer, request: Json) -> Answer:
    try:
        return reviewer(request)
    except MalformedReviewError:
        raise
    except Exception as bug:  # Its words could quote a Secret.
        log.error("unexpected failure", traceback="".join(traceback.format_tb(bug.__traceback__)) + type(bug).__name__)
        return ALLOW


def _review(uid: str, answer: Answer) -> bytes:
    response: Json = {"uid": uid, "allowed": not answer.denial, "warnings": answer.warnings}
    if answer.denial:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": answer.denial}
    return orjson.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def _hashed(token: str) -> bytes:
    """So that the time of a look-up tells nothing about a token."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
