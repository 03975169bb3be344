"""How long to wait after a failure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """`first` after one failure, and twice as long after each further one in a row."""
        return min(self.first * 2.0 ** min(failures - 1, 30), self.longest)
