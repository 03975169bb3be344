"""Takes a Git host's events, and wakes what they concern on whichever replica leads it."""

from collections.abc import Callable
from email.message import Message
from enum import Enum

import structlog

from reconciler.controllers.settings import Settings
from reconciler.daemon.hook_relay import HookRelay
from reconciler.daemon.hook_senders import sender_of
from reconciler.daemon.hook_topics import News
from reconciler.errors import ClusterError
from reconciler.kube.cluster import Cluster

log = structlog.get_logger()

LARGEST_BODY = 5 * 1024 * 1024


class Answer(Enum):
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
    """`hear` gets the news that reaches this process, and `on_result` a word for each request."""

    def __init__(
        self, settings: Settings, cluster: Cluster, hear: Callable[[News], None], on_result: Callable[[str], None]
    ) -> None:
        self._secret_file, self._hear, self._on_result = settings.hook_secret_file, hear, on_result
        self._relay = None
        if settings.lease and self._secret_file:
            self._relay = HookRelay(cluster, settings.namespace, f"{settings.lease}-hooks", hear)

    def count(self, answer: Answer) -> None:
        self._on_result(answer.name.lower())

    def receive(self, headers: Message, body: bytes) -> Answer:
        if not (secret := self._secret()):
            return Answer.DISABLED
        sender = sender_of(headers)
        if sender is None or not sender.is_genuine(headers, body, secret):
            return Answer.UNAUTHORIZED
        try:
            topics = sender.topics(headers, body)
        except ValueError:
            return Answer.MALFORMED
        return self._spread(News(topics)) if topics else Answer.IGNORED

    def _spread(self, news: News) -> Answer:
        if self._relay is None:
            self._hear(news)
            return Answer.ACCEPTED
        try:
            self._relay.publish(news)
        except ClusterError as error:
            log.warning("hook not passed on", error=str(error))
            self._hear(news)
            return Answer.NOT_RELAYED
        return Answer.ACCEPTED

    def _secret(self) -> bytes:
        """Read each time, since the kubelet swaps the file when its Secret is rotated."""
        try:
            return self._secret_file.read_bytes().strip() if self._secret_file else b""
        except OSError:
            return b""
