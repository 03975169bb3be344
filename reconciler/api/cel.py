"""CEL expressions over a Kubernetes object. The library is large, so it is loaded by the first expression."""

import re
import threading
from functools import cache, lru_cache
from typing import Any, Literal

from reconciler.api.objects import Json

_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status", "data")
_MISSING = re.compile(r'Key not found in map : (".*")')
_DECORATION = re.compile(r"^[A-Z_]+: (ERROR: )?|\s*\(in container ''\)| \[[A-Z_]+\]$")
_PLACE = re.compile(r"<input>:(-?\d+):(-?\d+): (.*)")
# The library does not say that threads may share it.
_LOCK = threading.Lock()


class ExpressionError(ValueError):
    """It does not compile, or gives no answer for this object."""


class MissingFieldError(ExpressionError):
    """It reads a field that the object does not have, or not yet."""


def check(expression: str, gives: Literal["BOOL", "STRING"]) -> None:
    with _LOCK:
        found = _compiled(expression).return_type().name()
    if found not in (gives, "DYN"):
        raise ExpressionError(f"should give {'true or false' if gives == 'BOOL' else 'text'}, not {found.lower()}")


def evaluate(expression: str, body: Json) -> Any:
    variables = {name: body.get(name) or {} for name in _FIELDS} | {"self": body}
    with _LOCK:
        try:
            result = _compiled(expression).eval(data=variables)
            if result.type().name() != "ERROR":
                return result.plain_value()
            why = str(result.value())
        except RuntimeError as error:  # It ran out of its budget.
            why = str(error)
    if missing := _MISSING.search(why):
        raise MissingFieldError(f"it has no field {missing[1]}")
    raise ExpressionError(_plain(why))


@lru_cache(maxsize=1024)
def _compiled(expression: str) -> Any:
    try:
        return _environment().compile(expression)
    except RuntimeError as error:
        why = _PLACE.sub(r"\3, at line \1, column \2", _plain(str(error)))
        hint = f". It can read {', '.join(_FIELDS)} and self" if "undeclared reference" in why else ""
        raise ExpressionError(f"is not valid CEL: {why}{hint}") from None


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_optional, ext_strings

    variables = dict.fromkeys((*_FIELDS, "self"), cel.Type.DYN)
    return cel.NewEnv(variables=variables, extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings()])


def _plain(message: str) -> str:
    return _DECORATION.sub("", message.partition("\n")[0])
