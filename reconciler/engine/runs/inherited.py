"""Terraform states that the record does not vouch for, and that a destroy therefore leaves alone."""

from collections.abc import Iterable

from reconciler.engine.context import Context
from reconciler.record.model import Record
from reconciler.runners import terraform


def resources_left(context: Context, record: Record, leaving: Iterable[str]) -> dict[str, int]:
    """For each of these components whose state will outlast it, how many resources that lists."""
    if context.home is None:
        return {}
    counts = {
        name: terraform.resources_in_state(context.home, context.owner, name)
        for name in leaving
        if _is_module(context, record, name) and not (name in record.runs and record.runs[name].touched)
    }
    return {name: count for name, count in counts.items() if count}


def _is_module(context: Context, record: Record, name: str) -> bool:
    recipe = record.recipe_of(name)
    known = (*context.components, *([recipe.component] if recipe else ()))
    return any(one.name == name and one.type == "terraform" for one in known)
