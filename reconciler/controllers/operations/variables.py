"""Ansible's variables, read only to find the versions and the passwords among them. Every scalar stays text."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from reconciler.api.objects import Json
from reconciler.controllers.operations.arguments import extra_vars
from reconciler.errors import InvalidInputError

_SECRET_NAME = re.compile(r"(password|passwd|passphrase|pass|pwd|secret|token|key|credential)s?(_?base64)?$", re.I)
_SWITCHES = ("true", "false", "yes", "no", "none", "null")
_ASSIGNMENT = re.compile(r"""(\w+)=(?:"([^"]*)"|'([^']*)'|(\S*))""")


def read(text: str, place: str) -> Json:
    """Not our own reader, to which Ansible's `!vault` is an error and `20.10` a number."""
    try:
        value = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own words may quote a password.
        mark = getattr(error, "problem_mark", None)
        raise InvalidInputError("is not valid YAML", place=f"{place}:{mark.line + 1}" if mark else place) from None
    if value and not isinstance(value, dict):
        raise InvalidInputError("should be a YAML map", place=place)
    return value or {}


def of_arguments(words: list[str], place: str) -> list[Json]:
    """What each `-e` sets. One that names a file in the image sets nothing that we can know."""
    return [
        read(text, place)
        if text.startswith("{")
        else {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}
        for text in extra_vars(words)
    ]


def settings_in(tree: Any) -> Iterator[tuple[str, str]]:
    """Each scalar at any depth, with the name that it stands under."""
    pending, seen = [("", tree)], set()
    while pending:
        name, value = pending.pop()
        if isinstance(value, str):
            yield name, value
        elif (name, id(value)) not in seen:  # Aliases can make a small file a vast tree.
            seen.add((name, id(value)))
            pending += value.items() if isinstance(value, dict) else [(name, item) for item in value]


def secrets_in(tree: Any) -> set[str]:
    """A password may be given as `{{ other }}`, so names that a secret's value refers to are secret too."""
    settings = list(settings_in(tree))
    values = {value for name, value in settings if _SECRET_NAME.search(name)}
    referred = {name for value in values for name in re.findall(r"{{\s*(\w+)", value)}
    values |= {value for name, value in settings if name in referred}
    return {value for value in values if value and value.lower() not in _SWITCHES}
