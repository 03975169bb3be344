"""The order of components."""

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from reconciler.errors import InvalidInputError, did_you_mean, raise_any

Edges = Mapping[str, Collection[str]]
"""What each component depends on."""


def in_order(edges: Edges, what: str = "components") -> list[str]:
    """Dependencies first, and otherwise as listed. Refuses a cycle or an unknown name."""
    raise_any(
        InvalidInputError(
            f"component {name} refers to {dependency}, which is no component.{did_you_mean(dependency, edges)}"
        )
        for name, dependencies in edges.items()
        for dependency in sorted(dependencies)
        if dependency not in edges
    )
    sorter = TopologicalSorter(edges)
    try:
        sorter.prepare()
    except CycleError as error:
        raise InvalidInputError(f"{what} depend on each other: {' -> '.join(reversed(error.args[1]))}") from None
    listed, ordered = list(edges), []
    while sorter.is_active():
        ready = sorted(sorter.get_ready(), key=listed.index)
        ordered += ready
        sorter.done(*ready)
    return ordered


def with_dependencies(names: Iterable[str], edges: Edges) -> set[str]:
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += edges.get(name, ())
    return found


def dependents_first(edges: Edges) -> list[str]:
    """For a teardown, which must go ahead even if the record's edges and the spec's together make a cycle."""
    return sorted(edges, key=lambda name: len(with_dependencies([name], edges)))[::-1]
