"""Masks secrets that no Secret holds, such as a password set by hand, by their names and their shapes."""

import re
from collections.abc import Iterator
from typing import Any

from reconciler.masking.decoding import Span, merged
from reconciler.masking.masker import MASK
from reconciler.masking.names import is_harmless, sounds_secret

_NAME = r"(?P<name>[A-Za-z_][\w.-]{0,100})"
_QUOTED = r""""(?:[^"\\\n]|\\.){0,8192}+"|'[^'\n]{0,8192}+'"""
_IN_A_COMMAND = rf"(?P<value>(?:{_QUOTED}|\S)+)"
_TO_THE_END = rf"(?P<value>(?:{_QUOTED})(?=,?[ \t\r]*$)|[^\r\n]*)"
# Each finds where a value starts, and is paired with the pattern of that value.
_SETTINGS = [
    (re.compile(start, re.MULTILINE), re.compile(value, re.MULTILINE))
    for start, value in (
        # A YAML block, and an entry of `env` in YAML or JSON.
        (rf"^ *+(?:- )?{_NAME}: [|>][-+]?\r?\n", r"(?P<value>( +)[^\n]*(?:\n+\2[^\n]*)*)"),
        (rf"""\bname: ["']?{_NAME}["']?\r?\n *value: """, _TO_THE_END),
        (rf""""name": ?"{_NAME}",\s*"value": ?""", rf"(?P<value>{_QUOTED})"),
        # A line of YAML, INI, TOML, properties or a shell, also one that is commented out.
        (rf"^[ \t#;-]*+(?:export +)?{_NAME}[ \t]*+(?:=>|[:=])[ \t]*+(?![|>][-+]?\r?$|[{{\[]\r?$)", _TO_THE_END),
        # A line as Redis and nginx have it.
        (rf"^[ \t]*+{_NAME}[ \t]++(?=(?:{_QUOTED}|[^\s{{=:]\S*+);?\r?$)", _IN_A_COMMAND),
        # Within a line: JSON and code, XML, a flag, a query, a connection string, and a variable before a command.
        (rf"""["']{_NAME}["']\]?[ \t]*+(?:=>|[:=])[ \t]*+""", rf"(?P<value>{_QUOTED}|[^\s,{{}}\[\]]+)"),
        (rf"""\(["']{_NAME}["'], *+""", rf"(?P<value>{_QUOTED})"),
        (rf"[{{,] *+{_NAME}: ++", rf"(?P<value>{_QUOTED}|[^\s,{{}}\[\]]+)"),
        (rf"<{_NAME}>", r"(?P<value>[^<]+)"),
        (rf"""\b(?:name|key)="{_NAME}" +value=""", rf"(?P<value>{_QUOTED})"),
        (rf"(?<![\w-])--?{_NAME}[ \t]++(?!-)", _IN_A_COMMAND),
        (rf"""^ *+- ["']?--?{_NAME}["']?\r?\n *- (?!["']?-)""", _TO_THE_END),
        (rf"""["']--?{_NAME}["'], *+(?!["']-)""", rf"(?P<value>{_QUOTED})"),
        (rf"[?&]{_NAME}=", r"""(?P<value>[^\s&"']+)"""),
        (rf"; ?{_NAME}=", r"(?P<value>[^;\r\n]+)"),
        (rf"(?<![\w.?&;-])-{{0,2}}{_NAME} ?= ?", _IN_A_COMMAND),
        (rf"""(?:-H|--header)[ =]["']{_NAME}: *+""", r"""(?P<value>[^"'\n]+)"""),
    )
]
_SHAPES = re.compile(
    "|".join(
        [
            r"PRIVATE KEY(?: BLOCK)?-----\s*+((?:[^-]|-(?!----))++)",
            r"\b(?:Bearer|Basic) ((?=[A-Za-z]*+[0-9=._-]|.[a-z]*+[A-Z])[\w.~+/=-]{8,})",
            r"\b((?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|[sr]k_(?:live|test)_|hvs\.|AGE-SECRET-KEY-)[\w-]{12,})",
            r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)",
            r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks|office\.com/webhookb2)/([\w/@-]+)",
            r"[?&](?:key|sig|[\w-]{0,20}[Ss]ignature)=([^\s&\"']{12,})",
            r"(?<![\w.-])[\w.-]++:(\S{1,256})@tcp\(",
            r"\b(?:mysql\w*|mariadb[\w-]*)\s[^\n|;&]{0,200}?(?<!\S)-p(\S+)",
            r"\b(?:redis-cli\s[^\n|;&]{0,200}?-a|(?:sshpass|login|mongo\w*)\s[^\n|;&]{0,200}?-p) (\S+)",
            r"""\b(?:curl|wget)\s[^\n|;&]{0,200}?(?:-u|--user)[ =]["']?[^\s:]{1,100}:([^\s"']+)""",
        ]
    )
)
_FLAG = re.compile(r"--?[\w.-]+")


class Guesser:
    def __init__(self) -> None:
        self.found: set[str] = set()
        """What it has masked."""

    def value(self, value: Any, name: str = "") -> Any:
        """A JSON value that stands under `name`."""
        if isinstance(value, dict):
            own = value["name"] if isinstance(value.get("name"), str) else name
            return {key: self.value(item, own if key == "value" else key) for key, item in value.items()}
        if isinstance(value, list):
            return self._items(value, name)
        if type(value) in (str, int, float) and sounds_secret(name) and not is_harmless(str(value)):
            self.found.add(str(value))
            return MASK
        return self.text(value) if isinstance(value, str) else value

    def text(self, text: str) -> str:
        """It keeps its number of lines."""
        parts, done = list[str](), 0
        for start, end in merged(_spans(text)):
            self.found.add(text[start:end])
            parts += text[done:start], re.sub(r"\S(?:[^\n]*\S)?", MASK, text[start:end])
            done = end
        return "".join([*parts, text[done:]])

    def _items(self, items: list[Any], name: str) -> list[Any]:
        """Words may be a command, where a flag names the word after it and a program gives its flags their meaning."""
        words = [item if isinstance(item, str) else "" for item in items]
        line = " ".join(words)
        shaped = {one for start, end in _shapes(line) if not is_harmless(one := line[start:end])}
        self.found |= shaped
        shown = []
        for before, word, item in zip(["", *words], words, items, strict=False):
            masked = self.value(item, before if _FLAG.fullmatch(before) and not word.startswith("-") else name)
            endings = (word, word.removeprefix("-p"), word.rpartition(":")[2])
            secret = next((one for one in endings if one in shaped), None) if masked == item else None
            shown.append(word.removesuffix(secret) + MASK if secret else masked)
        return shown


def guessed_in(value: Any, name: str = "") -> set[str]:
    guesser = Guesser()
    guesser.value(value, name)
    return guesser.found


def _spans(text: str) -> Iterator[Span]:
    for start, end in (*_shapes(text), *_named(text)):
        is_quoted = end - start > 1 and text[start] == text[end - 1] and text[start] in "\"'"
        if not is_harmless(text[start + is_quoted : end - is_quoted]):
            yield start + is_quoted, end - is_quoted


def _shapes(text: str) -> Iterator[Span]:
    return (found.span(found.lastindex or 0) for found in _SHAPES.finditer(text))


def _named(text: str) -> Iterator[Span]:
    for start, value in _SETTINGS:
        done = 0
        for setting in start.finditer(text):
            if (
                setting.start() >= done
                and sounds_secret(setting["name"])
                and (found := value.match(text, setting.end()))
            ):
                yield found.span("value")
                done = found.end()
