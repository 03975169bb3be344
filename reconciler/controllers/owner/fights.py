"""Notices when another writer keeps undoing a heal, and spaces the heals out."""

from dataclasses import dataclass, field

from reconciler.api.objects import ObjectKey
from reconciler.plan.model import Change, Verdict
from reconciler.plan.policy import CLIENTS, matches_any

# So many heals within so many seconds. People do repeat an edit a few times; a controller repeats it for ever.
_BY_HAND = (5, 60)
_BY_CONTROLLER = (3, 600)
_FIRST_PAUSE, _LONGEST_PAUSE = 30, 900
_SHORTEST_QUIET_PERIOD = 60


@dataclass
class _Fight:
    heals: list[float] = field(default_factory=list)
    writers: tuple[str, ...] = ()
    pause: float = 0
    """Zero until it is a fight."""
    quiet_period: float = _SHORTEST_QUIET_PERIOD
    """How long a heal has to last for the fight to be over."""


class Fights:
    def __init__(self) -> None:
        self._fights: dict[ObjectKey, _Fight] = {}

    def __contains__(self, key: ObjectKey) -> bool:
        return key in self._fights and self._fights[key].pause > 0

    def keys(self) -> frozenset[ObjectKey]:
        return frozenset(key for key, fight in self._fights.items() if fight.pause)

    def breaks_out(self, verdict: Verdict, now: float) -> bool:
        """Whether this drift makes a fight of the object's recent heals. True once for each fight."""
        fight = self._fights.get(verdict.key)
        if fight is None or fight.pause:
            return False
        # A controller may well run under the default name of its client library.
        is_scripted = fight.writers == writers_of(verdict) and any(
            matches_any(writer, CLIENTS) for writer in fight.writers
        )
        count, window = _BY_CONTROLLER if is_scripted or self.is_repeat(verdict) else _BY_HAND
        if len(fight.heals) < count or fight.heals[-count] < now - window:
            return False
        fight.pause, fight.writers = _FIRST_PAUSE, writers_of(verdict)
        fight.quiet_period = max(_SHORTEST_QUIET_PERIOD, 2 * (now - fight.heals[-1]))
        return True

    def is_repeat(self, verdict: Verdict) -> bool:
        """The controller that was undone by the last heal is back."""
        fight, writers = self._fights.get(verdict.key), writers_of(verdict)
        return bool(fight and writers and fight.writers == writers) and not any(
            change.by_hand for change in verdict.fields
        )

    def is_known_writer(self, verdict: Verdict) -> bool:
        """No one but the writer that the fight's alert has named has had a hand in this drift."""
        return verdict.key in self and set(writers_of(verdict)) <= set(self._fights[verdict.key].writers)

    def forget(self, key: ObjectKey) -> None:
        self._fights.pop(key, None)

    def pause_left(self, key: ObjectKey, now: float) -> float:
        fight = self._fights.get(key)
        return max(0, fight.heals[-1] + fight.pause - now) if fight and fight.pause else 0

    def note_heal(self, verdict: Verdict, now: float) -> None:
        fight = self._fights.setdefault(verdict.key, _Fight())
        fight.heals = [*fight.heals[-_BY_HAND[0] :], now]
        fight.pause, fight.writers = min(fight.pause * 2, _LONGEST_PAUSE), writers_of(verdict)

    def forget_settled(self, drifted: set[ObjectKey], now: float) -> float | None:
        """Gives the seconds until the next fight could be over."""
        waits = []
        for key, fight in list(self._fights.items()):
            left = fight.heals[-1] + (fight.quiet_period if fight.pause else _BY_CONTROLLER[1]) - now
            if key not in drifted and left <= 0:
                del self._fights[key]
            elif key not in drifted and fight.pause:
                waits.append(left)
        return min(waits, default=None)


def writers_of(verdict: Change) -> tuple[str, ...]:
    return tuple(sorted({change.manager for change in verdict.fields if change.manager}))
