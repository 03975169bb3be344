"""The paths above its own folder that a module's code or variables name. Terraform does not say which files it read."""

import posixpath
import re
from collections.abc import Iterator

_INTERPOLATION = re.compile(r'\$\{[^{}"]*\}|%[sv]|\$\{[^{}"]*')
_PARENT = re.compile(r"dirname\(\s*(?:abspath\(\s*)?path\.\w+")
_CLIMBS = re.compile(r"(^|/)\.\.(/|$)")


def patterns_in(text: str) -> Iterator[str]:
    """Relative ones, with `*` for what only Terraform can work out. One too many costs no more than an empty plan."""
    for line in text.splitlines():
        if line.lstrip().startswith(("#", "//")):
            continue
        if _PARENT.search(line):
            yield "/".join([".."] * line.count("dirname("))
        if ".." in line and "\0" not in line:
            plain = _INTERPOLATION.sub("*", line)
            # A string may be a name with spaces, or a command.
            for word in {*plain.split('"'), *re.split(r"""[\s"'\\(),;=]+""", plain)}:
                if _CLIMBS.search(word) and not (path := word.removeprefix("*/")).startswith("/"):
                    yield posixpath.normpath(path)
