"""Bunnyshell's list order, as dependencies."""

from collections.abc import Iterable
from typing import Any

from reconciler.api.objects import Json
from reconciler.importers.bunnyshell.variables import BunnyshellVariables
from reconciler.importers.fields import InputField
from reconciler.importers.ordering import listed_order
from reconciler.render.interpolate import references


def referred_to(value: Any, variables: BunnyshellVariables) -> set[str]:
    """The components that it names, directly or through the environment's variables."""
    pending, seen = references(value), set()
    while pending:
        seen.add(reference := pending.pop())
        if reference.startswith("env.vars."):
            pending |= references(variables.definition(reference.removeprefix("env.vars."))) - seen
    return {reference.split(".")[1] for reference in seen if reference.startswith("components.")}


def chained(components: Iterable[Json], needs: dict[str, set[str]], field: InputField) -> list[Json]:
    """Each follows the one before it, unless its own dependencies say otherwise.

    A workload is waited for only by what asked for it. A server that is listed before its database would otherwise
    never become healthy, and the database would never start.
    """
    by_name = {component["name"]: component for component in components}
    edges = {
        name: {*component.get("dependsOn", ()), *needs[name]} & by_name.keys() for name, component in by_name.items()
    }
    asked_for = {dependency for name, others in edges.items() for dependency in others if dependency != name}
    previous = None
    order = listed_order({name: others - ({name} & needs[name]) for name, others in edges.items()}, field)
    for component in (by_name[name] for name in order if by_name[name].get("type") != "image"):
        if previous:
            component["dependsOn"] = list(dict.fromkeys([*component.get("dependsOn", ()), previous]))
        if "type" not in component and component["name"] not in asked_for:
            component["wait"] = False
        if "type" in component or not component.get("wait", True):
            previous = component["name"]
    return [by_name[name] for name in order]
