"""The Environments and template instances that the daemon manages, kept current and woken on their schedules."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

import structlog

from reconciler.api.model import seconds
from reconciler.api.names import GROUP
from reconciler.api.objects import Json, ObjectKey, Owner, dig
from reconciler.controllers.managed import Managed, Services
from reconciler.controllers.pacing import is_backing_off_git
from reconciler.controllers.templates.instance import Instance, Shared
from reconciler.controllers.templates.namespaces import Namespaces
from reconciler.errors import ReconcilerError
from reconciler.kube.templates import INSTANCE_RESOURCES
from reconciler.runtime.schedule import Schedule

log = structlog.get_logger()

_JITTER = 0.1


class Fleet:
    def __init__(self, services: Services, scheduler: Schedule) -> None:
        self._services, self._scheduler = services, scheduler
        self._managed: dict[Owner, Managed] = {}
        self._departed: dict[Owner, Managed] = {}
        self._revisions: dict[Hashable, str] = {}
        self._shared = Shared(Namespaces(services.cluster))
        self.version = object()
        """Replaced after an owner has come or gone, or has got another spec or revision."""

    def find(self, owner: Owner) -> Managed | None:
        return self._managed.get(owner)

    def find_to_sync(self, owner: Owner) -> Managed | None:
        """First clears up after a deleted one. In the owner's turn, that can race with no successor of its name."""
        departed = self._departed.pop(owner, None)
        # A record of something applied stays, for `destroy` or for a successor.
        if departed and departed.store.exists and departed.store.record.is_blank:
            with suppress(ReconcilerError):
                departed.store.remove()
        return self.find(owner)

    def all(self) -> list[Managed]:
        return list(self._managed.values())

    def keys(self) -> set[ObjectKey]:
        return {ObjectKey(GROUP, owner.kind, owner.namespace, owner.name) for owner in list(self._managed)}

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        owner = Owner(key.kind, key.namespace, key.name)
        managed = self._managed.get(owner)
        if managed and (live is None or live["metadata"]["uid"] != managed.uid):
            self._forget(managed)
            managed = None
        if live is None or not self._services.settings.is_ours(owner):
            return
        if managed is None:
            managed = self._managed[owner] = self._new(live)
            self._every(self._services.settings.full_comparison_interval, self._compare_in_full, managed)
        elif live["metadata"]["generation"] == managed.generation:  # Our own status, most often.
            managed.body["metadata"] = live["metadata"] | {"managedFields": None}
            return
        else:
            self._revisions.pop(_branch_of(managed), None)
            managed.update(live)
        self.version = object()
        self._every(seconds(managed.spec.interval) if managed.spec else 60, self._poll, managed)
        self.fetch_now(owner)
        self._services.wake_drift(owner, 0)

    def stop(self) -> None:
        self._shared.namespaces.stop()
        for managed in self.all():
            managed.watches.stop()

    def fetch_now(self, owner: Owner) -> None:
        if managed := self._managed.get(owner):
            managed.requests.fetched_since, managed.retry_at = time.monotonic(), 0.0
            self._services.wake_sync(owner, 0)

    def repository_of(self, owner: Owner) -> Hashable:
        managed = self._managed.get(owner)
        return (dig(managed.body, "spec", "source", "repo") or owner, managed.other_cluster) if managed else owner

    def share_revision(self, managed: Managed) -> None:
        """One environment's fetch has found a commit, so those on the same branch need not wait for their turn."""
        desired, branch = managed.sync.desired if managed.sync else None, _branch_of(managed)
        if desired is None or desired.revision is None or desired.rollback_to or branch is None:
            return
        # Components with sources of their own can give two environments of one branch different revisions for good.
        before, managed.revision = managed.revision, desired.revision
        if before != desired.revision:
            self.version = object()
        if before in (None, desired.revision) or self._revisions.get(branch) == desired.revision:
            return
        self._revisions[branch] = desired.revision
        for sibling in self.all():
            if sibling is not managed and _branch_of(sibling) == branch:
                self._services.wake_sync(sibling.owner, 0)

    def _new(self, live: Json) -> Managed:
        is_instance = live["kind"] in INSTANCE_RESOURCES
        return Instance(live, self._services, self._shared) if is_instance else Managed(live, self._services)

    def _every(self, interval: float, job: Callable[[Managed], None], managed: Managed) -> None:
        """The scheduler only puts keys on our queues: it would drop or lose a job that did the work itself."""
        name = f"{job.__name__}/{managed.uid}"
        self._scheduler.every(interval, partial(job, managed), name=name, jitter=_JITTER)

    def _poll(self, managed: Managed) -> None:
        if managed.spec and not is_backing_off_git(managed):
            # Any fetch since our last turn will do, so that environments of one repository share theirs.
            recent = time.monotonic() - seconds(managed.spec.interval) * (1 - _JITTER)
            managed.requests.fetched_since = max(managed.requests.fetched_since, recent)
            self._services.wake_sync(managed.owner, 0)

    def _compare_in_full(self, managed: Managed) -> None:
        managed.requests.full_comparison = True
        self._services.wake_drift(managed.owner, 0)

    def _forget(self, managed: Managed) -> None:
        log.info("environment deleted", environment=str(managed.owner))
        managed.forgotten = True
        del self._managed[managed.owner]
        self._revisions.pop(_branch_of(managed), None)  # Else each branch and tag ever followed would stay.
        self.version = object()
        for job in (self._poll, self._compare_in_full):
            self._scheduler.cancel(f"{job.__name__}/{managed.uid}")
        managed.close()
        self._departed.setdefault(managed.owner, managed)
        self._services.wake_sync(managed.owner, 0)


def _branch_of(managed: Managed) -> Hashable:
    source = managed.spec.source if managed.spec else None
    return (
        (source.repo, source.ref, source.secret_ref and (managed.owner.namespace, source.secret_ref.name))
        if source
        else None
    )
