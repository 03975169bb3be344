"""How each Git host proves that an event is its own, and where in the event it says what happened."""

import hashlib
import hmac
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from typing import Any
from urllib.parse import parse_qs

import orjson

from reconciler.api.objects import dig
from reconciler.daemon.hook_topics import of_pull_request, of_push

_URL_FIELDS = ("clone_url", "ssh_url", "git_url", "html_url", "git_http_url", "git_ssh_url", "web_url")


def _signature(secret: bytes, body: bytes) -> bytes:
    return hmac.new(secret, body, "sha256").hexdigest().encode()


@dataclass(frozen=True)
class Sender:
    event_header: str
    proof_header: str
    proof: Callable[[bytes, bytes], bytes]
    """What that header must hold, given the secret and the body."""
    pushes: tuple[str, ...] = ("push",)
    pull_requests: tuple[str, ...] = ("pull_request",)
    repository: str = "repository"
    number: tuple[str, ...] = ("number",)
    pull_refs: str = "refs/pull"

    def is_genuine(self, headers: Message, body: bytes, secret: bytes) -> bool:
        given = str(headers.get(self.proof_header, "")).encode("latin-1", errors="replace")
        # Digests are compared, or the time taken would tell a token's length.
        return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(self.proof(secret, body)).digest())

    def topics(self, headers: Message, body: bytes) -> frozenset[str]:
        """Empty for an event of no interest. Raises ValueError for one that cannot be read."""
        kind = headers[self.event_header]
        if kind not in (*self.pushes, *self.pull_requests):
            return frozenset()
        event = _decoded(body)
        urls = [url for field in _URL_FIELDS if isinstance(url := dig(event, self.repository, field), str) and url]
        if urls and kind in self.pull_requests:
            return of_pull_request(urls, f"{self.pull_refs}/{dig(event, *self.number)}")
        if urls and isinstance(ref := dig(event, "ref"), str):
            return of_push(urls, ref, dig(event, self.repository, "default_branch"))
        raise ValueError("it names no repository, or no ref")


# Gitea comes first, since it sends GitHub's headers too.
_SENDERS = (
    Sender("X-Gitea-Event", "X-Gitea-Signature", _signature),
    Sender("X-GitHub-Event", "X-Hub-Signature-256", lambda secret, body: b"sha256=" + _signature(secret, body)),
    Sender(
        "X-Gitlab-Event",
        "X-Gitlab-Token",
        lambda secret, _: secret,
        pushes=("Push Hook", "Tag Push Hook"),
        pull_requests=("Merge Request Hook",),
        repository="project",
        number=("object_attributes", "iid"),
        pull_refs="refs/merge-requests",
    ),
)


def sender_of(headers: Message) -> Sender | None:
    return next((sender for sender in _SENDERS if sender.event_header in headers), None)


def _decoded(body: bytes) -> Any:
    """A form is what GitHub sends unless it is told otherwise."""
    is_form = body.startswith(b"payload=")
    return orjson.loads(parse_qs(body.decode()).get("payload", [""])[0] if is_form else body)
