"""Takes a Git host's events, and wakes what they concern on whichever replica leads it."""

from collections.abc import Callable
from email.message import Message
from enum import Enum

import structlog

from reconciler.controllers.settings import Settings
from reconciler.daemon.git_events import GitEvent, sender_of
from reconciler.daemon.hook_relay import HookRelay
from reconciler.errors import ClusterError
from reconciler.kube.client import Client

log = structlog.get_logger()

LARGEST_BODY = 5 * 1024 * 1024


class HookResponse(Enum):
    """None depends on which environments exist. The name, in lower case, is the metric's `result`."""

    ACCEPTED = 202, "accepted"
    IGNORED = 200, "ignored: only pushes and pull requests matter"
    MALFORMED = 400, "the body is not an event that names a repository"
    UNAUTHORIZED = 401, "the signature or token does not match the secret"
    DISABLED = 403, "no secret is set, so nothing is accepted. See --hook-secret-file"
    TOO_SLOW = 408, "the body did not arrive in time"
    NO_LENGTH = 411, "send a Content-Length, and no chunks"
    TOO_LARGE = 413, f"the body is over the limit of {LARGEST_BODY >> 20} MiB"
    NOT_RELAYED = 503, "the event could not be passed on to the other replicas"

    def __init__(self, code: int, text: str) -> None:
        self.code, self.text = code, text


class GitHooks:
    """`on_event` gets each event that reaches this process, and `on_result` a word for each request."""

    def __init__(
        self,
        settings: Settings,
        cluster: Client,
        on_event: Callable[[GitEvent], None],
        on_result: Callable[[str], None],
    ) -> None:
        self._secret_file, self._on_event, self._on_result = settings.hook_secret_file, on_event, on_result
        self._relay = None
        if settings.lease and self._secret_file:
            self._relay = HookRelay(cluster, settings.namespace, f"{settings.lease}-hooks", on_event)

    def count(self, answer: HookResponse) -> None:
        self._on_result(answer.name.lower())

    def receive(self, headers: Message, body: bytes) -> HookResponse:
        if not (secret := self._secret()):
            return HookResponse.DISABLED
        sender = sender_of(headers)
        if sender is None or not sender.is_genuine(headers, body, secret):
            return HookResponse.UNAUTHORIZED
        try:
            topics = sender.topics(headers, body)
        except ValueError:
            return HookResponse.MALFORMED
        return self._spread(GitEvent(topics)) if topics else HookResponse.IGNORED

    def _spread(self, event: GitEvent) -> HookResponse:
        if self._relay is None:
            self._on_event(event)
            return HookResponse.ACCEPTED
        try:
            self._relay.publish(event)
        except ClusterError as error:
            log.warning("hook not passed on", error=str(error))
            self._on_event(event)
            return HookResponse.NOT_RELAYED
        return HookResponse.ACCEPTED

    def _secret(self) -> bytes:
        """Read each time, since the kubelet swaps the file when its Secret is rotated."""
        try:
            return self._secret_file.read_bytes().strip() if self._secret_file else b""
        except OSError:
            return b""
