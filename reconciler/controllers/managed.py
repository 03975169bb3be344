"""What the daemon holds for one Environment between reconciles, and what all Environments share."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from reconciler.api.environment import EnvironmentSpec, SpecHolder, Target
from reconciler.api.notify import valid_targets
from reconciler.api.objects import Json, ObjectKey, Owner, dig
from reconciler.api.status import EnvironmentStatus
from reconciler.controllers.announcer import Announcer
from reconciler.controllers.fights import Fights
from reconciler.controllers.health import PodCauses, failed_since
from reconciler.controllers.health_transitions import CrashLoops
from reconciler.controllers.pauses import Pauses
from reconciler.controllers.settings import Settings
from reconciler.controllers.tracker import DriftFindings, Tracker
from reconciler.engine.context import Memory
from reconciler.engine.desired import DesiredState
from reconciler.engine.outcome import Outcome
from reconciler.engine.targets import Location, TargetResolver
from reconciler.errors import HaltedError, InvalidInputError, ReconcilerError, drop_frames, unexpected
from reconciler.kube.client import ENVIRONMENTS, Client
from reconciler.kube.shared_watches import SharedWatches
from reconciler.masking import Masker
from reconciler.notify.outbox import Delivery
from reconciler.plan import hand_edits
from reconciler.plan.model import Declared
from reconciler.record.store import Store
from reconciler.report.resources import Descriptions
from reconciler.source.repositories import Repositories


@dataclass(frozen=True)
class Services:
    cluster: Client
    """With the daemon's own rights."""
    settings: Settings
    watches: SharedWatches
    resolver: TargetResolver
    repositories: Repositories
    delivery: Delivery
    wake_sync: Callable[[Owner, float], None]
    wake_drift: Callable[[Owner, float], None]
    """Each takes a delay in seconds."""
    halted: threading.Event
    check_leading: Callable[[], None]
    """Raises HaltedError once this process may no longer act."""
    expired_holder: str | None
    """The leader before this one, if it did not stop in order."""


@dataclass(frozen=True)
class SyncResult:
    generation: int
    spec: EnvironmentSpec | None = None
    desired: DesiredState | None = None
    outcome: Outcome | None = None
    error: ReconcilerError | None = None
    inputs: Hashable = None
    """While these stay the same, so does the outcome."""
    request: str | None = None

    def __post_init__(self) -> None:
        drop_frames(
            self.error, *(component.error for component in (self.desired.components.values() if self.desired else ()))
        )
        if self.outcome:
            drop_frames(*self.outcome.errors.values(), *self.outcome.unhealthy.values())


@dataclass
class PendingWork:
    """Set by the watches, the schedule and the sync; taken by the next reconcile."""

    fetched_since: float = field(default_factory=time.monotonic)
    heal: bool = False
    full_comparison: bool = False


class Managed:
    resource = ENVIRONMENTS
    watching: Hashable = None
    """Changes whenever `to_watch` would answer differently."""

    def __init__(self, body: Json, services: Services) -> None:
        self.services = services
        self.owner = Owner(body["kind"], body["metadata"]["namespace"], body["metadata"]["name"])
        self.uid: str = body["metadata"]["uid"]
        self.status = self.published = EnvironmentStatus.read(body.get("status"))
        """The metrics show the first, also while the second cannot be written."""
        self.store = Store(services.cluster, self.owner, expired_holder=services.expired_holder)
        self.tracker = Tracker(self.owner, partial(services.wake_drift, self.owner), failed_since(self.status))
        self.fights, self.memory, self.masker, self.requests = Fights(), Memory(), Masker(), PendingWork()
        self.described_drift = Descriptions(self.masker)
        self.announcer = Announcer(
            self.owner,
            self.uid,
            self.status,
            services.delivery,
            lambda: self.spec.notify if self.spec else valid_targets(dig(self.body, "spec", "notify")),
            lambda: services.wake_drift(self.owner, 0),
            self.masker,
            Pauses(self.owner, self.status, self.memory.snoozed_since),
        )
        self.writing = threading.Lock()
        """Held by whichever of the sync and the drift check is working on the cluster."""
        self.spec: EnvironmentSpec | None = None
        """The latest valid one."""
        self.spec_error: ReconcilerError | None = None
        self._spec_is_current = False
        """Also if it had fields of a newer release. Those stop applies and prunes, but what is on record is healed."""
        self.sync: SyncResult | None = None
        self.revision: str | None = None
        self.sync_failures, self.retry_at, self.succeeded_at = 0, 0.0, 0.0
        self.loaded_at = 0.0
        self.drift_failures, self.recheck_at = 0, 0.0
        self.was_unhealthy: set[ObjectKey] = set()
        self.was_drifted: Hashable = frozenset()
        self.pod_causes, self.crash_loops = PodCauses(), CrashLoops()
        self.tracked: object = None
        """What the tracker's baseline was made from."""
        self.unlabelled: set[ObjectKey] = set()
        self.heal_errors: dict[ObjectKey, ReconcilerError] = {}
        self.counts = self.memory.counts
        self.forgotten = False
        self.located: tuple[Target, Location] | None = None
        self.watches = services.watches
        """Those of its target."""
        self.update(body)

    @property
    def generation(self) -> int:
        return int(self.body["metadata"]["generation"])

    @property
    def is_suspended(self) -> bool:
        """Read from the resource itself, so that the brake works even if the rest of the spec is invalid."""
        return bool(dig(self.body, "spec", "suspend"))

    @property
    def is_observing(self) -> bool:
        return self.services.settings.read_only or dig(self.body, "spec", "drift", "mode") == "observe"

    @property
    def other_cluster(self) -> Hashable:
        """Equal for the owners that share a target other than the daemon's own cluster."""
        target = self.spec.target if self.spec else None
        return target and (target.cluster or (target.kubeconfig_from and (self.owner, target.kubeconfig_from)))

    @property
    def is_being_deleted(self) -> bool:
        return "deletionTimestamp" in self.body["metadata"]

    @property
    def may_heal(self) -> bool:
        return self._spec_is_current and not (self.is_suspended or self.is_observing or self.is_being_deleted)

    def update(self, body: Json) -> None:
        """The spec is set first, so that whoever reads the generation and then the spec never has an older spec."""
        try:
            self._read_spec(body, skip_unknown=False)
            self.spec_error, self._spec_is_current = None, True
        except ReconcilerError as error:
            self.spec_error, self._spec_is_current = error, False
            with suppress(ReconcilerError):
                Target.parse(dig(body, "spec", "target") or {})  # Where to write, and as whom, must be certain.
                self._read_spec(body, skip_unknown=True)
                self._spec_is_current = True
        self._note_body(body)

    def _read_spec(self, body: Json, *, skip_unknown: bool) -> None:
        self.spec = self._admitted(SpecHolder.parse({"spec": body.get("spec")}, skip_unknown=skip_unknown).spec)

    def _note_body(self, body: Json) -> None:
        self.body: Json = {"metadata": body["metadata"] | {"managedFields": None}, "spec": body.get("spec")}
        self.announcer.pauses.saw_owner(body, self.spec.requests.snoozes if self.spec else ())

    def target(self, spec: EnvironmentSpec) -> Client:
        located = self.located
        return located[1].cluster if located and located[0] == spec.target else self.at_home(spec)

    def at_home(self, spec: EnvironmentSpec) -> Client:
        account, cluster = spec.target.service_account_name, self.services.cluster
        return cluster.as_service_account(self.owner.namespace, account) if account else cluster

    def to_watch(self, objects: dict[ObjectKey, Declared]) -> dict[ObjectKey, Declared]:
        """Those among its objects that can drift."""
        return objects

    def completed(self, status: EnvironmentStatus, findings: DriftFindings) -> EnvironmentStatus:
        """With the fields that only its own kind has."""
        return status

    @property
    def acknowledged(self) -> str | None:
        """The latest `sync` request that a pass has answered."""
        return self.sync.request if self.sync else self.status.requests.sync

    @contextmanager
    def syncing(self, generation: int) -> Iterator[None]:
        """A failure becomes the result of the pass. A bug also goes on, to be logged."""
        try:
            yield
        except ReconcilerError as error:
            self.sync = SyncResult(generation, error=error, request=self.acknowledged)
        except Exception as bug:
            self.sync = SyncResult(generation, error=unexpected(bug), request=self.acknowledged)
            raise

    def announce_overwritten(
        self, outcome: Outcome, applied: Mapping[ObjectKey, Declared], revision: str | None
    ) -> None:
        """Call it while `writing` is held. `applied` is what was on record before the pass."""
        drift = self.tracker.findings().drift
        # Only the tracker knows that a missing object is no Job that has had its run, and what a pruned one held.
        edited = [
            verdict
            for verdict in hand_edits.overwritten(outcome.written, applied)
            if verdict.fields or verdict.key in drift
        ]
        pruned = (drift[verdict.key] for verdict in outcome.removed if verdict.writes and verdict.key in drift)
        self.announcer.overwritten([*edited, *(verdict for verdict in pruned if verdict.fields)], revision)

    def check_halt(self) -> None:
        if self.is_suspended or self.is_observing or self.forgotten or self.services.halted.is_set():
            raise HaltedError("writing was stopped part way")

    def close(self) -> None:
        self.watches.follow(self.tracker, {})
        self.announcer.close()

    def _admitted(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        if spec.target.service_account_name is None and self.owner.namespace != self.services.settings.namespace:
            raise InvalidInputError(
                "spec.target.serviceAccountName is needed: only an Environment in the daemon's namespace, "
                f"{self.services.settings.namespace}, may act with the daemon's rights"
            )
        return self._as_the_flags_allow(spec)

    def _as_the_flags_allow(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        if self.services.settings.read_only:
            return spec.model_copy(update={"drift": spec.drift.model_copy(update={"mode": "observe"})})
        return spec
