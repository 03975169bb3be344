"""Chart values, which other tools also give as YAML text and as `--set` pairs."""

from reconciler.api.objects import Json
from reconciler.errors import InvalidInputError
from reconciler.importers.fields import InputField
from reconciler.importers.secrecy import warn_if_in_clear
from reconciler.render.set_values import with_parameter
from reconciler.render.yaml_reader import read_documents

_REMEDY = "Move it to a values file that SOPS encrypts."


def values_in(field: InputField) -> Json:
    """A map, or text that holds one."""
    if not isinstance(field.value, str):
        for setting in field.below():
            warn_if_in_clear(str(setting.path[-1]), setting, _REMEDY)
        return field.mapping()
    try:
        documents = read_documents(field.text().encode(), "its line")
    except InvalidInputError as error:
        raise field.error(f"{error.place.replace(':', ' ')}: {error.message}") from None
    if len(documents) > 1 or not all(isinstance(document.value, dict) for document in documents):
        raise field.error("should hold one YAML map")
    return documents[0].value if documents else {}


def with_pairs(values: Json, pairs: InputField) -> Json:
    """After helm's `--set`, or `--set-string` under `forceString`."""
    for pair in pairs.items():
        name, text, is_text = pair["name"].required(), pair["value"].text(), pair["forceString"].flag()
        warn_if_in_clear(name, pair["value"], _REMEDY)
        values = with_pair(values, name, text, pair["name"], as_text=bool(is_text))
    return values


def with_pair(values: Json, name: str, text: str, origin: InputField, *, as_text: bool = False) -> Json:
    try:
        changed: Json = with_parameter(values, name, text, as_text=as_text)
    except InvalidInputError as error:
        raise origin.error(error.message) from None
    return changed
