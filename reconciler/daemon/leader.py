"""Wires together all that only a shard's leader runs."""

from functools import partial

from reconciler.api.objects import Owner
from reconciler.controllers.approvals import Approvals
from reconciler.controllers.clusters import ClusterController
from reconciler.controllers.drift import reconcile_drift
from reconciler.controllers.environment import reconcile_environment
from reconciler.controllers.forgetting import forget_old_secrets
from reconciler.controllers.managed import Services
from reconciler.controllers.operations.controller import OperationController
from reconciler.controllers.operations.manifests import ManifestController
from reconciler.controllers.pulls.controller import PullRequestController
from reconciler.controllers.pulls.subscription import Subscription
from reconciler.controllers.settings import Settings
from reconciler.controllers.templates.instance import Instance
from reconciler.controllers.templates.reconcile import reconcile_instance
from reconciler.daemon import memory
from reconciler.daemon.fleet import Fleet
from reconciler.daemon.git_events import GitEvent
from reconciler.daemon.metrics import Metrics
from reconciler.daemon.reflector import Reflector, ReflectorStore
from reconciler.engine.targets import TargetResolver
from reconciler.kube.client import APPROVALS, ENVIRONMENTS, Client
from reconciler.kube.config import Connection
from reconciler.kube.discovery import Resource
from reconciler.kube.lease import Lease
from reconciler.kube.remote import RemoteClusters
from reconciler.kube.shared_watches import SharedWatches
from reconciler.kube.templates import INSTANCE_RESOURCES
from reconciler.kube.transport import Transport
from reconciler.kube.watch import WatchScope
from reconciler.notify.outbox import Delivery
from reconciler.runtime.controller import DONE, Controller, Result, Shutdown, note_progress
from reconciler.runtime.manager import Manager
from reconciler.source.repositories import Repositories

# Most of them wait for Git. One repository that hangs, or one other cluster, can hold only a few.
_SYNC_WORKERS, _SYNC_WORKERS_PER_REPOSITORY = 32, 4
_DRIFT_WORKERS, _DRIFT_WORKERS_PER_OTHER_CLUSTER = 12, 2
# Together within the 30 s that Kubernetes gives a Pod to stop.
_FINISH_WITHIN, _HALT_WITHIN, _PUBLISH_WITHIN, _DELIVER_WITHIN = 18, 4, 3, 3
_CACHE_UNUSED_FOR = 24 * 3600
# Far longer than any call of Git, a renderer or an API server may take, with its retries.
_STUCK_AFTER, _STUCK_AFTER_GIT_TIMEOUTS = 900, 10


class Leader:
    def __init__(self, connection: Connection, settings: Settings, metrics: Metrics, lease: Lease | None) -> None:
        self._settings, self._metrics, self._reflectors = settings, metrics, list[Reflector]()
        check_leading = lease.check_held if lease else lambda: None
        cluster = Client.over(Transport(connection, on_response=self._note_response, before_write=check_leading))
        manager = self.manager = Manager(cluster, settings.watched_namespaces, metrics)
        syncs = Controller(
            "sync",
            self._sync,
            workers=_SYNC_WORKERS,
            group_of=lambda owner: self.fleet.repository_of(owner),
            per_group=_SYNC_WORKERS_PER_REPOSITORY,
            log_context=self._log_context,
            metrics=metrics,
        )
        checks = Controller(
            "drift",
            self._check,
            workers=_DRIFT_WORKERS,
            group_of=self._cluster_of,
            per_group=_DRIFT_WORKERS_PER_OTHER_CLUSTER,
            log_context=self._log_context,
            metrics=metrics,
        )
        manager.add(syncs, Shutdown(_FINISH_WITHIN, _HALT_WITHIN))
        manager.add(checks, Shutdown(_PUBLISH_WITHIN, drain=True))
        repositories = Repositories(
            settings.cache_dir / "git",
            allow_local=settings.allow_local_repos,
            timeout=settings.git_timeout,
            on_fetch=self._note_fetch,
            hosts=settings.hosts.git,
        )
        remotes = RemoteClusters(cluster.transport, settings.hosts.cluster)
        delivery = Delivery(
            manager,
            settings.namespace,
            settings.default_notify,
            settings.hosts.notify,
            metrics.note_notification,
            check_leading,
        )
        self.services = Services(
            cluster,
            settings,
            SharedWatches(cluster),
            TargetResolver(cluster, remotes, settings.namespace, settings.exec_plugins),
            repositories,
            delivery,
            syncs.enqueue,
            checks.enqueue,
            halted=manager.halted,
            check_leading=check_leading,
            expired_holder=lease.expired_holder if lease else None,
        )
        self.fleet: Fleet = Fleet(self.services, manager.schedule)
        self._approvals = Approvals(cluster, self.fleet.fetch_now)
        self._pulls = PullRequestController(manager, settings, self._subscription_of, delivery.record, check_leading)
        ClusterController(manager, self.services.resolver, settings, self._retarget)
        OperationController(manager, settings)
        ManifestController(manager, settings)
        metrics.watches.set_function(self.services.watches.__len__)

    def start(self) -> None:
        schedule = self.manager.schedule
        schedule.every(3600, partial(self.services.repositories.evict_unused, _CACHE_UNUSED_FOR))
        schedule.every(3600, partial(forget_old_secrets, self.fleet.all))
        schedule.every(2, memory.collect_young)
        schedule.every(30, memory.release_freed)
        self.manager.start()
        self._reflectors = [
            *self._reflectors_of(APPROVALS, self._approvals),
            *self._reflectors_of(ENVIRONMENTS, self.fleet),
        ]
        # An instance needs its Template and the namespaces, which are cluster-scoped.
        for resource in () if self._settings.watched_namespaces else INSTANCE_RESOURCES.values():
            self._reflectors += self._reflectors_of(resource, self.fleet, optional=True)

    def on_event(self, event: GitEvent) -> None:
        for managed in filter(event.moves, self.fleet.all()):
            self.fleet.fetch_now(managed.owner)
        self._pulls.on_event(event.touches_pull_requests)

    def liveness_problem(self) -> str | None:
        limit = _STUCK_AFTER + _STUCK_AFTER_GIT_TIMEOUTS * self._settings.git_timeout
        return self.manager.liveness_problem(limit)

    def problem(self) -> str | None:
        problems = (reflector.problem for reflector in self._reflectors if reflector.problem and not reflector.optional)
        return next(problems, self.manager.readiness_problem()) if self._reflectors else "starting"

    def stop(self) -> None:
        """The watches go on to the end, so that the brake still works on the work in hand."""
        self.manager.stop()
        for reflector in self._reflectors:
            reflector.watch.stop()
        self.fleet.stop()
        self.services.watches.stop()
        self.services.delivery.flush(_DELIVER_WITHIN)

    def _reflectors_of(self, resource: Resource, store: ReflectorStore, *, optional: bool = False) -> list[Reflector]:
        """A daemon that is limited to some namespaces watches no cluster-scoped kind."""
        watched = self._settings.watched_namespaces
        namespaces = ("",) if not watched else watched if resource.namespaced else ()
        return [
            Reflector(self.services.cluster, WatchScope(resource, namespace), store, optional=optional)
            for namespace in namespaces
        ]

    def _sync(self, owner: Owner) -> Result:
        managed = self.fleet.find_to_sync(owner)
        self._pulls.owner_changed(owner)
        if isinstance(managed, Instance):
            reconcile_instance(managed, self._approvals)
        elif managed:
            reconcile_environment(managed, self._approvals)
            self.fleet.share_revision(managed)
            self._pulls.owner_changed(owner)
        return DONE

    def _check(self, owner: Owner) -> Result:
        if managed := self.fleet.find(owner):
            reconcile_drift(managed)
        return DONE

    def _log_context(self, owner: Owner) -> dict[str, object]:
        managed = self.fleet.find(owner)
        return {"environment": str(owner), "masker": managed and managed.masker}

    def _subscription_of(self, owner: Owner) -> Subscription | None:
        managed = self.fleet.find(owner)
        if managed is None or managed.spec is None or managed.is_being_deleted:
            return None
        return Subscription.of(owner, managed.uid, managed.spec, managed.revision, managed.masker)

    def _retarget(self, cluster: str) -> None:
        for managed in self.fleet.all():
            if managed.other_cluster == cluster:
                self.fleet.fetch_now(managed.owner)

    def _cluster_of(self, owner: Owner) -> object:
        managed = self.fleet.find(owner)
        return (managed and managed.other_cluster) or owner

    def _note_response(self, method: str, code: int) -> None:
        note_progress()
        self._metrics.note_response(method, code)

    def _note_fetch(self, seconds: float, succeeded: bool) -> None:
        note_progress()
        self._metrics.note_fetch(seconds, succeeded)
