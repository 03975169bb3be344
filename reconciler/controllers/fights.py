"""Notices when another writer keeps undoing a heal, and spaces the heals out."""

from dataclasses import dataclass, field

from reconciler.api.objects import ObjectKey
from reconciler.plan.model import Verdict
from reconciler.plan.policy import CLIENTS, matches_any

# So many heals within so many seconds. People do repeat an edit a few times; a controller repeats it for ever.
_BY_HAND = (5, 60)
_BY_CONTROLLER = (3, 600)
_FIRST_PAUSE, _LONGEST_PAUSE = 30, 900
_SHORTEST_PEACE = 60


@dataclass
class _Bout:
    heals: list[float] = field(default_factory=list)
    writers: tuple[str, ...] = ()
    pause: float = 0
    """Zero until it is a fight."""
    peace: float = _SHORTEST_PEACE
    """How long a heal has to last for the fight to be over."""


class Fights:
    def __init__(self) -> None:
        self._bouts: dict[ObjectKey, _Bout] = {}

    def __contains__(self, key: ObjectKey) -> bool:
        return key in self._bouts and self._bouts[key].pause > 0

    def __len__(self) -> int:
        return sum(bout.pause > 0 for bout in list(self._bouts.values()))

    def breaks_out(self, verdict: Verdict, now: float) -> bool:
        """Whether this drift makes a fight of the object's recent heals. True once for each fight."""
        bout = self._bouts.get(verdict.key)
        if bout is None or bout.pause:
            return False
        # A controller may well run under the default name of its client library.
        is_scripted = bout.writers == writers_of(verdict) and any(
            matches_any(writer, CLIENTS) for writer in bout.writers
        )
        count, window = _BY_CONTROLLER if is_scripted or self.is_repeat(verdict) else _BY_HAND
        if len(bout.heals) < count or bout.heals[-count] < now - window:
            return False
        bout.pause, bout.writers = _FIRST_PAUSE, writers_of(verdict)
        bout.peace = max(_SHORTEST_PEACE, 2 * (now - bout.heals[-1]))
        return True

    def is_repeat(self, verdict: Verdict) -> bool:
        """The controller that was undone by the last heal is back."""
        bout, writers = self._bouts.get(verdict.key), writers_of(verdict)
        return bool(bout and writers and bout.writers == writers) and not any(
            change.by_hand for change in verdict.fields
        )

    def is_known_writer(self, verdict: Verdict) -> bool:
        """No one but the writer that the fight's alert has named has had a hand in this drift."""
        return verdict.key in self and set(writers_of(verdict)) <= set(self._bouts[verdict.key].writers)

    def forget(self, key: ObjectKey) -> None:
        self._bouts.pop(key, None)

    def pause_left(self, key: ObjectKey, now: float) -> float:
        bout = self._bouts.get(key)
        return max(0, bout.heals[-1] + bout.pause - now) if bout and bout.pause else 0

    def note_heal(self, verdict: Verdict, now: float) -> None:
        bout = self._bouts.setdefault(verdict.key, _Bout())
        bout.heals = [*bout.heals[-_BY_HAND[0] :], now]
        bout.pause, bout.writers = min(bout.pause * 2, _LONGEST_PAUSE), writers_of(verdict)

    def forget_settled(self, drifted: set[ObjectKey], now: float) -> float | None:
        """Gives the seconds until the next fight could be over."""
        waits = []
        for key, bout in list(self._bouts.items()):
            left = bout.heals[-1] + (bout.peace if bout.pause else _BY_CONTROLLER[1]) - now
            if key not in drifted and left <= 0:
                del self._bouts[key]
            elif key not in drifted and bout.pause:
                waits.append(left)
        return min(waits, default=None)


def writers_of(verdict: Verdict) -> tuple[str, ...]:
    return tuple(sorted({change.manager for change in verdict.fields if change.manager}))
