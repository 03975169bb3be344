"""A chart's files as people saved them: made readable for helm, and searched for the line behind a bad render."""

import re
from collections.abc import Iterator
from contextlib import suppress

from reconciler.errors import InvalidInputError
from reconciler.render.document import decode, for_tools
from reconciler.render.leftovers import refuse_leftovers
from reconciler.render.manifests import manifests_of
from reconciler.render.yaml_reader import read_documents

_READ_BY_HELM = re.compile(r"(Chart|values|requirements)\.yaml|templates/(?!NOTES\.txt$).+|crds/.+\.(?i:ya?ml|json)")
_ACTION = re.compile(rb"(?P<indent>^[ \t]*)?\{\{(?P<trims>-)?.*?(\}\}|\Z)", re.DOTALL | re.MULTILINE)


def readable(name: str, data: bytes, place: str) -> bytes:
    """Other files are the chart's data, and stay as they are."""
    if not _READ_BY_HELM.fullmatch(name):
        return data
    # A template may hold bytes that are no text, in a comment.
    with suppress(InvalidInputError):
        # A template may put a `%YAML` line into a ConfigMap, where it is data.
        is_data = name.startswith("templates/") and (b"{{" in data.partition(b"%YAML")[0] or "/_" in name)
        data = decode(data, place).encode() if is_data else for_tools(data, place)
    refuse_leftovers(data, place)
    return data


def flaws_in(template: bytes, place: str) -> Iterator[InvalidInputError]:
    """What is wrong with its YAML once the actions are taken out. That is a guess, to be held against the render."""
    try:
        documents = read_documents(_ACTION.sub(_stand_in, template), place)
    except InvalidInputError as flaw:
        yield flaw
        return
    for document in documents:
        try:
            manifests_of([document], place)
        except InvalidInputError as flaw:
            yield flaw


def _stand_in(action: re.Match[bytes]) -> bytes:
    is_value = action["indent"] is None and not action["trims"]
    return b"x" * is_value + b"\n" * action[0].count(b"\n")
