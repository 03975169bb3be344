"""Everything that the CLI prints passes through here, where it is masked and made printable."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any

import click
import orjson

from reconciler.masking import Masker, printable, printable_json, printable_lines
from reconciler.sync.progress import Progress

if TYPE_CHECKING:
    import rich.progress

masker = Masker()
_WORTH_A_BAR = 20


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def show(lines: Iterable[tuple[str, str]], *, err: bool = False) -> None:
    """Takes texts and their colours."""
    if given := list(lines):
        texts, colours = zip(*given, strict=True)
        styled = map(_styled, map(printable_lines, masker.lines(texts)), colours)
        click.echo("\n".join(styled), err=err, color=True if os.environ.get("FORCE_COLOR") else None)


def say(text: str, colour: str = "", *, err: bool = False) -> None:
    show([(text, colour)], err=err)


def stream(piece: str) -> None:
    """Of a text that need not end where a line does."""
    click.echo(printable_lines(masker.text(piece)), nl=False)


def show_markdown(parts: Iterable[str], *, err: bool = False) -> None:
    show(((part, "") for part in parts), err=err)


def show_json(document: Any) -> None:
    hand_over_json(masker.document(document))


def hand_over(data: str) -> None:
    """Manifests and patches, which their maker has masked. A pipe gets them exactly, since a program reads them."""
    click.echo(printable_lines(data) if sys.stdout.isatty() else data.encode(errors="surrogateescape"), nl=False)


def hand_over_json(value: Any) -> None:
    hand_over(printable_json(orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()))


def confirm(question: str) -> None:
    click.confirm(printable(question), abort=True, err=True)


def note(text: str, *, err: bool = True) -> None:
    """A line break in a file's name must not start what passes for a line of ours."""
    say("note: " + text.replace("\n", "\n      "), "cyan", err=err)


def complain(error: object) -> None:
    # Masked before it is split, or the word at the start of each line would break up a secret that spans them.
    show(((f"error: {line}", "red") for line in re.split("\r?\n", masker.text(str(error)))), err=True)


def progress() -> Progress:
    return _Bars() if sys.stderr.isatty() else Progress()


def _styled(text: str, colour: str) -> str:
    if not colour or os.environ.get("NO_COLOR"):
        return text
    return click.style(text, bold=True) if colour == "bold" else click.style(text, fg=colour)


class _Bars(Progress):
    def __init__(self) -> None:
        self._bars: rich.progress.Progress | None = None
        self._lock = Lock()

    @contextmanager
    def task(self, title: str, total: int | None) -> Iterator[Callable[[], None]]:
        if total is not None and total < _WORTH_A_BAR:
            yield lambda: None
            return
        with self._lock:
            bars = self._bars = self._bars or self._started()
            task = bars.add_task(printable(title), total=total)
        try:
            yield lambda: bars.advance(task)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None

    def _started(self) -> "rich.progress.Progress":
        from rich import console, progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
        )
        bars = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
        bars.start()
        return bars
