"""The snooze annotation. Whoever may edit an object can set it, so it counts only for a while."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from reconciler.api.names import SNOOZE_ANNOTATION
from reconciler.api.objects import Json, ObjectKey, annotations_of, digest
from reconciler.api.times import parse_stamp
from reconciler.plan.ownership import Ownership


@dataclass(frozen=True)
class SnoozeAnnotation:
    id: str
    """Stands for the object and the value, so a new value is a new snooze."""
    until: datetime
    manager: str | None
    written: datetime | None
    """The manager's last write to the object, which is when it was set at the latest."""

    @classmethod
    def on(cls, key: ObjectKey, live: Json | None) -> Self | None:
        value = annotations_of(live).get(SNOOZE_ANNOTATION) if live else None
        if live is None or not value or (until := parse_stamp(value)) is None:
            return None
        claims = Ownership.of(live).at(("metadata", "annotations", SNOOZE_ANNOTATION)).claims
        first = min((manager for manager, _ in claims), key=lambda manager: manager.time or "", default=None)
        return cls(digest(list(key), value)[:12], until, first and first.name, first and parse_stamp(first.time))

    def set_at(self, now: datetime) -> datetime:
        return min(self.written or now, now)

    def end(self, since: datetime, longest: float) -> datetime:
        return self.until if (self.until - since).total_seconds() <= longest else since + timedelta(seconds=longest)
