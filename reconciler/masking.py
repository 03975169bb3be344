"""The one point that all output passes, so that no secret value leaves the process."""

import base64
import binascii
import json
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

MASK = "***"

# A shorter value would blot out unrelated text, so it is masked only where it is a whole value.
_SHORTEST_SEARCHED = 4
_URL_PASSWORD = re.compile(r"(?<=://)(?!git@)[^/@\s]+(?=@)")


class Masker:
    """The secret values of one owner. Owners share none, so one tenant cannot probe for another's."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._used_at: dict[str, float] = {}
        """When each value was last learnt or masked."""
        self._spellings: list[tuple[str, str]] = []
        """Each with its value."""
        self._unsorted = False
        self._lock = threading.RLock()
        self.learn(*values)

    def learn(self, *values: str) -> None:
        with self._lock:
            now = time.monotonic()
            for value in filter(None, values):
                if value not in self._used_at:
                    self._spellings.extend((spelling, value) for spelling in _spellings(value))
                    self._unsorted = True
                self._used_at[value] = now

    def learn_secret(self, secret: Mapping[str, Any]) -> None:
        self.learn(*secret_values(secret))

    def text(self, text: str) -> str:
        with self._lock:
            if self._unsorted:
                self._spellings.sort(key=lambda pair: len(pair[0]), reverse=True)
                self._unsorted = False
            for spelling, value in self._spellings:
                if spelling in text:
                    text, self._used_at[value] = text.replace(spelling, MASK), time.monotonic()
        return _URL_PASSWORD.sub(MASK, text)

    def value(self, value: Any) -> Any:
        """A JSON value with every known secret masked. Key names show."""
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            return MASK if self._knows(value) else self.text(value)
        return MASK if type(value) in (int, float) and len(str(value)) > 2 and self._knows(str(value)) else value

    def surplus(self, unused_since: float, spared: int) -> list[str]:
        """The values not used since that `time.monotonic()`, but for the `spared` latest of them."""
        with self._lock:
            unused = sorted((at, value) for value, at in self._used_at.items() if at < unused_since)
        return [value for _, value in unused[: max(len(unused) - spared, 0)]]

    def forget(self, unused_since: float, spared: int) -> None:
        with self._lock:
            for value in self.surplus(unused_since, spared):
                del self._used_at[value]
            self._spellings = [pair for pair in self._spellings if pair[1] in self._used_at]

    def _knows(self, value: str) -> bool:
        with self._lock:
            if is_known := value in self._used_at:
                self._used_at[value] = time.monotonic()
        return is_known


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


def _spellings(value: str) -> set[str]:
    if len(value.strip()) < _SHORTEST_SEARCHED:
        return set()
    long_lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= 16]
    return {value.strip(), json.dumps(value)[1:-1], base64.b64encode(value.encode()).decode(), *long_lines}
