"""Guesses which of a chart's values explains an edit, the likeliest first. Only a render can tell."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from reconciler.api.objects import Json
from reconciler.capture.change import FieldEdit
from reconciler.plan.paths import ABSENT, FieldPath, ItemKey, value_at, with_value

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IMAGE = re.compile(r"(?P<name>.*?)(?::(?P<tag>[^:/@]+))?(?:@(?P<digest>.+))?", re.DOTALL)
_TAGS = ("tag", "imagetag", "version")
# What charts call a field, besides a name that ends in its own.
_OTHER_NAMES = {
    "replicas": ("replicacount",),
    "env": ("envs", "envvars", "environment"),
    "args": ("flags",),
    "data": ("config", "cm", "params"),
    "containers": ("sidecars",),
}
_IN_EVERY_PATH = ("spec", "template", "metadata")


class Setting(NamedTuple):
    path: FieldPath
    """Names only: a list is set whole, since helm does not merge lists."""
    value: Any


def candidates(change: FieldEdit, wanted: Json, values: Json, given: Json, template: str) -> list[Setting]:
    """`wanted` is the object with all its edits, `values` all that the chart sees, and `given` the user's part."""
    old = value_at(change.declared.body(), change.path)
    found = [
        (_nearness(path, change, given, template) + fit, Setting(path, value))
        for path, present in _entries(values, ())
        for fit, value in (*_by_value(path, present, old, change), *_by_name(path, present, change, wanted))
        if value != present
    ]
    ranked = [setting for _, setting in sorted(found, key=lambda entry: -entry[0])]
    return list({repr(setting): setting for setting in ranked}.values())


def _entries(values: Json, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    for name, value in values.items():
        yield (*path, name), value
        if isinstance(value, dict):
            yield from _entries(value, (*path, name))


def _by_value(path: FieldPath, present: Any, old: Any, change: FieldEdit) -> Iterator[tuple[float, Any]]:
    """The value is what the field was, or the part of it that has changed."""
    new = change.value
    if old is ABSENT or isinstance(old, dict | list) or isinstance(new, dict | list):
        return
    if isinstance(present, list):
        for inner, item in _scalars(present, ()):
            if new is not ABSENT and item == old:
                yield 2, with_value(present, inner, new)
    elif isinstance(present, dict) and change.path[-1] == "image" and "tag" in present and isinstance(new, str):
        yield from ((3, image) for image in _as_image(present, str(old), new))
    elif new is ABSENT or isinstance(present, dict):
        yield from [(1, None)] * (present == old)
    elif (text := _text(present)) == _text(old):
        # A 1 or a true stands in many places by chance.
        yield 5 if len(text) > 5 else 0, _like(present, new)
    elif text and isinstance(old, str) and isinstance(new, str) and (part := _new_part(old, text, new)):
        yield 5 if len(text) > 3 else -2, _like(present, part)
    elif not text and change.path[-1] == "image" and str(path[-1]).lower() in _TAGS:
        tag = (image := _IMAGE.fullmatch(str(new))) and image["tag"]
        yield from [(4 if "image" in str(path).lower() else 0, tag)] * bool(tag)


def _as_image(present: Json, old: str, new: str) -> Iterator[Json]:
    """For an edit to several parts at once, such as a new tag that drops the old digest."""
    before, after = _IMAGE.fullmatch(old), _IMAGE.fullmatch(new)
    if not (before and after):
        return
    image = present | ({"tag": after["tag"] or ""} if after["tag"] != before["tag"] else {})
    image |= {"digest": after["digest"] or ""} if after["digest"] != before["digest"] else {}
    if after["name"] != before["name"]:
        key = "repository" if "repository" in present else "image"
        registry, _, rest = after["name"].partition("/")
        yield from [image | {"registry": registry, key: rest}] * bool(rest and "registry" in present)
        image |= {key: after["name"]}
    yield image


def _by_name(path: FieldPath, present: Any, change: FieldEdit, wanted: Json) -> Iterator[tuple[float, Any]]:
    """The value is named after the field or after what holds it, as `extraEnv` and `resources` are."""
    name = str(path[-1]).lower()
    for depth, step in enumerate(change.path):
        if not isinstance(step, str) or step in _IN_EVERY_PATH:
            continue
        if not name.endswith((step.lower(), *_OTHER_NAMES.get(step, ()))):
            continue
        whole, rest = value_at(wanted, change.path[: depth + 1]), change.path[depth + 1 :]
        fit = 4 - len(rest) / 4 if step != "containers" or len(rest) == 1 else -2
        if not rest and not isinstance(whole, list):
            if not isinstance(present, dict | list) or not isinstance(whole, str | int):
                yield fit + 1, None if whole is ABSENT else _like(present, whole)
        elif isinstance(whole, list) or (rest and isinstance(rest[0], ItemKey)):
            yield from ((fit, value) for value in _with_item(present, whole or [], rest, change))
        elif present is None or isinstance(present, dict):
            # A preset, or a default in the template, gives way as a whole.
            is_preset = (
                step == "resources" and not present and value_at(change.declared.body(), change.path[: depth + 1])
            )
            yield fit, whole if is_preset and whole else _with_entry(present or {}, rest, change.value)


def _with_item(present: Any, items: list[Any], rest: FieldPath, change: FieldEdit) -> Iterator[Any]:
    if not (rest and isinstance(key := rest[0], ItemKey)):  # A list with no keys, such as args.
        before = value_at(change.declared.body(), change.path) or []
        if not rest and isinstance(present or [], list):
            kept = [item for item in present or [] if item in items or item not in before]
            yield [*kept, *(item for item in items if item not in before)]
            yield items
        return
    item = value_at(items, (key,))
    if isinstance(present, dict):
        if item is ABSENT or item.keys() == {"name", "value"}:
            yield _with_entry(present, (str(key),), item and item["value"])
    elif isinstance(present or [], list):
        listed = list(present or [])
        at = next((index for index, other in enumerate(listed) if key.matches(other)), len(listed))
        yield [*listed[:at], *([] if item is ABSENT else [item]), *listed[at + 1 :]]


def _with_entry(present: Json, rest: FieldPath, value: Any) -> Json:
    """A null tells helm to drop what an earlier file or the chart has there."""
    name = str(rest[0])
    if rest[1:]:
        inner = present.get(name)
        return present | {name: _with_entry(inner if isinstance(inner, dict) else {}, rest[1:], value)}
    return present | {name: None if value is ABSENT else value}


def _nearness(path: FieldPath, change: FieldEdit, given: Json, template: str) -> float:
    """Whether it is about this part of the chart, among a dozen that each have their `resources`."""
    names = [str(step) for step in path]
    used = (length for length in range(len(names), 0, -1) if _is_used(names[:length], template))
    declared = change.declared
    here = _words(f"{declared.key.name} {declared.key.kind} {declared.origin.file} {change.path}") | {"pod"}
    parts = _words(" ".join(names[:-1]))
    containers = _words(" ".join(str(step) for step in change.path if isinstance(step, ItemKey)))
    return (
        4 * next(used, 0) / len(names)
        + 2 * (value_at(given, path) is not ABSENT)
        + len(parts & here) / 2
        + len(parts & containers) / 2
        - len(parts - here)
    )


def _is_used(names: list[str], template: str) -> bool:
    """A subchart knows its values without its own name."""
    return any(f"Values.{'.'.join(names[start:])}" in template for start in range(min(len(names), 2)))


def _words(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(text)}


def _scalars(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _scalars(inner, (*path, step))
    else:
        yield path, value


def _new_part(old: str, part: str, new: str) -> str | None:
    """What stands in `new` where `part` stood in `old`, if all around it is the same."""
    for found in re.finditer(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", old):
        before, after = old[: found.start()], old[found.end() :]
        if new.startswith(before) and new[len(before) :].endswith(after):
            return new[len(before) : len(new) - len(after)]
    return None


def _text(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _like(present: Any, new: Any) -> Any:
    """A template may quote a number or a flag, and its schema still wants that type."""
    if isinstance(present, bool):
        return {"true": True, "false": False}.get(new, new) if isinstance(new, str) else new
    is_number = isinstance(present, int) and isinstance(new, str) and re.fullmatch(r"0|[1-9][0-9]{0,5}", new)
    return int(new) if is_number else new
