"""The order of imported components."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter

from reconciler.importers.fields import InputField


def listed_order(edges: Mapping[str, Collection[str]], field: InputField) -> list[str]:
    """As listed, except that a component waits for what it depends on. Refuses a cycle."""
    sorter = TopologicalSorter(edges)
    try:
        sorter.prepare()
    except CycleError as error:
        raise field.error(f"components depend on each other: {' -> '.join(reversed(error.args[1]))}") from None
    position = {name: number for number, name in enumerate(edges)}
    ordered: list[str] = []
    ready: set[str] = set()
    while ready := ready | set(sorter.get_ready()):
        ordered.append(first := min(ready, key=position.__getitem__))
        ready.remove(first)
        sorter.done(first)
    return ordered
