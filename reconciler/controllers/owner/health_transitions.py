"""What is told and remembered of health: a failure once, its end once, and how each revision fared."""

import math
from collections.abc import Iterable

from reconciler.api.objects import Owner, digest
from reconciler.api.status import Condition, EnvironmentStatus, RevisionStatus
from reconciler.controllers.owner.health import STEADY_AFTER
from reconciler.plan.model import Declared
from reconciler.report.environment import addressed, short
from reconciler.report.notice import Notice, cut
from reconciler.runtime.clock import Clock

# The entries in `status.announced`.
_REPORTED, _FAILED = "unhealthy", "failed:"
_REMEMBERED, _TROUBLE_LENGTH = 200, 300


class HealthTransitions:
    def __init__(self, owner: Owner, status: EnvironmentStatus, clock: Clock) -> None:
        self._owner, self._clock, self.is_reported = owner, clock, _REPORTED in status.announced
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
        return self._steady_at and max(self._steady_at - self._clock.monotonic(), 0.01)

    def changes(self, status: EnvironmentStatus, failed: Iterable[Declared]) -> list[Notice]:
        """An object that fails is reported once for each manifest, so a fix that fails too is told."""
        healthy, now = status.condition("Healthy"), self._clock.monotonic()
        if healthy is None or (healthy.status == "Unknown" and healthy.reason != "NothingApplied"):
            self._steady_at = None
            return []
        is_already_reported, self._is_already_reported = self._is_already_reported, False
        if healthy.status == "False":
            new = {_FAILED + digest(declared.data.decode())[:8] for declared in failed} - self._failed
            self._failed, self._steady_at = self._failed | new, None
            if not new or is_already_reported:
                return []
            self.is_reported, self._has_relapsed = True, now < self._recovered_at + STEADY_AFTER
            return self.problems(status)
        # A Pod that keeps crashing is ready now and then. After one relapse, a recovery has to last.
        self._steady_at = self._steady_at or now + STEADY_AFTER * self._has_relapsed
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
        if self._owner.kind == "Environment" and _follows_a_healthy_one(status) and not status.auto_rollback:
            text += f" To go back, run: reconciler rollback {addressed(self._owner)}"
        return [
            Notice("Unhealthy", self._owner, text, revision=status.applied_revision, time=failure.last_transition_time)
        ]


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
