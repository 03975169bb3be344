"""Finds many values in a text, however they are spelled, in a time that does not grow with their number."""

import re
import sys
from collections.abc import Iterator
from itertools import chain, compress, count

from reconciler.masking.decoding import Sieved, as_base64, unescaped

Hit = tuple[int, int, str]
"""Where in the text's bytes, and of which value."""

# A shorter value would blot out unrelated text, so it is masked only where it is a whole value.
_HEAD = 4
_SHORTEST_LINE = 16
# What wrapping, indenting and quoting put into a value. A form's encoding has + for a space.
_FILLERS = b" \t\r\n\\'\"+"
# A shorter value is not looked for across fillers that it lacks: `test` is not in `create statefulset`.
_SHORTEST_BROKEN = 8
# Up to here, one pass at memory speed for each is quicker than one look-up for each byte.
_FEW = 64
_LAYERS = 3
_DECODED_TEXT = re.compile(rb"[\t\n\r -~]{12,}")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _readings(value: str) -> Iterator[bytes]:
    """What only looks like an escape in a value is undone along with those that an encoder added."""
    yield (written := encoded(value))
    for _ in range(_LAYERS):
        if (reading := unescaped(written)) is None:
            return
        yield (written := reading[0])


class Search:
    def __init__(self) -> None:
        self._needles: dict[bytes, tuple[bytes, str]] = {}
        """By what is left without fillers: as it is written, and the value that it is or is a line of."""
        self._lengths: dict[int, tuple[int, ...]] = {}
        """Of the needles, by their first bytes."""

    def add(self, value: str) -> None:
        lines = (line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_LINE)
        for written in chain.from_iterable(map(_readings, {value.strip(), *lines})):
            if len(needle := written.translate(None, _FILLERS)) >= _HEAD:
                self._needles[needle] = written, value
                head = int.from_bytes(needle[:_HEAD], sys.byteorder)
                if len(needle) not in (lengths := self._lengths.get(head, ())):
                    self._lengths[head] = (*lengths, len(needle))

    def hits(self, text: bytes, layers: int = _LAYERS) -> Iterator[Hit]:
        if not self._needles or len(text) < _HEAD:
            return
        yield from self._written_out(text)
        if not layers:
            return
        if reading := unescaped(text):
            decoded, span = reading
            yield from ((*span(start, end), value) for start, end, value in self.hits(decoded, layers - 1))
        for decoded, span in as_base64(text):
            yield from ((*span(start, end), value) for start, end, value in self._written_out(decoded))
            for part in _DECODED_TEXT.finditer(decoded):
                for start, end, value in self.hits(part[0], layers - 1):
                    yield *span(part.start() + start, part.start() + end), value

    def _written_out(self, text: bytes) -> Iterator[Hit]:
        sieved = Sieved(text, _FILLERS)
        for place, needle in self._places(sieved.rest):
            (start, end), (written, value) = sieved.span(place, place + len(needle)), self._needles[needle]
            if len(needle) >= _SHORTEST_BROKEN or end - start == len(needle) or written != needle:
                before, _, after = written.partition(written.strip(_FILLERS))
                start -= len(before) if text.endswith(before, 0, start) else 0
                yield start, end + (len(after) if text.startswith(after, end) else 0), value

    def _places(self, text: bytes) -> Iterator[tuple[int, bytes]]:
        if len(self._needles) <= _FEW:
            for needle in filter(text.__contains__, self._needles):
                place = -len(needle)
                while (place := text.find(needle, place + len(needle))) >= 0:
                    yield place, needle
            return
        for skipped in range(_HEAD):
            heads = memoryview(text)[skipped : len(text) - (len(text) - skipped) % _HEAD].cast("I")
            for number in compress(count(), map(self._lengths.__contains__, heads)):
                place = skipped + number * _HEAD
                for length in self._lengths[heads[number]]:
                    if (needle := text[place : place + length]) in self._needles:
                        yield place, needle
