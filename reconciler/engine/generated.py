"""What a chart generates, such as passwords and certificates: found by rendering twice, and kept as it was."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from reconciler.api.objects import SECRET, ObjectKey
from reconciler.plan.model import Declared
from reconciler.plan.paths import ABSENT, FieldPath, child, with_value
from reconciler.plan.rollout_order import is_hook

_PEM = "-----BEGIN "
# A shorter value could stand inside another by chance.
_TRACEABLE_LENGTH = 8


@dataclass(frozen=True)
class GeneratedField:
    """One that differs between two renders of the same input."""

    declared: Declared
    path: FieldPath
    new: Any
    again: Any
    old: Any


def fields_of(
    objects: Sequence[Declared], again: Iterable[Declared], before: Iterable[Declared]
) -> list[GeneratedField]:
    twins = _counterparts(objects, again, objects)
    renamed = [declared for declared, twin in twins.items() if twin.key != declared.key]
    olds = _counterparts(objects, before, renamed)
    return [
        GeneratedField(declared, *found)
        for declared, twin in twins.items()
        if twin != declared
        for found in _differences(
            (), declared.body(), twin.body(), olds[declared].body() if declared in olds else ABSENT
        )
    ]


def old_values(fields: Sequence[GeneratedField]) -> dict[int, Any]:
    """By position, what each field is to hold so that nothing changes. One that is left out stays as it was made."""
    values = {index: field.old for index, field in enumerate(fields) if _can_be_kept(field)}
    swaps = [
        pair
        for index in values
        for pair in zip(_spellings(fields[index].new), _spellings(fields[index].old), strict=False)
        if len(pair[0]) >= _TRACEABLE_LENGTH
    ]
    # A field that is new may repeat an old one, as a URL repeats a password or a webhook its authority.
    for index, field in enumerate(fields):
        if index not in values and (value := _swapped(field.new, swaps)) != field.new:
            values[index] = value
    certified = {index for index, field in enumerate(fields) if _PEM in _plain(field.new)}
    # A new certificate would not fit the old authority, so these go together.
    return (
        values
        if certified <= values.keys()
        else {index: value for index, value in values.items() if index not in certified}
    )


def with_values(
    objects: Iterable[Declared], fields: Sequence[GeneratedField], values: dict[int, Any]
) -> list[Declared]:
    bodies = {fields[index].declared: fields[index].declared.body() for index in values}
    for index, value in values.items():
        field = fields[index]
        bodies[field.declared] = with_value(bodies[field.declared], field.path, value)
    return [
        Declared.of(bodies[declared], declared.component, declared.origin) if declared in bodies else declared
        for declared in objects
    ]


def secret_keys(fields: Iterable[GeneratedField]) -> str:
    """Such as `Secret shop/db (password, token)`. Empty if none is a Secret's key that had a value."""
    keys: dict[ObjectKey, list[str]] = {}
    for field in fields:
        if field.declared.key.group_kind == SECRET and field.path[:1] == ("data",) and field.old is not ABSENT:
            keys.setdefault(field.declared.key, []).append(str(field.path[-1]))
    return ", ".join(f"{key} ({', '.join(sorted(names))})" for key, names in sorted(keys.items()))


def _counterparts(
    objects: Iterable[Declared], others: Iterable[Declared], renamed: Iterable[Declared]
) -> dict[Declared, Declared]:
    """By key. Those that may have been `renamed` go by their order among their template's objects of that kind."""
    left = {(declared.key, is_hook(declared)): declared for declared in others}
    pairs = {
        declared: counterpart
        for declared in objects
        if (counterpart := left.pop((declared.key, is_hook(declared)), None))
    }
    spare: dict[tuple[str, str], list[Declared]] = {}
    for counterpart in sorted(left.values(), key=lambda declared: declared.key):
        spare.setdefault((counterpart.key.kind, counterpart.origin.file), []).append(counterpart)
    for declared in sorted(renamed, key=lambda declared: declared.key):
        if declared not in pairs and (alike := spare.get((declared.key.kind, declared.origin.file))):
            pairs[declared] = alike.pop(0)
    return pairs


def _differences(path: FieldPath, new: Any, again: Any, old: Any) -> Iterator[tuple[FieldPath, Any, Any, Any]]:
    if new == again:
        return
    if isinstance(new, dict) and isinstance(again, dict) and (new.keys() == again.keys() or len(new) != len(again)):
        for name in filter(again.__contains__, new):
            yield from _differences((*path, name), new[name], again[name], child(old, name))
    elif isinstance(new, list) and isinstance(again, list) and len(new) == len(again):
        for index, (item, twin) in enumerate(zip(new, again, strict=True)):
            name, olds = child(item, "name"), old if isinstance(old, list) else []
            if name is not ABSENT and name == child(twin, "name"):
                earlier = next((old_item for old_item in olds if child(old_item, "name") == name), ABSENT)
            else:
                earlier = olds[index] if len(olds) == len(new) else ABSENT
            yield from _differences((*path, index), item, twin, earlier)
    elif type(new) is type(again) and not isinstance(new, list):  # Else a condition has chosen, and no generator.
        yield path, new, again, old


def _can_be_kept(field: GeneratedField) -> bool:
    """Not a file with a password in it, if its other lines have changed."""
    new, again, old = (set(_plain(value).splitlines()) for value in (field.new, field.again, field.old))
    if type(field.old) is not type(field.new) or field.old == "":
        return False
    fixed = new & again
    return _PEM in _plain(field.new) or (fixed <= old and len(old - fixed) <= len(new - fixed))


def _swapped(value: Any, swaps: list[tuple[str, str]]) -> Any:
    for is_encoded, text in enumerate(spellings := _spellings(value)):
        for new, old in sorted(swaps, key=lambda pair: -len(pair[0])):
            text = text.replace(new, old)
        if text != spellings[is_encoded]:
            return base64.b64encode(text.encode()).decode() if is_encoded else text
    return value


def _spellings(value: Any) -> list[str]:
    """As it stands, and decoded if it is text in base64."""
    if not isinstance(value, str):
        return []
    try:
        return [value, base64.b64decode(value, validate=True).decode()]
    except ValueError:
        return [value]


def _plain(value: Any) -> str:
    return (_spellings(value) or [""])[-1]
