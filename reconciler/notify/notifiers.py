"""The services that can be told, and how each likes its messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reconciler.notify import alertmanager, slack, webhook
from reconciler.notify.alert_queue import AlertQueue
from reconciler.notify.endpoint import Endpoint
from reconciler.notify.notice_queue import NoticeQueue
from reconciler.report.block_kit import MOST_NOTICES
from reconciler.report.notice import Notice


@dataclass(frozen=True)
class Notifier:
    send: Callable[[Endpoint, Sequence[Notice], str | None], str | None]
    """Takes the thread to answer in, and gives the new message's id if follow-ups can answer it."""
    queue: type[NoticeQueue] = NoticeQueue
    most_owners: int = 1
    """In one request."""
    quiet: float = 1
    """A burst is over after so many seconds without a new notice."""
    pace: float = 0
    """Seconds between two requests."""


NOTIFIERS = {
    "slack": Notifier(slack.send, most_owners=MOST_NOTICES, pace=1),
    "alertmanager": Notifier(alertmanager.send, AlertQueue, most_owners=100, quiet=0),
    "webhook": Notifier(webhook.send),
}
