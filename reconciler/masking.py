"""The one point that all output passes, so that no secret value leaves the process."""

import base64
import binascii
import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

MASK = "***"

# A shorter value would blot out unrelated text, so it is masked only where it is a whole value.
_SHORTEST_SEARCHED = 4
_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s]+(?=@)")


class Masker:
    """The secret values of one owner. Owners share none, so one tenant cannot probe for another's."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: set[str] = set()
        self._spellings: list[str] = []
        self._unsorted = False
        self._lock = threading.Lock()
        self.learn(*values)

    def learn(self, *values: str) -> None:
        with self._lock:
            for value in set(values) - self._values - {""}:
                self._values.add(value)
                self._spellings.extend(_spellings(value))
                self._unsorted = True

    def learn_secret(self, secret: Mapping[str, Any]) -> None:
        self.learn(*secret_values(secret))

    def text(self, text: str) -> str:
        with self._lock:
            if self._unsorted:
                self._spellings = sorted(set(self._spellings), key=len, reverse=True)
                self._unsorted = False
            for spelling in self._spellings:
                text = text.replace(spelling, MASK)
        return _URL_PASSWORD.sub(MASK, text)

    def value(self, value: Any) -> Any:
        """A JSON value with every known secret masked. Key names show."""
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            return MASK if value in self._values else self.text(value)
        return MASK if type(value) in (int, float) and len(str(value)) > 2 and str(value) in self._values else value


def blot(value: Any) -> Any:
    """A value that is secret as a whole, with only its key names left."""
    if isinstance(value, dict):
        return {key: blot(item) for key, item in value.items()}
    return None if value is None else MASK


def texts_in(value: Any) -> Iterator[str]:
    """What a masker must learn of a JSON value that is secret as a whole."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def secret_values(secret: Mapping[str, Any]) -> list[str]:
    """What a Secret holds, both as stored and decoded."""
    values = []
    for field in ("data", "stringData"):
        entries = secret.get(field)
        for value in entries.values() if isinstance(entries, dict) else ():
            if value is not None:
                values.append(str(value))
                if field == "data" and (decoded := _decoded(str(value))):
                    values.append(decoded)
    return values


def _decoded(encoded: str) -> str:
    try:
        return base64.b64decode(encoded).decode()
    except (binascii.Error, ValueError):
        return ""


def _spellings(value: str) -> list[str]:
    if len(value.strip()) < _SHORTEST_SEARCHED:
        return []
    long_lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= 16]
    return [value.strip(), json.dumps(value)[1:-1], base64.b64encode(value.encode()).decode(), *long_lines]
