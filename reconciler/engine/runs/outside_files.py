"""The paths above its own folder that a module's code or variables name. Terraform does not say which files it read."""

import posixpath
import re
from collections.abc import Iterator

_INTERPOLATION = re.compile(r'\$\{[^{}"]*\}|%[sv]|\$\{[^{}"]*')
_PARENT = re.compile(r"dirname\(\s*(?:abspath\(\s*)?path\.\w+")
_CUT_SHORT = re.compile(r"\b(?:trimsuffix|replace|regex|split|substr)\((?:\s*\"[^\"]*\",)?\s*(?:abspath\(|path\.cwd)")
_FROM_A_LOCAL = re.compile(r"\$\{local\.[^{}]*\}/\.\.")
_CLIMBS = re.compile(r"(^|/)\.\.(/|$)")
_ANCESTORS = ["../" * depth for depth in range(1, 13)]


def patterns_in(text: str) -> Iterator[str]:
    """Relative ones, with `*` for what only Terraform can work out. One too many costs no more than an empty plan."""
    for line in text.splitlines():
        if line.lstrip().startswith(("#", "//")):
            continue
        if _PARENT.search(line):
            yield "/".join([".."] * line.count("dirname("))
        if _CUT_SHORT.search(line):
            yield from _ANCESTORS
        if ".." in line and "\0" not in line:
            plain = _INTERPOLATION.sub("*", line)
            starts = ["", *_ANCESTORS] if _FROM_A_LOCAL.search(line) else [""]  # That may have climbed already.
            # A string may be a name with spaces, or a command.
            for word in {*plain.split('"'), *re.split(r"""[\s"'\\(),;=\[\]]+""", plain)}:
                if _CLIMBS.search(word) and not (path := word.removeprefix("*/")).startswith("/"):
                    yield from (posixpath.normpath(start + path) for start in starts)
