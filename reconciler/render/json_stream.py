"""One JSON value or several in a row. YAML parsers refuse such streams, and some of JSON's escapes."""

import json
import re
from typing import Any

from reconciler.render import limits
from reconciler.render.document import Document, MalformedError
from reconciler.render.yaml_scalars import ScalarError, as_json

_VALUE_START = re.compile(r"[^ \t\r\n]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")

# NaN and Infinity are no JSON, so kubectl reads such a file as YAML, where they are text.
_DECODER = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) < 21 else float(text), parse_constant=str)


def json_documents(text: str) -> list[Document]:
    documents = []
    line, counted, end = 1, 0, 0
    while start := _VALUE_START.search(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = _DECODER.raw_decode(text, counted)
            if value is not None:
                documents.append(Document(_normalised(value, 0), line, text))
        except json.JSONDecodeError as error:
            problem = error.msg.removesuffix(" at").removesuffix(" starting")
            raise MalformedError(f"invalid JSON: {problem[0].lower()}{problem[1:]}", error.lineno) from None
        except RecursionError:
            raise MalformedError(limits.NESTED_TOO_DEEPLY, line) from None
        except ScalarError as error:
            raise MalformedError(str(error), line) from None
    return documents


def _normalised(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
    if not isinstance(value, dict | list):
        return as_json(value)
    if depth >= limits.NESTING:
        raise RecursionError
    if isinstance(value, list):
        return [_normalised(item, depth + 1) for item in value]
    return {_normalised(key, depth): _normalised(child, depth + 1) for key, child in value.items()}
