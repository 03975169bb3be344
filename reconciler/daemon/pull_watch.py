"""When pull requests are looked at, on threads that no reconcile waits for."""

import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.api.model import seconds
from reconciler.controllers.managed import Services
from reconciler.controllers.pulls.controller import PullRequestController
from reconciler.controllers.pulls.subscription import Subscription
from reconciler.daemon.fleet import Fleet
from reconciler.daemon.git_events import GitEvent
from reconciler.runtime.queue import WorkQueue
from reconciler.runtime.schedule import Schedule

_WORKERS, _WORKERS_PER_NAMESPACE = 4, 2
_CACHE_UNUSED_FOR = 24 * 3600


class _Key(NamedTuple):
    """The environments that have it in common take their turns together, and so read each Secret once."""

    namespace: str
    account: str | None
    repo: str


@dataclass
class _Group:
    subscriptions: list[Subscription]
    inputs: object = None
    due_at: float = 0
    since: float = 0
    """A list of pull requests from before this is stale."""


class PullWatch:
    def __init__(self, services: Services, fleet: Fleet, scheduler: Schedule) -> None:
        self._controller, self._fleet = PullRequestController(services), fleet
        self._queue = WorkQueue[_Key](lambda key: key.namespace, _WORKERS_PER_NAMESPACE)
        self._groups: dict[_Key, _Group] = {}
        self._grouped: object = None
        self._lock = threading.Lock()
        scheduler.every(1, self._queue_due)
        scheduler.every(3600, lambda: self._controller.repositories.evict_unused(_CACHE_UNUSED_FOR))
        for _ in range(_WORKERS):
            threading.Thread(target=self._work, name="pulls", daemon=True).start()

    def on_event(self, event: GitEvent) -> None:
        with self._lock:
            for key, group in self._groups.items():
                if event.touches_pull_requests(key.repo):
                    group.since = time.monotonic()
                    self._queue.add(key)

    def stop(self) -> None:
        self._queue.close(drain=False)

    def _queue_due(self) -> None:
        if (version := self._fleet.version) is not self._grouped:
            self._regroup()
            self._grouped = version
        with self._lock:
            for key, group in self._groups.items():
                if (now := time.monotonic()) >= group.due_at:
                    interval = min(seconds(subscription.spec.interval) for subscription in group.subscriptions)
                    # Any list since our last turn will do, so that groups with one repository and token share theirs.
                    group.due_at, group.since = now + interval, max(group.since, now - interval * 0.9)
                    self._queue.add(key)

    def _regroup(self) -> None:
        members: dict[_Key, list[Subscription]] = {}
        for subscription in filter(None, map(Subscription.of, self._fleet.all())):
            key = _Key(
                subscription.managed.owner.namespace, subscription.spec.target.service_account_name, subscription.repo
            )
            members.setdefault(key, []).append(subscription)
        with self._lock:
            self._groups = {key: self._groups.get(key) or _Group([]) for key in members}
            for key, group in self._groups.items():
                group.subscriptions, inputs = (
                    members[key],
                    [(subscription.managed.uid, subscription.inputs) for subscription in members[key]],
                )
                if inputs != group.inputs:
                    group.inputs, group.due_at = inputs, 0

    def _work(self) -> None:
        while key := self._queue.take():
            try:
                group = self._groups.get(key)
                if group and (retry_at := self._controller.reconcile(group.subscriptions, group.since)):
                    self._queue.add(key, max(retry_at - time.monotonic(), 0.1))
            finally:
                self._queue.done(key)
