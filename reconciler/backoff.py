"""How long to wait after a failure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """`first` after one failure, and twice as long after each further one in a row."""
        return min(self.first * 2.0 ** min(failures - 1, 30), self.longest)


@dataclass
class Retry:
    """For a reconcile that other things wake too, and that repeats what has failed only when that is due."""

    failures: int = 0
    due_at: float = 0

    def failed(self, backoff: Backoff, now: float) -> float:
        """Gives the seconds until it is due. A try that came before its time does not lengthen the wait."""
        if now >= self.due_at:
            self.failures += 1
            self.due_at = now + backoff.delay(self.failures)
        return self.due_at - now

    def reset(self) -> None:
        self.failures, self.due_at = 0, 0
