"""One seed: every fault in a shuffled order, with the checks after each."""

import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.soak.faults import FAULTS, RESTARTING
from tests.soak.world import World


def soak(folder, seed, *, environments=50, faults=tuple(FAULTS), minutes=0, report=print):
    """With `minutes`, it goes on that long with one process. After each fault it reports what that holds."""
    injected = Counter()
    with ExitStack() as running:
        world = World(running, folder, seed, environments)
        world.converge()
        names, ends_at = [one for one in faults if not (minutes and one in RESTARTING)], time.monotonic() + 60 * minutes
        pending = []
        while len(injected) < len(names) or time.monotonic() < ends_at:
            pending = pending or world.random.sample(names, len(names))
            name, started = pending.pop(), time.monotonic()
            try:
                FAULTS[name](world)
                world.converge()
            except Exception as error:
                error.add_note(f"Seed {seed}, fault {name}. The logs are in {folder}.")
                raise
            injected[name] += 1
            report(f"seed {seed}: {name}, {time.monotonic() - started:.0f} s; {_held_by(world)}")
    return injected


def _held_by(world):
    process = Path(f"/proc/{world.daemon.child.process.pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    children = sum(len(_read(task / "children").split()) for task in (process / "task").iterdir())
    cache = sum(_size(path) for path in world.cache.rglob("*"))
    return (
        f"{int(status.get('VmRSS', '0').split()[0]) / 1024:.0f} MiB, {int(status['Threads'])} threads, "
        f"{len(list((process / 'fd').iterdir()))} descriptors, {children} children, cache {cache / 1024:.0f} KiB"
    )


def _read(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def _size(path):
    try:
        return path.stat().st_size if path.is_file() else 0
    except OSError:
        return 0
