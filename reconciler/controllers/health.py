"""An Environment's health, from what the watches have seen and a look at the Pods of what is not healthy."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from reconciler.api import times
from reconciler.api.objects import ObjectKey
from reconciler.api.status import EnvironmentStatus
from reconciler.kube.client import Client
from reconciler.plan.health import SILENT, UNSEEN, Health
from reconciler.plan.health_rules import GRACE
from reconciler.plan.model import Declared
from reconciler.sync.health import causes_in_pods, worst_first

_FIRST_LOOK, _LONGEST_BETWEEN_LOOKS = 1, 60


def failed_since(status: EnvironmentStatus) -> dict[str, float]:
    """By component, on the monotonic clock. A new leader must not give what has failed its whole timeout again."""
    healthy = status.condition("Healthy")
    moment = healthy and healthy.reason == "Failed" and times.parse_stamp(healthy.last_transition_time)
    if not moment:
        return {}
    since = time.monotonic() - (times.now() - moment).total_seconds()
    return {component.name: since for component in status.components if component.health == "Failed"}


def with_timeouts(
    unhealthy: Mapping[ObjectKey, tuple[Health, float]], timeout_of: Callable[[ObjectKey], float]
) -> tuple[dict[ObjectKey, Health], float | None]:
    """What has progressed for too long has failed. Also gives the seconds until the next one would."""
    found, waits, now = {}, [], time.monotonic()
    for key, (health, since) in unhealthy.items():
        if health == SILENT:
            if since + GRACE > now:
                found[key] = health
                waits.append(since + GRACE - now)
            continue
        left = since + timeout_of(key) - now
        timed_out = health.state == "Progressing" and left <= 0
        found[key] = Health("Failed", f"{health.message} after {timeout_of(key):g} s") if timed_out else health
        waits += [left] if found[key].state == "Progressing" else []
    return found, min(waits, default=None)


@dataclass
class PodCauses:
    """A Pod's trouble changes nothing that we watch, so we look: soon at first, then seldom, and last on a failure."""

    causes: dict[ObjectKey, str] = field(default_factory=dict)
    _looked_for: object = None
    _pause: float = 0
    _next_look: float = 0

    def update(
        self, cluster: Client, found: dict[ObjectKey, Health], objects: Mapping[ObjectKey, Declared]
    ) -> float | None:
        """Gives the seconds until the next look. What its controller has not seen has no Pods."""
        shown, now = (
            [key for key in worst_first(found)[:3] if key in objects and found[key] not in (UNSEEN, SILENT)],
            time.monotonic(),
        )
        wanted = [(objects[key], found[key]) for key in shown]
        keeps_looking = any(found[key].state == "Progressing" for key in shown)
        if wanted != self._looked_for or (keeps_looking and now >= self._next_look):
            self._pause = _FIRST_LOOK if wanted != self._looked_for else min(self._pause * 1.5, _LONGEST_BETWEEN_LOOKS)
            self.causes = causes_in_pods(cluster, found, (objects[key] for key in shown))
            self._looked_for, self._next_look = wanted, now + self._pause
        return self._next_look - now if keeps_looking else None
