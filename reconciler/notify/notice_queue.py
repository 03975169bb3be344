"""What one owner has yet to tell one target. It does no I/O, and its callers hold the dispatcher's lock."""

import math
import secrets
import time
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from datetime import timedelta
from typing import get_args

import structlog
from pydantic import ValidationError

from reconciler.api import times
from reconciler.api.notify import NotifyEvent, TargetOutbox
from reconciler.api.objects import Json, Owner, canonical
from reconciler.notify import threads
from reconciler.report.notice import Notice

log = structlog.get_logger()

ROOM = 48_000
"""In bytes of JSON."""
_NOTICE_SIZE = 12_000
_LONGEST_QUEUE = 20
# A message goes out once the status holds it. But a status that cannot be written must not silence the alerts.
_WAIT_FOR_STATUS = 5
_GIVE_UP_AFTER = timedelta(hours=24)
_QUEUED = "queued"


class NoticeQueue:
    USUAL_EVENTS: tuple[NotifyEvent, ...] = get_args(NotifyEvent)

    def __init__(self, owner: Owner, uid: str, stored: TargetOutbox, republish: Callable[[], None]) -> None:
        self.owner, self.uid, self.republish, self._target = owner, uid, republish, stored.target
        self.events: Collection[NotifyEvent] = self.USUAL_EVENTS
        self.room = ROOM
        self.waiting, self._threads = self._read(stored.waiting), stored.threads
        self._queued = {entry.get("id"): at for entry in stored.waiting if isinstance(at := entry.get(_QUEUED), str)}
        """By id. A notice's own time is when its subject began, which can be long before."""
        self._opened = times.stamp()
        self.waits_since = -math.inf
        self.is_closed = self.is_failing = False
        self._saved = {notice.id for notice in self.waiting}
        self._sealed = set(self._saved)
        """These may have arrived already, so they stay as they are."""
        self._unsaved_since = math.inf

    def stored(self) -> TargetOutbox:
        waiting = [self._as_stored(notice) for notice in self.waiting]
        return TargetOutbox(target=self._target, waiting=waiting, threads=self._threads)

    def put(self, notice: Notice) -> int:
        """Gives the number of messages that it pushed out."""
        if notice.traits.event not in self.events:
            return 0
        sealed = [queued for queued in self.waiting if queued.id in self._sealed]
        self._hold([*sealed, *enqueue([queued for queued in self.waiting if queued.id not in self._sealed], notice)])
        return self._trim()

    def set_firing(self, problems: Iterable[Notice], unknown: Collection[str]) -> None:
        """What is wrong now. Most targets hear only of changes."""

    def forget_drift_threads(self) -> None:
        """For when all drift has ended. The follow-ups cannot tell that, since they name only the first objects."""
        if not any(notice.drifted for notice in self.waiting):
            self._threads = [thread for thread in self._threads if thread.about != "drift"]

    def note_saved(self, stored: TargetOutbox) -> None:
        self._saved = {entry.get("id", "") for entry in stored.waiting}
        if all(notice.id in self._saved for notice in self.waiting):
            self._unsaved_since = math.inf

    def close(self) -> None:
        self.is_closed = True

    def due_at(self) -> float:
        if not self.waiting:
            return math.inf
        is_safe = self.is_closed or self.waiting[0].id in self._saved
        return -math.inf if is_safe else self._unsaved_since + _WAIT_FOR_STATUS

    @property
    def thread(self) -> str | None:
        return threads.thread_of(self._threads, self.waiting[0]) if self.waiting else None

    @property
    def batch_key(self) -> Hashable:
        """Equal for the queues whose next notices can share a request."""
        return self.waiting[0].topic, self.thread

    def take(self) -> list[Notice]:
        self._sealed.add(self.waiting[0].id)
        return self.waiting[:1]

    def settle(self, notices: list[Notice], ts: str | None = None) -> None:
        """They were delivered, or given up."""
        done = {notice.id for notice in notices}
        self.waiting, self._sealed = [notice for notice in self.waiting if notice.id not in done], self._sealed - done
        if not self.waiting:
            self._unsaved_since = math.inf
        for notice in notices:
            self._threads = threads.after_sending(self._threads, notice, ts)

    def expired(self) -> list[Notice]:
        """What is not worth another try. A deleted owner's Secret has often gone with it."""
        oldest = times.stamp(times.now() - _GIVE_UP_AFTER)
        return [
            notice for notice in self.waiting if self.is_closed or self._queued.get(notice.id, self._opened) < oldest
        ]

    def _as_stored(self, notice: Notice) -> Json:
        return notice.to_json() | ({_QUEUED: self._queued[notice.id]} if notice.id in self._queued else {})

    def _hold(self, notices: list[Notice]) -> None:
        now = time.monotonic()
        self.waits_since, self._unsaved_since = self.waits_since if self.waiting else now, min(self._unsaved_since, now)
        self.waiting = [notice if notice.id else self._with_new_id(notice.within(_NOTICE_SIZE)) for notice in notices]
        self._queued = {notice.id: self._queued.get(notice.id, self._opened) for notice in self.waiting}

    def _with_new_id(self, notice: Notice) -> Notice:
        renamed = replace(notice, id=f"msg_{secrets.token_hex(12)}")
        self._queued[renamed.id] = self._queued.get(notice.id) or times.stamp()
        return renamed

    def _trim(self) -> int:
        """Details go before whole messages do, and the oldest go first."""
        sizes = [len(canonical(self._as_stored(notice))) for notice in self.waiting]
        for index, notice in enumerate(self.waiting):
            if sum(sizes) > self.room and notice.resources and notice.id not in self._sealed:
                self.waiting[index] = self._with_new_id(notice.within(0))
                sizes[index] = len(canonical(self._as_stored(self.waiting[index])))
        dropped = next(
            index for index in range(len(sizes)) if sum(sizes[index:]) <= self.room or index == len(sizes) - 1
        )
        self.settle(self.waiting[:dropped])
        return dropped

    def _read(self, stored: list[Json]) -> list[Notice]:
        notices = []
        for entry in stored:
            try:
                notices.append(Notice.read(entry, self.owner))
            except ValidationError:
                log.warning("a message in the outbox is unreadable", environment=str(self.owner))
        return notices


def enqueue(waiting: list[Notice], notice: Notice) -> list[Notice]:
    """Joins it with a waiting notice of its topic, unless that would change the last word on some object."""
    place = next((index for index in reversed(range(len(waiting))) if waiting[index].topic == notice.topic), None)
    if place is None:
        return [*waiting, notice]
    before, (earlier, *after) = waiting[:place], waiting[place:]
    spoken_of = {name for later in after for name in later.drifted}
    if notice.drifted and not spoken_of & notice.drifted:
        return [*before, earlier.joined(notice), *after]
    if spoken_of & earlier.drifted <= notice.drifted or len(waiting) >= _LONGEST_QUEUE:
        return [*before, *after, earlier.joined(notice)]
    return [*waiting, notice]
