"""One owner's notice queues, kept in step with its targets and with `status.outbox`."""

from collections.abc import Callable, Collection, Iterable

import structlog

from reconciler.api.notify import OUTBOX_VERSION, NotifyEvent, Outbox, TargetOutbox
from reconciler.api.objects import Owner
from reconciler.masking import Masker
from reconciler.notify.dispatcher import DispatchContext, Dispatcher, NotifyDestination
from reconciler.notify.queues import ROOM, NoticeQueue
from reconciler.report.notice import Notice

log = structlog.get_logger()

_ROOM_FOR_ALL = 4 * ROOM


class OwnerOutbox:
    def __init__(
        self,
        owner: Owner,
        uid: str,
        stored: Outbox | None,
        context: DispatchContext,
        *,
        masker: Masker,
        routes: Callable[[], list[tuple[NotifyDestination, Dispatcher]]],
        republish: Callable[[], None],
    ) -> None:
        self.owner, self.uid, self.masker = owner, uid, masker
        self._context, self._routes, self._republish = context, routes, republish
        if stored and stored.version != OUTBOX_VERSION:
            log.warning("the outbox has a newer format, and is passed over", environment=str(owner))
            stored = None
        self._saved = stored
        self._inherited = {outbox.target: outbox for outbox in stored.targets} if stored else {}
        self._queues: dict[str, tuple[NoticeQueue, Dispatcher]] = {}
        self._is_closed = False

    def put(self, notice: Notice) -> None:
        notice = notice.cleared(self.masker)
        with self._context.lock:
            for queue, dispatcher in self._current():
                if dropped := queue.put(notice):
                    dispatcher.count("dropped", dropped)
                    text = "So much waits for a notification target that its oldest message is given up."
                    self._context.record(Notice("NotificationFailed", self.owner, text), self.uid)
                dispatcher.look_at(queue, has_new_notice=notice.traits.event in queue.events)

    def set_firing(self, problems: list[Notice], unknown: Collection[str]) -> None:
        """They are read off the status, which is cleared already."""
        with self._context.lock:
            for queue, dispatcher in self._current():
                queue.set_firing(problems, unknown)
                dispatcher.look_at(queue)

    def forget_drift_threads(self) -> None:
        with self._context.lock:
            for queue, _ in self._queues.values():
                queue.forget_drift_threads()

    def stored(self) -> Outbox | None:
        with self._context.lock:
            targets = [*self._inherited.values(), *(queue.stored() for queue, _ in self._queues.values())]
        kept = [outbox for outbox in targets if outbox.waiting or outbox.threads or outbox.firing]
        return Outbox(targets=kept) if kept else None

    @property
    def is_saved(self) -> bool:
        return self.stored() == self._saved

    def note_saved(self, outbox: Outbox | None) -> None:
        with self._context.lock:
            self._saved = outbox
            for stored in outbox.targets if outbox else ():
                if stored.target in self._queues:
                    queue, dispatcher = self._queues[stored.target]
                    queue.note_saved(stored)
                    dispatcher.look_at(queue)

    def close(self) -> None:
        """What waits gets one more try, and alerts are resolved."""
        with self._context.lock:
            for queue, dispatcher in self._current():
                queue.close()
                dispatcher.look_at(queue)
            self._is_closed = True

    def _current(self) -> Iterable[tuple[NoticeQueue, Dispatcher]]:
        """Only the spec and the flags say where messages go, and never the status."""
        if self._is_closed:
            return ()
        queues, events = dict[str, tuple[NoticeQueue, Dispatcher]](), dict[str, set[NotifyEvent]]()
        for destination, dispatcher in self._routes():
            name, queue_type = destination.id, dispatcher.notifier.queue
            if name not in self._queues:
                stored = self._inherited.get(name) or TargetOutbox(target=name)
                self._queues[name] = queue_type(self.owner, self.uid, stored, self._republish), dispatcher
            queues[name] = self._queues[name]
            events.setdefault(name, set()).update(destination.target.events or queue_type.USUAL_EVENTS)
        for name, (queue, dispatcher) in self._queues.items():
            if name in queues:
                queue.events, queue.room = events[name], min(ROOM, _ROOM_FOR_ALL // len(queues))
            else:
                dispatcher.abandon(queue)
        self._queues, self._inherited = queues, {}
        return queues.values()
