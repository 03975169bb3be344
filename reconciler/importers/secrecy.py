"""What an input holds that should stand in a Secret."""

import re

from reconciler.importers.fields import InputField

_SECRET_NAME = re.compile(r"(password|passwd|[_-]pass|secret|token|(api|access|priv(ate)?|secret)[_-]?key)$", re.I)
# In `existingSecret` and its like stands the name of a Secret.
_NAMES_A_SECRET = re.compile(r"(existing|pull|tls|create|use|mount|enable)\w*$", re.I)


def sounds_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_SECRET.search(name)


def warn_if_in_clear(name: str, value: InputField, remedy: str) -> None:
    """Only a name says so, and the input did not hide it either, so it is carried over."""
    is_literal = isinstance(value.value, str) and value.value and not re.search(r"\{\{|\$\{", value.value)
    names_one = name.endswith("Secret") and re.fullmatch(r"[a-z0-9.-]+-secrets?", str(value.value))
    if is_literal and sounds_secret(name) and not names_one:
        value.note(f"sounds secret, and is carried over in clear, as it stood. {remedy}")
