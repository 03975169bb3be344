"""What is told and remembered of health: a failure once, its end once, and how each revision fared."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from reconciler.api.objects import ObjectKey, Owner, digest
from reconciler.api.status import Condition, EnvironmentStatus, RevisionStatus
from reconciler.plan.health import Health
from reconciler.plan.model import Declared
from reconciler.report.environment import addressed, short
from reconciler.report.notice import Notice, cut

# The entries in `status.announced`.
_REPORTED, _FAILED = "unhealthy", "failed:"
_REMEMBERED, _TROUBLE_LENGTH = 200, 300
# The kubelet waits up to five minutes between restarts, and forgets a crash after ten.
_STEADY_AFTER = 600


class HealthTransitions:
    def __init__(self, owner: Owner, status: EnvironmentStatus) -> None:
        self._owner, self.is_reported = owner, _REPORTED in status.announced
        self._failed = {entry for entry in status.announced if entry.startswith(_FAILED)}
        self._is_already_reported = not self._failed and _failure(status) is not None
        """The status says so already, and never tracked what had failed."""
        self._recovered_at, self._has_relapsed = -math.inf, False
        self._steady_at: float | None = None

    @property
    def remembered(self) -> list[str]:
        return [_REPORTED] * self.is_reported + sorted(self._failed)[:_REMEMBERED]

    @property
    def due_in(self) -> float | None:
        """The seconds until it has more to say, if nothing changes."""
        return self._steady_at and max(self._steady_at - time.monotonic(), 0.01)

    def changes(self, status: EnvironmentStatus, failed: Iterable[Declared]) -> list[Notice]:
        """An object that fails is reported once for each manifest, so a fix that fails too is told."""
        healthy, now = status.condition("Healthy"), time.monotonic()
        if healthy is None or (healthy.status == "Unknown" and healthy.reason != "NothingApplied"):
            self._steady_at = None
            return []
        is_already_reported, self._is_already_reported = self._is_already_reported, False
        if healthy.status == "False":
            new = {_FAILED + digest(declared.data.decode())[:8] for declared in failed} - self._failed
            self._failed, self._steady_at = self._failed | new, None
            if not new or is_already_reported:
                return []
            self.is_reported, self._has_relapsed = True, now < self._recovered_at + _STEADY_AFTER
            return self.problems(status)
        # A Pod that keeps crashing is ready now and then. After one relapse, a recovery has to last.
        self._steady_at = self._steady_at or now + _STEADY_AFTER * self._has_relapsed
        if now < self._steady_at:
            return []
        was_reported, self.is_reported, self._has_relapsed = self.is_reported, False, False
        self._failed, self._steady_at = set(), None
        if not was_reported or healthy.status != "True":
            return []
        self._recovered_at = now
        text = f"{_deployed(status)} is healthy."
        return [Notice("Healthy", self._owner, text, revision=status.applied_revision)]

    def problems(self, status: EnvironmentStatus) -> list[Notice]:
        if not (self.is_reported and (failure := _failure(status))):
            return []
        text = f"{_deployed(status)} is not healthy. {failure.message.rstrip('.')}."
        if self._owner.kind == "Environment" and _follows_a_healthy_one(status):
            text += f" To go back, run: reconciler rollback {addressed(self._owner)}"
        return [
            Notice("Unhealthy", self._owner, text, revision=status.applied_revision, time=failure.last_transition_time)
        ]


@dataclass
class CrashLoops:
    """A Pod that is ready between its crashes would start its workload's timeout anew each time, and never fail."""

    _seen: dict[Declared, tuple[float, float]] = field(default_factory=dict)
    """When it was first and last seen to crash."""

    def overdue(
        self,
        causes: Mapping[ObjectKey, str],
        objects: Mapping[ObjectKey, Declared],
        timeout_of: Callable[[ObjectKey], float],
    ) -> dict[ObjectKey, Health]:
        now, found = time.monotonic(), {}
        self._seen = {declared: span for declared, span in self._seen.items() if now - span[1] < _STEADY_AFTER}
        for key in (key for key, cause in causes.items() if "CrashLoopBackOff" in cause and key in objects):
            first, _ = self._seen.get(objects[key], (now, now))
            self._seen[objects[key]] = first, now
            if now - first >= timeout_of(key):
                found[key] = Health("Failed", f"its Pods still crash after {timeout_of(key):g} s")
        return found


def history_with_health(
    before: EnvironmentStatus, after: EnvironmentStatus, *, is_current: bool
) -> list[RevisionStatus]:
    """`is_current`: the Healthy condition speaks of the last revision, and of no part of a later one."""
    fared = {
        (revision.number, revision.time): {"health": revision.health, "trouble": revision.trouble}
        for revision in before.history
    }
    history = [revision.model_copy(update=fared.get((revision.number, revision.time))) for revision in after.history]
    healthy = after.condition("Healthy")
    if not (history and is_current and healthy and healthy.status != "Unknown"):
        return history
    last = history[-1]
    if failure := _failure(after):
        update = {"health": "Failed", "trouble": cut(failure.message, _TROUBLE_LENGTH)}
    else:  # A Pod that is replaced for a moment does not change how it fared.
        update = {"health": "Healthy" if healthy.status == "True" else last.health or "Progressing"}
    return [*history[:-1], last.model_copy(update=update)]


def _failure(status: EnvironmentStatus) -> Condition | None:
    healthy = status.condition("Healthy")
    return healthy if healthy and (healthy.status, healthy.reason) == ("False", "Failed") else None


def _deployed(status: EnvironmentStatus) -> str:
    if status.unfinished_rollout or not status.history:
        return "The rollout under way" if status.unfinished_rollout else "What is deployed"
    last = status.history[-1]
    about = ": ".join(filter(None, (last.revision and short(last.revision), last.subject)))
    return f"Revision {last.number}" + (f" ({about})" if about else "")


def _follows_a_healthy_one(status: EnvironmentStatus) -> bool:
    earlier = status.history if status.unfinished_rollout else status.history[:-1]
    return bool(earlier) and earlier[-1].health == "Healthy"
