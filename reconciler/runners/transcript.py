"""Turns what the steps print into a log: whole lines, masked, of bounded length, under a heading for each step."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from reconciler.masking import Masker
from reconciler.runners.shell import STEP_MARK

KEPT_LINES = 5000
_LONGEST_LINE = 2000
# A line is masked before it is cut, so that the cut cannot leave half of a secret.
_LONGEST_READ = 256 * 1024
_LONGEST_TITLE = 120
_LAST_LINES, _LAST_LINE_LENGTH = 20, 300
_WITHHELD = "The output is withheld: the shell was killed or its EXIT trap replaced, so its secrets are unknown."
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
_STEP = re.compile(f"(.*){STEP_MARK}([0-9]+)", re.DOTALL)


class Transcript:
    def __init__(self, titles: Sequence[str], masker: Masker, on_line: Callable[[str], None], *, held: bool) -> None:
        """With `held`, no line is passed on before `close`, since a secret among them is not known yet."""
        self._titles, self._masker, self._on_line = titles, masker, on_line
        self._held: deque[str] | None = deque(maxlen=KEPT_LINES) if held else None
        self._last: deque[str] = deque(maxlen=_LAST_LINES)
        # The log is masked line by line. Elsewhere, a secret's short lines would blot out too much.
        self._secret_lines = Masker()
        self._unfinished = b""
        self.step = 0
        if held:
            on_line("==> This run exports a secret, so its log appears when it ends")

    def learn(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self._masker.learn(secret)
            self._secret_lines.learn(*secret.splitlines())

    def feed(self, output: bytes) -> None:
        *lines, rest = (self._unfinished + output).split(b"\n")
        # The end of an overlong line stays too: a step's mark may have begun there.
        self._unfinished = rest if len(rest) <= _LONGEST_READ else rest[: _LONGEST_READ - 64] + rest[-64:]
        for line in lines:
            self._read(line.decode(errors="replace"))

    def close(self, *, secrets_known: bool) -> None:
        if self._unfinished:
            self.feed(b"\n")
        if self._held and not secrets_known:
            self._held = deque([_WITHHELD])
            self._last = deque([_WITHHELD])
        held, self._held = self._held or (), None
        for line in held:
            self._write(line)

    def current_step(self) -> str:
        title = self._shown(self._titles[self.step - 1]).strip()
        first, _, more = title.partition("\n")
        return f"step {self.step} of {len(self._titles)} ({_cut(first + (' …' if more else ''), _LONGEST_TITLE)})"

    def last_lines(self) -> list[str]:
        """Of the current step."""
        return [_cut(self._shown(line), _LAST_LINE_LENGTH) for line in self._last]

    def _read(self, line: str) -> None:
        mark = _STEP.fullmatch(line) if STEP_MARK in line else None
        if mark and int(mark[2]) == self.step + 1 <= len(self._titles):
            if mark[1]:
                self._write(mark[1])
            self.step += 1
            self._last.clear()
            self._write(f"==> {self.current_step()}")
            return
        self._write(line)
        if line.strip():
            self._last.append(line)

    def _write(self, line: str) -> None:
        if self._held is None:
            self._on_line(_cut(self._shown(line), _LONGEST_LINE))
        else:
            self._held.append(line)

    def _shown(self, line: str) -> str:
        return self._secret_lines.text(self._masker.text(_TERMINAL_CODES.sub("", line)))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
