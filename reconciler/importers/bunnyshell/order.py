"""Bunnyshell's list order, as dependencies."""

from collections.abc import Iterable
from typing import Any

from reconciler.api.objects import Json
from reconciler.importers.bunnyshell.variables import Variables
from reconciler.importers.fields import Field
from reconciler.importers.ordering import listed_order
from reconciler.render.interpolate import references


def referred_to(value: Any, variables: Variables) -> set[str]:
    """The components that it names, directly or through the environment's variables."""
    pending, seen = references(value), set()
    while pending:
        seen.add(reference := pending.pop())
        if reference.startswith("env.vars."):
            pending |= references(variables.definition(reference.removeprefix("env.vars."))) - seen
    return {reference.split(".")[1] for reference in seen if reference.startswith("components.")}


def chained(components: Iterable[Json], needs: dict[str, set[str]], field: Field) -> list[Json]:
    """Each follows the one before it, unless its own dependencies say otherwise.

    A workload is waited for only by what asked for it. A server that is listed before its database would otherwise
    never become healthy, and the database would never start.
    """
    by_name = {one["name"]: one for one in components}
    edges = {name: {*one.get("dependsOn", ()), *needs[name]} & by_name.keys() for name, one in by_name.items()}
    asked_for = {other for name, others in edges.items() for other in others if other != name}
    previous = None
    order = listed_order({name: others - ({name} & needs[name]) for name, others in edges.items()}, field)
    for one in (by_name[name] for name in order if by_name[name].get("type") != "image"):
        if previous:
            one["dependsOn"] = list(dict.fromkeys([*one.get("dependsOn", ()), previous]))
        if "type" not in one and one["name"] not in asked_for:
            one["wait"] = False
        if "type" in one or not one.get("wait", True):
            previous = one["name"]
    return [by_name[name] for name in order]
