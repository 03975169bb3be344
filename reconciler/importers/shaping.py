"""Between an input's fields and our models: carry what they share, check the result, and drop its defaults."""

from collections.abc import Collection, Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.alias_generators import to_camel

from reconciler.api.model import Model
from reconciler.api.objects import Json
from reconciler.importers.fields import InputField


def present(**fields: Any) -> Json:
    """Without those that say nothing. `False` and `0` say something."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def checked(model: type[Model], value: Json, origin: InputField) -> Json:
    """`value` in its own order, without what the model would assume anyway."""
    needed = model.parse(value, place=origin.place).model_dump(mode="json", exclude_defaults=True)
    tidy: Json = _within(value, needed)
    return tidy


def carried(model: type[Model], field: InputField, but: Collection[str] = ()) -> Json:
    """The fields that `model` has under the same names. The others stay unread."""
    wanted = {to_camel(name): info.annotation for name, info in model.model_fields.items()}
    for name in wanted:
        field[name]  # Asked for, so that a misspelt key is matched with it.
    given = {name: entry for name, entry in field.entries().items() if name in wanted and name not in but}
    values = {name: _carried(wanted[name], child) for name, child in given.items() if child}
    return {name: value for name, value in values.items() if value != "" or _may_be_empty(model, name)}


def _may_be_empty(model: type[Model], name: str) -> bool:
    """Go writes `""` for a field that is not set."""
    info = next(info for own, info in model.model_fields.items() if to_camel(own) == name)
    return info.annotation in (str, Any, str | None) and not info.metadata


def _carried(annotation: Any, field: InputField) -> Any:
    kinds = list(_alternatives(annotation))
    kind = kinds[0] if len(kinds) == 1 else Any
    if isinstance(kind, type) and issubclass(kind, Model):
        return checked(kind, carried(kind, field), field)
    if get_origin(kind) is list:
        return [_carried(get_args(kind)[0], item) for item in field.items()]
    if get_origin(kind) is dict:
        inner = get_args(kind)[1]
        return (
            field.mapping() if inner is Any else {key: _carried(inner, entry) for key, entry in field.entries().items()}
        )
    return field.text() if kind is str else field.flag() if kind is bool else field.take()


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        yield from (kind for choice in get_args(annotation) for kind in _alternatives(choice))
    elif annotation is not type(None):
        yield annotation


def _within(value: Any, needed: Any) -> Any:
    if isinstance(value, dict) and isinstance(needed, dict):
        return {name: _within(child, needed[name]) for name, child in value.items() if name in needed}
    if isinstance(value, list) and isinstance(needed, list):
        return [_within(*pair) for pair in zip(value, needed, strict=True)]
    return value
