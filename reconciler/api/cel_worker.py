"""The process behind `cel.py`. It answers each line of JSON with one, and ends with its input or at a limit."""

import resource
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson
from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

_CPU_SECONDS = 1
_MEMORY = 128 << 20
_LONGEST_TEXT = 8000


def serve(fields: list[str]) -> None:
    variables = dict.fromkeys((*fields, "self"), cel.Type.DYN)
    environment = cel.NewEnv(variables=variables, extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings()])
    compiled = lru_cache(maxsize=512)(environment.compile)

    def answer(expression: str, body: dict[str, Any] | None) -> dict[str, Any]:
        if body is None:
            return {"value": compiled(expression).return_type().name()}
        result = compiled(expression).eval(data={name: body.get(name) or {} for name in fields} | {"self": body})
        if result.type().name() == "ERROR":
            return {"error": str(result.value())[:_LONGEST_TEXT]}
        value = result.plain_value()
        return {"value": value if isinstance(value, bool) else "" if value is None else str(value)[:_LONGEST_TEXT]}

    with suppress(ValueError, OSError):  # Not every system has this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _say({})
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)  # Its signal ends the process.
        try:
            _say(answer(*orjson.loads(line)))
        except RuntimeError as error:
            _say({"error": str(error)})


def _say(answer: dict[str, Any]) -> None:
    sys.stdout.buffer.write(orjson.dumps(answer) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve(sys.argv[1:])
