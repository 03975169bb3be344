"""Tells which item of an old list each item of the new one used to be."""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from typing import Any

from reconciler.api.objects import canonical, dig


def sources(old: Sequence[Any], new: Sequence[Any]) -> list[int | None]:
    """For each new item its old position, or None if it is an addition."""
    matcher = SequenceMatcher(None, list(map(canonical, old)), list(map(canonical, new)), autojunk=False)
    found: dict[int, int] = {}
    for before, after, size in matcher.get_matching_blocks():
        found |= {after + offset: before + offset for offset in range(size)}

    def pair(olds: range, news: range, identity: Callable[[Any], object]) -> None:
        taken = set(found.values())
        free = [position for position in olds if position not in taken]
        for position in news:
            if position not in found and (wanted := identity(new[position])) is not None:
                source = next((position for position in free if identity(old[position]) == wanted), None)
                if source is not None:
                    free.remove(source)
                    found[position] = source

    for identity in (canonical, _name):
        pair(range(len(old)), range(len(new)), identity)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        pair(range(old_start, old_end), range(new_start, new_end), lambda item: None if _name(item) else type(item))
    return [found.get(index) for index in range(len(new))]


def _name(item: Any) -> Any:
    return dig(item, "name") or dig(item, "metadata", "name")
