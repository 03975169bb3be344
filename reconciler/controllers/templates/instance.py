"""What the daemon holds for one template instance between reconciles, and what wakes it."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reconciler.api.instance import InstanceSpec, InstanceStatus, instance_spec_of
from reconciler.api.objects import Json, ObjectKey
from reconciler.api.status import EnvironmentStatus
from reconciler.controllers.managed import Managed, Services
from reconciler.controllers.templates.claims import Claims
from reconciler.controllers.templates.namespaces import Namespaces
from reconciler.controllers.templates.summary import NamespaceSummary
from reconciler.controllers.tracker import DriftFindings
from reconciler.engine.templates.rendering import FailedNamespace
from reconciler.engine.templates.settings import engine_spec
from reconciler.engine.templates.shares import vanished
from reconciler.errors import ClusterError
from reconciler.kube.discovery import Resource
from reconciler.kube.templates import INSTANCE_RESOURCES
from reconciler.kube.watch import WatchScope
from reconciler.plan.model import Declared
from reconciler.record.store import Store
from reconciler.render.templates.field_types import Answers
from reconciler.render.templates.parameters import ANNOTATIONS, Namespace


@dataclass(frozen=True)
class Shared:
    """Among all instances."""

    namespaces: Namespaces
    claims: Claims = field(default_factory=Claims)
    instances: set["Instance"] = field(default_factory=set)


class Instance(Managed):
    def __init__(self, body: Json, services: Services, shared: Shared) -> None:
        self.resource, self.shared = INSTANCE_RESOURCES[body["kind"]], shared
        self.own_spec: InstanceSpec | None = None
        """The latest valid one. `spec` is what the engine makes of it."""
        self.failures: Mapping[str, FailedNamespace] = {}
        self.namespace_summary: NamespaceSummary | None = None
        self.admitted: int | None = None
        """The generation whose objects on record are known to come from a Template that allows its namespace."""
        self.field_types: Answers = {}
        self._annotations_read = set[str]()
        self.sources: set[tuple[Resource, ObjectKey]] = set()
        self.lacks: frozenset[ObjectKey] = frozenset()
        """What it declares for the namespaces that have failed, and does not own."""
        self.tried_at = 0.0
        """When the last pass began that tried those namespaces again."""
        self.updated_at = 0.0
        super().__init__(body | {"metadata": {"namespace": ""} | body["metadata"]}, services)
        self.status = self.published = InstanceStatus.read(body.get("status"))
        # The daemon restores what the record says with its own rights, so no tenant may be able to write it.
        home = services.settings.namespace
        self.store = Store(services.cluster, self.owner, expired_holder=services.expired_holder, namespace=home)
        self._subscriber = _Sources(self)
        shared.namespaces.listen(self._namespace_changed)
        shared.instances.add(self)

    @property
    def peers(self) -> list["Instance"]:
        """Those that it may have been renamed to or from."""
        return [
            instance for instance in list(self.shared.instances) if instance.owner.namespace == self.owner.namespace
        ]

    @property
    def successors(self) -> list["Instance"]:
        """The peers that want some of its objects, or have yet to say."""
        own, staying = (
            self.store.record.objects.keys(),
            (instance for instance in self.peers if not instance.is_being_deleted),
        )
        return [instance for instance in staying if instance.sync is None or not own.isdisjoint(instance.lacks)]

    def retry_now(self) -> None:
        self.retry_at = 0.0
        self.services.wake_sync(self.owner, 0)

    @property
    def is_watched(self) -> bool:
        """Without `sync` nothing is healed, and drift is reported only if the instance asks for that."""
        return self.is_observing or bool(self.own_spec and (self.own_spec.sync or self.own_spec.drift.mode != "heal"))

    @property
    def may_heal(self) -> bool:
        """A heal has the daemon's rights, so a tenant's record alone must not bring back what was withdrawn."""
        return super().may_heal and (not self.owner.namespace or self.admitted == self.generation)

    def update(self, body: Json) -> None:
        super().update(body)
        self.watching, self.updated_at = object(), time.monotonic()

    def _read_spec(self, body: Json, *, skip_unknown: bool) -> None:
        own = instance_spec_of(body, skip_unknown=skip_unknown)
        spec = self._as_the_flags_allow(engine_spec(own))
        if self.own_spec and self.admitted == self.generation and _asks_the_same(self.own_spec, own):
            self.admitted = body["metadata"]["generation"]
        self.own_spec, self.spec = own, spec

    def is_for(self, namespace: Namespace, spec: InstanceSpec | None) -> bool:
        return spec is not None and self.owner.namespace in ("", namespace.name) and spec.selects(namespace.labels)

    def follow(self, sources: Iterable[tuple[Resource, ObjectKey]]) -> None:
        """A change of any of them wakes it from now on."""
        wanted: dict[WatchScope, set[ObjectKey]] = {}
        self.sources = set(sources)
        for resource, key in self.sources:
            wanted.setdefault(WatchScope(resource, key.namespace), set()).add(key)
        self.services.watches.follow(self._subscriber, wanted)
        if self.forgotten:  # It was deleted while we worked.
            self.services.watches.follow(self._subscriber, {})

    def note_read(self, names: set[str]) -> None:
        """Of a namespace's annotations, only those that the Template names wake it."""
        read = {name.removeprefix(ANNOTATIONS) for name in names if name.startswith(ANNOTATIONS)}
        before, self._annotations_read = self._annotations_read, read
        if read - before:  # One of them may have changed since this pass took the namespaces.
            self.services.wake_sync(self.owner, 0)

    def to_watch(self, objects: dict[ObjectKey, Declared]) -> dict[ObjectKey, Declared]:
        if not (objects and self.is_watched) or self.is_being_deleted:  # A successor's takeover is no drift.
            return {}
        namespaces = self.shared.namespaces.last_known()
        gone = vanished(self.store.record, namespaces)
        present = (namespaces.keys() - gone) | {""}
        return {key: declared for key, declared in objects.items() if key.namespace in present}

    def completed(self, status: EnvironmentStatus, findings: DriftFindings) -> EnvironmentStatus:
        fields: dict[str, object] = {"daemon_namespace": self.services.settings.namespace}
        if self.namespace_summary:
            fields |= self.namespace_summary.fields(findings.drift.keys(), self.masker)
        elif isinstance(status, InstanceStatus):  # No pass has ended since the start, but drift is known.
            drifted = len({key.namespace for key in findings.drift})
            fields["namespaces"] = status.namespaces.model_copy(update={"drifted": drifted})
        if self.own_spec and (self.is_being_deleted or not self.is_watched):
            # The reason stays, since it is what keeps the alerts for an unknown state quiet.
            why = "it is being deleted" if self.is_being_deleted else "sync is off, so the objects are left alone"
            unwatched = {"message": why}
            fields["conditions"] = [
                condition.model_copy(update=unwatched) if condition.reason == "NothingApplied" else condition
                for condition in status.conditions
            ]
        return status.model_copy(update=fields)

    def close(self) -> None:
        self.shared.namespaces.leave(self._namespace_changed)
        self.shared.instances.discard(self)
        self.follow(())
        for peer in (instance for instance in self.peers if instance.lacks):
            peer.retry_now()
        super().close()

    def _relevant(self, namespace: Namespace) -> object:
        read = {key: value for key, value in namespace.annotations.items() if key in self._annotations_read}
        return namespace.uid, namespace.labels, read

    def _namespace_changed(self, before: Namespace | None, after: Namespace | None) -> None:
        if before and after and self._relevant(before) == self._relevant(after):
            return
        known = [namespace for namespace in (before, after) if namespace]
        was_held = (
            before is not None and self.namespace_summary is not None and before.name in self.namespace_summary.holders
        )
        if known and not (was_held or any(self.is_for(namespace, self.own_spec) for namespace in known)):
            return
        self.watching = object()
        self.services.wake_sync(self.owner, 0)


def _asks_the_same(spec: InstanceSpec, other: InstanceSpec) -> bool:
    return (spec.template, spec.parameters, spec.sync) == (other.template, other.parameters, other.sync)


@dataclass(frozen=True)
class _Sources:
    """Follows the Template and what it copies. The reconcile reads them itself."""

    instance: Instance

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        self.instance.services.wake_sync(self.instance.owner, 0)

    def listed(self, scope: WatchScope, present: set[ObjectKey]) -> None:
        self.instance.services.wake_sync(self.instance.owner, 0)

    def broke(self, scope: WatchScope, error: ClusterError) -> None:
        """The list that ends the trouble wakes it, and until then it is polled."""
