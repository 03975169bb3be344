"""`extraArgs`: split as a shell would split it, but never expanded or run."""

import re
from collections.abc import Iterator

from reconciler.errors import InvalidInputError

_PIECE = re.compile(r"""(\s+)|'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)|([^\s'"\\]+)""", re.DOTALL)
# shlex keeps the backslash of "\$", which Kubean's own examples rely on losing.
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:([$`"\\])|\n)')
_EXTRA_VARS = re.compile(r"(?:-e=?|--extra-vars?=)(.+)", re.DOTALL)


def split(text: str, place: str) -> list[str]:
    words: list[str] = []
    position, in_word = 0, False
    while position < len(text):
        piece = _PIECE.match(text, position)
        if piece is None:
            what = "backslash" if text[position] == "\\" else "quote"
            raise InvalidInputError(f"the {what} at character {position + 1} is left open", place=place)
        position, (space, single, double, escaped, plain) = piece.end(), piece.groups()
        if space:
            in_word = False
        elif escaped != "\n":
            start = words.pop() if in_word else ""
            words.append(start + (single or escaped or plain or _ESCAPE_IN_QUOTES.sub(r"\1", double or "")))
            in_word = True
    return words


def extra_vars(words: list[str]) -> Iterator[str]:
    """The value of each `-e`, in order."""
    for before, word in zip(["", *words], words, strict=False):
        if before in ("-e", "--extra-vars", "--extra-var"):
            yield word
        elif joined := _EXTRA_VARS.fullmatch(word):
            yield joined[1]
