"""What the daemon holds over time, and whether that grows."""

import statistics
import threading
import time
from contextlib import suppress
from pathlib import Path

from reconciler.source import folders
from tests.soak.witness import ViolationError

# By how much each may rise from the middle third of a run to the last. Idle connections come and go.
ALLOWED = {"MiB": 2, "threads": 1, "descriptors": 8, "children": 0, "KiB of cache": 64}
_SAMPLE_EVERY = 2


def held_by(world):
    process = Path(f"/proc/{world.daemon.child.process.pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    children = 0
    for task in (process / "task").iterdir():
        with suppress(OSError):
            children += len((task / "children").read_text().split())
    # A clone grows with the repository's history. Only what it has beyond that counts.
    history = sum(map(folders.size, world.cache.glob("git/repos/*/current/objects")))
    cache = sum(folders.size(folder) for folder in world.cache.iterdir() if folder.is_dir())
    cache -= min(history, folders.size(world.model.repo.path / ".git" / "objects"))
    figures = (
        int(status.get("VmRSS", "0").split()[0]) / 1024,
        int(status["Threads"]),
        len(list((process / "fd").iterdir())),
        children,
        cache / 1024,
    )
    return dict(zip(ALLOWED, figures, strict=True))


class Sampler:
    def __init__(self, world):
        self.samples, self._stopped = [], threading.Event()
        self._thread = threading.Thread(target=self._sample, args=(world,), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _sample(self, world):
        while not self._stopped.wait(_SAMPLE_EVERY - time.monotonic() % _SAMPLE_EVERY):
            with suppress(OSError):
                self.samples.append(held_by(world))


def judge(samples, report):
    """The first third is warm-up. A leak lifts the median, which work in hand and a fault's passing do not."""
    length, grown = len(samples) // 3, []
    report(
        f"{'median (highest)':<16}{'first third':>18}{'middle third':>18}{'last third':>18}{'rise':>8}{'allowed':>9}"
    )
    for name, allowed in ALLOWED.items():
        thirds = [[sample[name] for sample in samples[part * length : (part + 1) * length]] for part in range(3)]
        medians = [statistics.median(third) for third in thirds]
        rise = medians[2] - medians[1]
        cells = (f"{median:.1f} ({max(third):.0f})" for median, third in zip(medians, thirds, strict=True))
        report(f"{name:<16}{''.join(f'{cell:>18}' for cell in cells)}{rise:>+8.1f}{allowed:>9}")
        grown += [f"{rise:.1f} {name}"] * (rise > allowed)
    if grown:
        raise ViolationError(f"after its warm-up, the daemon grew by {' and '.join(grown)}")
