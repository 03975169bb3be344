"""One owner's mailboxes, kept in step with its targets and with `status.outbox`."""

from collections.abc import Callable, Collection, Iterable

import structlog

from reconciler.api.notify import OUTBOX_VERSION, NotifyEvent, Outbox, TargetOutbox
from reconciler.api.objects import Owner
from reconciler.controllers.notify.courier import Courier, Destination, Office
from reconciler.controllers.notify.mailbox import ROOM, Mailbox
from reconciler.masking import Masker
from reconciler.report.notice import Notice

log = structlog.get_logger()

_ROOM_FOR_ALL = 4 * ROOM


class Outgoing:
    def __init__(
        self,
        owner: Owner,
        uid: str,
        stored: Outbox | None,
        office: Office,
        *,
        masker: Masker,
        routes: Callable[[], list[tuple[Destination, Courier]]],
        republish: Callable[[], None],
    ) -> None:
        self.owner, self.uid, self.masker = owner, uid, masker
        self._office, self._routes, self._republish = office, routes, republish
        if stored and stored.version != OUTBOX_VERSION:
            log.warning("the outbox has a newer format, and is passed over", environment=str(owner))
            stored = None
        self._saved = stored
        self._inherited = {outbox.target: outbox for outbox in stored.targets} if stored else {}
        self._boxes: dict[str, tuple[Mailbox, Courier]] = {}
        self._is_closed = False

    def put(self, notice: Notice) -> None:
        notice = notice.cleared(self.masker)
        with self._office.lock:
            for box, courier in self._current():
                if dropped := box.put(notice):
                    courier.count("dropped", dropped)
                    text = "So much waits for a notification target that its oldest message is given up."
                    self._office.record(Notice("NotificationFailed", self.owner, text), self.uid)
                courier.look_at(box, has_news=notice.traits.event in box.events)

    def stand(self, problems: list[Notice], unknown: Collection[str]) -> None:
        """They are read off the status, which is cleared already."""
        with self._office.lock:
            for box, courier in self._current():
                box.stand(problems, unknown)
                courier.look_at(box)

    def forget_drift_threads(self) -> None:
        with self._office.lock:
            for box, _ in self._boxes.values():
                box.forget_drift_threads()

    def stored(self) -> Outbox | None:
        with self._office.lock:
            targets = [*self._inherited.values(), *(box.stored() for box, _ in self._boxes.values())]
        kept = [outbox for outbox in targets if outbox.waiting or outbox.threads or outbox.firing]
        return Outbox(targets=kept) if kept else None

    @property
    def is_saved(self) -> bool:
        return self.stored() == self._saved

    def note_saved(self, outbox: Outbox | None) -> None:
        with self._office.lock:
            self._saved = outbox
            for stored in outbox.targets if outbox else ():
                if stored.target in self._boxes:
                    box, courier = self._boxes[stored.target]
                    box.note_saved(stored)
                    courier.look_at(box)

    def close(self) -> None:
        """What waits gets one more try, and alerts are resolved."""
        with self._office.lock:
            for box, courier in self._current():
                box.close()
                courier.look_at(box)
            self._is_closed = True

    def _current(self) -> Iterable[tuple[Mailbox, Courier]]:
        """Only the spec and the flags say where messages go, and never the status."""
        if self._is_closed:
            return ()
        boxes, events = dict[str, tuple[Mailbox, Courier]](), dict[str, set[NotifyEvent]]()
        for destination, courier in self._routes():
            name, sort = destination.id, courier.notifier.box
            if name not in self._boxes:
                stored = self._inherited.get(name) or TargetOutbox(target=name)
                self._boxes[name] = sort(self.owner, self.uid, stored, self._republish), courier
            boxes[name] = self._boxes[name]
            events.setdefault(name, set()).update(destination.target.events or sort.USUAL_EVENTS)
        for name, (box, courier) in self._boxes.items():
            if name in boxes:
                box.events, box.room = events[name], min(ROOM, _ROOM_FOR_ALL // len(boxes))
            else:
                courier.abandon(box)
        self._boxes, self._inherited = boxes, {}
        return boxes.values()
