"""Decides what is reported: drift once when it appears and once when it ends, never once for each check."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.notify import NotifyTarget
from reconciler.api.objects import ObjectKey, Owner, digest
from reconciler.api.status import EnvironmentStatus, SnoozeStatus
from reconciler.controllers.owner.guidance import guided
from reconciler.controllers.owner.health_transitions import HealthTransitions
from reconciler.controllers.owner.pauses import Pauses
from reconciler.masking import Masker
from reconciler.notify import transitions
from reconciler.notify.outbox import Delivery
from reconciler.plan.model import Change, Declared
from reconciler.plan.policy import is_person
from reconciler.report.environment import short
from reconciler.report.notice import LISTED, Notice, Topic
from reconciler.report.resources import bounded, describe

_REMEMBERED_OBJECTS, _REMEMBERED_FIELDS = 200, 20
_SNOOZE = "snooze:"
C = TypeVar("C", bound=Change)


class Announcer:
    def __init__(
        self,
        owner: Owner,
        uid: str,
        status: EnvironmentStatus,
        delivery: Delivery,
        targets: Callable[[], list[NotifyTarget]],
        spec: Callable[[], EnvironmentSpec | None],
        republish: Callable[[], None],
        masker: Masker,
        pauses: Pauses,
        health: HealthTransitions,
    ) -> None:
        self.pauses, self.health, self._spec = pauses, health, spec
        self._owner, self._uid, self._delivery, self._masker = owner, uid, delivery, masker
        self.outbox = delivery.open(owner, uid, status.outbox, targets, republish, masker)
        remembered = status.announced
        self._reported: dict[ObjectKey, set[str]] = {}
        self._healed: set[ObjectKey] = set()
        self._snoozes = {entry for entry in remembered if entry.startswith(_SNOOZE)}
        for entry in remembered:
            name, _, marks = entry.rpartition("#")
            if len(parts := name.split("/", 3)) == len(ObjectKey._fields):
                self._reported[ObjectKey(*parts)] = set(marks.split(","))

    @property
    def remembered(self) -> list[str]:
        """For the status, from which a restarted daemon takes it."""
        reported = sorted(self._reported.items())[:_REMEMBERED_OBJECTS]
        return [*sorted(self._snoozes), *(f"{'/'.join(key)}#{','.join(sorted(marks))}" for key, marks in reported)]

    def before_publishing(
        self,
        before: EnvironmentStatus,
        after: EnvironmentStatus,
        failed: Iterable[Declared],
        drift: Mapping[ObjectKey, Change],
    ) -> EnvironmentStatus:
        """One write holds both the changes and the messages that report them."""
        paused, pauses = self.pauses.take()
        changes, rollback = (
            transitions.changes(self._owner, before, after),
            transitions.auto_rollback(self._owner, before, after),
        )
        for notice in (*paused, *changes, *self.health.changes(after, failed), *rollback):
            self.outbox.put(notice)
            if notice.topic != "Applied":
                self._delivery.record(notice, self._uid)
        lasting = [*transitions.unknown(after), *["Unhealthy"] * self.health.is_reported]
        standing = [drift[key] for key in sorted(drift) if not drift[key].snoozed_until]
        problems = [
            guided(notice, self._spec(), standing, is_healed=False) if notice.topic == "DriftDetected" else notice
            for notice in transitions.problems(self._owner, after)
        ]
        self.outbox.set_firing([*problems, *self.health.problems(after)], lasting)
        if not self._reported:
            self.outbox.forget_drift_threads()
        announced = [*pauses, *self.health.remembered, *self.remembered]
        return after.model_copy(update={"announced": announced, "outbox": self.outbox.stored()})

    def published(self, status: EnvironmentStatus) -> None:
        self.outbox.note_saved(status.outbox)

    def applied(self, summary: str, revision: str | None, subject: str | None) -> None:
        """Each pass that writes gets an Event. The targets hear of a rollout once, when it enters the history."""
        text = f"{summary} for revision {revision}." if revision else f"{summary}."
        self._delivery.record(Notice("Applied", self._owner, f"{text} {subject or ''}".rstrip()), self._uid)

    def close(self) -> None:
        """The owner is gone."""
        self._delivery.close(self.outbox)

    def _send(self, notice: Notice) -> None:
        self._delivery.record(notice, self._uid)
        self.outbox.put(notice)

    def drift(
        self,
        verdicts: Iterable[C],
        is_already_reported: Callable[[C], bool],
        heals: Callable[[C], bool] = lambda _: False,
    ) -> int:
        """Gives the number of objects with new drift, told or not."""
        new = []
        for verdict in verdicts:
            if verdict.snoozed_until:
                self._reported.get(verdict.key, set()).clear()  # It is reported again when the snooze ends.
            elif not (marks := _marks(verdict)) <= self._reported.get(verdict.key, set()):
                new.append(verdict)
                if verdict.key in self._reported or not is_already_reported(verdict):
                    self._reported[verdict.key] = marks
        if untold := [verdict for verdict in new if not is_already_reported(verdict)]:
            notice = self._about("DriftDetected", untold)
            self._send(guided(notice, self._spec(), untold, is_healed=all(map(heals, untold))))
        return len(new)

    def fight(self, verdict: Change, writers: str) -> None:
        who = f"The writer is {writers}." if writers else "The server has no manager on record for it."
        advice = "Heals of it now slow down. Stop that writer, or remove the field from Git."
        self._send(self._about("HealFight", [verdict], f"{who} {advice}"))

    def _about(self, topic: Topic, verdicts: Sequence[Change], text: str = "") -> Notice:
        self._reported |= {verdict.key: _marks(verdict) for verdict in verdicts}
        resources = tuple(bounded(describe(verdict, self._masker), fields=5) for verdict in verdicts[:LISTED])
        return Notice(topic, self._owner, text, resources, len(verdicts[LISTED:]))

    def overwritten(self, verdicts: list[Change], revision: str | None) -> None:
        """It names the values that are lost, so that whoever made the edit can commit it."""
        by = f"Revision {short(revision)}" if revision else "A new revision"
        text = f"{by} has overwritten this hand edit. To have it back, commit it."
        if verdicts:
            self._send(self._about("Overwritten", verdicts, text))
        for verdict in verdicts:  # Its drift has ended, and this was the message that says so.
            del self._reported[verdict.key]

    def note_heal(self, key: ObjectKey) -> None:
        if key in self._reported:
            self._healed.add(key)

    def ended(self, is_over: Callable[[ObjectKey], bool]) -> None:
        over = sorted(filter(is_over, self._reported))
        endings: dict[Topic, tuple[str, list[ObjectKey]]] = {
            "Healed": ("Restored to what was last applied:", [key for key in over if key in self._healed]),
            "DriftResolved": ("No longer differs:", [key for key in over if key not in self._healed]),
        }
        for topic, (text, keys) in endings.items():
            if keys:
                self._send(
                    Notice(topic, self._owner, text, objects=tuple(map(str, keys[:LISTED])), more=len(keys[LISTED:]))
                )
        for key in over:
            del self._reported[key]
        self._healed &= self._reported.keys()

    def snooze_ended(self, text: str) -> None:
        self._send(Notice("SnoozeEnded", self._owner, text))

    def snoozes_ending(self, snoozes: Iterable[SnoozeStatus]) -> None:
        ending = {f"{_SNOOZE}{digest(snooze.subject, snooze.until)[:8]}": snooze for snooze in snoozes}
        for snooze in (snooze for mark, snooze in ending.items() if mark not in self._snoozes):
            why = f" ({snooze.reason})" if snooze.reason else ""
            text = f"The snooze of {snooze.subject}{why} ends at {snooze.until}. Commit the fix to keep it."
            self._send(Notice("SnoozeEnding", self._owner, text))
        self._snoozes = set(ending)


def _marks(verdict: Change) -> set[str]:
    """A person's next edit of a field is reported, and a controller's is not. No value goes in: it may be secret."""
    fields = sorted(verdict.fields, key=lambda change: change.time or "", reverse=True)[:_REMEMBERED_FIELDS]
    marks = {digest(str(change.path), change.by_hand and change.time)[:6] for change in fields} or {str(verdict.state)}
    # A removal and a scale have no time, and two people may edit within one second.
    return marks | {
        digest(str(change.path), change.user)[:6] for change in fields if change.user and is_person(change.user)
    }
