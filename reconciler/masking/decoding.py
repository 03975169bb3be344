"""Other readings of a text, each with the way back from a place in it.

Encoders differ in what they escape, and they nest. So the text is decoded, rather than each secret encoded.
"""

import binascii
import html
import re
import string
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

Span = tuple[int, int]
Decoding = tuple[bytes, Callable[[int, int], Span]]

_LETTERS = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_ESCAPES: dict[bytes, Callable[[bytes], bytes]] = {
    rb"%[0-9a-fA-F]{2}": lambda found: binascii.a2b_hex(found[1:]),
    rb"\\x[0-9a-fA-F]{2}": lambda found: binascii.a2b_hex(found[2:]),
    rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|\\u[0-9a-fA-F]{4}": lambda found: (
        binascii.a2b_hex(found.replace(b"\\u", b"")).decode("utf-16-be", "replace").encode()
    ),
    rb"\\[0-3][0-7]{2}": lambda found: bytes([int(found[1:], 8)]),
    rb"\\[nrt -/:-@\[-`{-~]": lambda found: _LETTERS.get(found[1:], found[1:]),
    rb"'\\''|'\"'\"'": lambda _: b"'",
    rb"&(?:amp|lt|gt|quot|apos|#[0-9]{2,5}|#x[0-9a-fA-F]{2,4});": lambda found: html.unescape(found.decode()).encode(),
    # What tofu starts each line of an error, or of a provisioner's output, with.
    rb"\xe2\x94\x82|\n\S{1,300} \((?:local|remote)-exec\):": lambda _: b" ",
}
# The look ahead spares most bytes from being tried against each pattern.
_ESCAPE = re.compile(rb"(?=[%\\'&\xe2\n])(?:" + b"|".join(b"(%s)" % pattern for pattern in _ESCAPES) + b")")
_MAY_BE_ESCAPED = re.compile(rb"[%\\&\xe2]|'\"'|-exec\):")
_DECODERS = list(_ESCAPES.values())

_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/-_".encode()))
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_PADDING = re.compile(rb"[\w+/-]{0,2}={1,2}|")


def merged(found: Iterable[Span]) -> list[Span]:
    """In order, and those that overlap as one."""
    spans: list[Span] = []
    for start, end in sorted(found):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


class Sieved:
    """A text less some of its bytes."""

    def __init__(self, whole: bytes, dropped: bytes) -> None:
        self.whole, self._dropped = whole, dropped
        self.rest = whole.translate(None, dropped)

    def span(self, start: int, end: int) -> Span:
        return self._places[start], self._places[min(end, len(self.rest)) - 1] + 1

    @cached_property
    def _places(self) -> list[int]:
        dropped = set(self._dropped)
        return [place for place, byte in enumerate(self.whole) if byte not in dropped]


def unescaped(text: bytes) -> Decoding | None:
    """With one layer of URL, JSON, shell and HTML escapes undone. None if it has none."""
    if not _MAY_BE_ESCAPED.search(text):
        return None
    # Escapes and the stretches between them alternate, so the escapes have the odd numbers.
    parts, sources, starts = list[bytes](), [0], [0]
    for found in _ESCAPE.finditer(text):
        between, decoded = text[sources[-1] : found.start()], _DECODERS[(found.lastindex or 0) - 1](found[0])
        parts += between, decoded
        sources += found.span()
        starts += starts[-1] + len(between), starts[-1] + len(between) + len(decoded)

    def span(start: int, end: int) -> Span:
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end - 1) - 1
        return (
            sources[first] if first % 2 else sources[first] + start - starts[first],
            sources[last + 1] if last % 2 else sources[last] + end - starts[last],
        )

    return (b"".join([*parts, text[sources[-1] :]]), span) if parts else None


def as_base64(text: bytes) -> Iterator[Decoding]:
    """All of it, from each of the four places at which an encoding can be in step."""
    digits = Sieved(text, _NOT_BASE64)

    def span(skipped: int, start: int, end: int) -> Span:
        first, last = digits.span(skipped + start * 4 // 3, skipped - (-end * 4 // 3))
        padding = _PADDING.match(text, last)
        return first, padding.end() if padding else last

    for skipped in range(4):
        rest = digits.rest[skipped:].translate(_FROM_URL_SAFE)
        yield binascii.a2b_base64(rest + b"A" * (-len(rest) % 4))[: len(rest) * 3 // 4], partial(span, skipped)
