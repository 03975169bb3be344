"""The secret values of one owner, and how they are masked in text and in JSON."""

import base64
import binascii
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from reconciler.masking.decoding import Span, merged
from reconciler.masking.printable import printable_lines
from reconciler.masking.search import Hit, Search, encoded

MASK = "***"

# A password that was pasted in unescaped may hold an @ or a slash. Digits before a slash are a port.
_LOGIN_IN_A_URL = re.compile(
    rb"""://(?!git@)([^/\s"]{1,4096}|[^/\s"@:\[]{0,64}:(?![0-9]+/|\$)[^\s"@]{1,256})@(?!sha256:)"""
)
# In our own documents, these hold names, times and fixed words. A Secret with `database: shop` must not blot them out.
_NAMES = frozenset(
    {"apiVersion", "kind", "namespace", "name", "component", "environment", "object", "objects", "operation", "cluster"}
    | {"resources", "changes", "dependsOn", "path", "manager", "managers", "user", "id", "sync", "digest", "revision"}
    | {"appliedRevision", "type", "status", "state", "phase", "health", "reason", "cause", "destroyedBy", "summary"}
    | {"time", "timestamp", "since", "until", "snoozedUntil", "lastTransitionTime", "startTime", "endTime"}
    | {"level", "event", "topic", "command", "announced", "subject", "ancestors"}
)
# These hold users' data, whose keys mean nothing to us and whose characters each view escapes in its own way.
_DATA = frozenset({"desired", "live", "outputs"})


class Cleared(str):
    """Text whose values are masked already. Its names are to stay readable, whatever a Secret holds."""


class Masker:
    """Owners share none, so one tenant cannot probe for another's values."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._used_at: dict[str, float] = {}
        """When each value was last learnt or masked."""
        self.learnt = 0
        """Grows with each new value, which may be in what was masked before."""
        self._search = Search()
        self._unsearched: list[str] = []
        self._lock = threading.RLock()
        self.learn(*values)

    def learn(self, *values: str) -> None:
        with self._lock:
            now = time.monotonic()
            for value in filter(None, values):
                if value not in self._used_at:
                    self._unsearched.append(value)
                    self.learnt += 1
                self._used_at[value] = now

    def learn_secret(self, secret: Mapping[str, Any]) -> None:
        self.learn(*secret_values(secret))

    def text(self, text: str) -> str:
        return self._masked(text, lambda _: MASK.encode())

    def lines(self, lines: Sequence[str]) -> list[str]:
        """As many as were given, though a secret may run over several."""
        whole = "\n".join(lines)
        if (changed := self._masked(whole, lambda found: re.sub(rb"[^\n]+", MASK.encode(), found))) == whole:
            return list(lines)
        masked = iter(changed.split("\n"))
        shown = ["\n".join(next(masked) for _ in line.split("\n")) for line in lines]
        return [line if isinstance(line, Cleared) else new for line, new in zip(lines, shown, strict=True)]

    def value(self, value: Any) -> Any:
        """A JSON value with every known secret masked. Key names show."""
        return self._value(value, self.text if isinstance(value, str) else self._searcher(value))

    def found_in(self, texts: Sequence[str]) -> set[str]:
        """Those of its values that it would mask there."""
        return {value for _, _, value in self._hits(encoded("\n".join(texts)))} | set(filter(self._knows, texts))

    def document(self, document: Any) -> Any:
        """A status, a notice, a plan or a log entry as it may leave: masked and printable, with names readable."""
        search = self._searcher(document)

        def cleared(name: str, value: Any) -> Any:
            if name in _DATA:
                return self._value(value, search)
            if isinstance(value, dict):
                return {key: cleared(key, child) for key, child in value.items()}
            if isinstance(value, list | tuple):
                return [cleared(name, item) for item in value]
            return printable_lines(value if name in _NAMES else search(value)) if isinstance(value, str) else value

        return cleared("", document)

    def surplus(self, unused_since: float, spared: int) -> list[str]:
        """The values not used since that `time.monotonic()`, but for the `spared` latest of them."""
        with self._lock:
            unused = sorted((used_at, value) for value, used_at in self._used_at.items() if used_at < unused_since)
        return [value for _, value in unused[: max(len(unused) - spared, 0)]]

    def forget(self, unused_since: float, spared: int) -> None:
        with self._lock:
            for value in self.surplus(unused_since, spared):
                del self._used_at[value]
            self._search, self._unsearched = Search(), list(self._used_at)

    def _searcher(self, value: Any) -> Callable[[str], str]:
        """Most values hold no secret, and one search of all their texts costs far less than one of each."""
        return self.text if self._spans(encoded("\n".join(texts_in(value)))) else str

    def _value(self, value: Any, search: Callable[[str], str]) -> Any:
        if isinstance(value, dict):
            return {key: self._value(child, search) for key, child in value.items()}
        if isinstance(value, list):
            return [self._value(item, search) for item in value]
        if isinstance(value, str):
            return MASK if self._knows(value) else search(value)
        return MASK if type(value) in (int, float) and len(str(value)) > 2 and self._knows(str(value)) else value

    def _masked(self, text: str, mask: Callable[[bytes], bytes]) -> str:
        data, parts, done = encoded(text), list[bytes](), 0
        for start, end in self._spans(data):
            parts += data[done:start], mask(data[start:end])
            done = end
        return b"".join([*parts, data[done:]]).decode(errors="surrogatepass") if parts else text

    def _spans(self, data: bytes) -> list[Span]:
        found = [login.span(1) for login in _LOGIN_IN_A_URL.finditer(data)]
        return merged([*found, *((start, end) for start, end, _ in self._hits(data))])

    def _hits(self, data: bytes) -> list[Hit]:
        with self._lock:
            while self._unsearched:
                self._search.add(self._unsearched.pop())
            hits, now = list(self._search.hits(data)), time.monotonic()
            self._used_at.update((value, now) for _, _, value in hits)
        return hits

    def _knows(self, value: str) -> bool:
        with self._lock:
            if is_known := value in self._used_at:
                self._used_at[value] = time.monotonic()
        return is_known


def blot(value: Any) -> Any:
    """A value that is secret as a whole, with only its key names left."""
    if isinstance(value, dict):
        return {key: blot(child) for key, child in value.items()}
    return None if value is None else MASK


def texts_in(value: Any) -> Iterator[str]:
    """What a masker must learn of a JSON value that is secret as a whole."""
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from texts_in(child)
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
