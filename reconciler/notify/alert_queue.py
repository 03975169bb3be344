"""The queue of a target that wants to know what is wrong now, again and again, and when that is over."""

import math
import time
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from datetime import timedelta

from reconciler.api import times
from reconciler.api.notify import TargetOutbox
from reconciler.api.objects import Owner
from reconciler.notify.notice_queue import NoticeQueue
from reconciler.report.notice import Notice

REFRESH_EVERY = 60.0
# An open group is flushed once in a group_interval, 5 minutes by default. An alert that ends sooner may reach nobody.
BRIEF = timedelta(minutes=6)
# Drift that is healed at once never stands in the status, and the others are no problem.
_MOMENTS = ("DriftDetected", "Applied", "Suspended", "Resumed", "Snoozed")
_UNDONE_BY_US = ("Healed", "Overwritten")


class AlertQueue(NoticeQueue):
    USUAL_EVENTS = ("drift", "approvalNeeded", "failed", "unhealthy", "paused")

    def __init__(self, owner: Owner, uid: str, stored: TargetOutbox, republish: Callable[[], None]) -> None:
        super().__init__(owner, uid, stored, republish)
        self._firing = {notice.topic: notice for notice in self._read(stored.firing)}
        self._refresh_at = -math.inf
        self._drift_was_undone = False

    def stored(self) -> TargetOutbox:
        return super().stored().model_copy(update={"firing": [notice.to_json() for notice in self._firing.values()]})

    def put(self, notice: Notice) -> int:
        if notice.topic in _MOMENTS and notice.topic not in self._firing and notice.traits.event in self.events:
            unsent = [queued for queued in self.waiting if queued.topic == notice.topic and not queued.is_over]
            self._last_word(unsent[0].joined(notice) if unsent else notice)
        self._drift_was_undone |= notice.topic in _UNDONE_BY_US
        return 0

    def set_firing(self, problems: Iterable[Notice], unknown: Collection[str]) -> None:
        firing = {topic: notice for topic, notice in self._firing.items() if topic in unknown}
        firing |= {notice.topic: notice for notice in problems if notice.traits.event in self.events}
        for topic in sorted(self._firing.keys() - firing.keys()):
            last = self._firing[topic]
            # Nobody has seen to it, and Alertmanager may not have passed it on yet.
            lingers = (
                topic == "DriftDetected" and self._drift_was_undone and last.time > times.stamp(times.now() - BRIEF)
            )
            self._last_word(replace(last, is_over=not lingers))
        self._drift_was_undone = False
        self.settle([notice for notice in self.waiting if notice.topic in firing])
        if firing != self._firing:
            self._firing, self._refresh_at = firing, -math.inf

    def close(self) -> None:
        super().close()
        self.set_firing((), ())

    def due_at(self) -> float:
        return min(super().due_at(), self._refresh_at if self._firing else math.inf)

    @property
    def batch_key(self) -> Hashable:
        return None

    def take(self) -> list[Notice]:
        return [*self.waiting, *self._firing.values()]

    def settle(self, notices: list[Notice], ts: str | None = None) -> None:
        super().settle(notices)
        if self._firing and all(notice in notices for notice in self._firing.values()):
            # On the same beat for all owners, so that one request refreshes them all.
            self._refresh_at = (time.monotonic() // REFRESH_EVERY + 1) * REFRESH_EVERY

    def _last_word(self, notice: Notice) -> None:
        self._hold([*(queued for queued in self.waiting if queued.topic != notice.topic), notice])
