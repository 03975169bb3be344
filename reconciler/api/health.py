"""A rule that says when objects of a kind are healthy."""

import re
from typing import Annotated

from pydantic import StringConstraints, field_validator

from reconciler.api import cel
from reconciler.api.model import Model, Text

Expression = Annotated[str, StringConstraints(min_length=1, max_length=2000)]


class HealthRule(Model):
    """CEL over the live object. `progressing`, `failed` and `healthy` are tried in that order."""

    kind: Text
    """The kind and its API group, such as `Store.example.com`. A kind alone is of any group. `*` is a wildcard."""
    healthy: Expression
    """True once the object is healthy. Until then it is progressing."""
    failed: Expression | None = None
    """True if waiting longer would not help."""
    progressing: Expression | None = None
    """True while neither of the other two is to be believed."""
    message: Expression | None = None
    """The text that says why it is not healthy."""

    @field_validator("kind")
    @classmethod
    def _is_a_kind(cls, kind: str) -> str:
        if not re.fullmatch(r"[A-Za-z*][A-Za-z0-9*-]*(\.[a-z0-9*-]+)*", kind):
            raise ValueError("should be a kind and its API group with no version, such as Store.example.com")
        return kind

    @field_validator("healthy", "failed", "progressing")
    @classmethod
    def _is_a_test(cls, expression: str | None) -> str | None:
        if expression:
            cel.check(expression, "BOOL")
        return expression

    @field_validator("message")
    @classmethod
    def _is_text(cls, expression: str | None) -> str | None:
        if expression:
            cel.check(expression, "STRING")
        return expression
