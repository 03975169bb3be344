"""Puts the values of references into a Terraform file as data, so that none ends a string or calls a function."""

import json
import re
from collections.abc import Mapping

from reconciler.render.interpolate import REFERENCE

_TOKEN = re.compile(rf"""{REFERENCE.pattern}|\\.|\$\$\{{|%%\{{|[$%]\{{(?!\{{)|<<-?[\w-]+(?=\r?\n)|//|/\*|\*/|.""", re.S)
_OPENS = {'"': '"', "{": "}", "#": "\n", "//": "\n", "/*": "*/"}


def filled(name: str, text: str, values: Mapping[str, str]) -> str:
    """A file that is neither HCL nor JSON has no syntax that we know, and gets the values as they are."""
    if not name.endswith((".tf", ".tofu", ".tfvars", ".hcl", ".json")):
        return REFERENCE.sub(lambda found: values[found[1]], text)
    has_templates = name.endswith((".tf.json", ".tofu.json")) or not name.endswith(".json")
    out, ends = [], ["top"]
    for token in _TOKEN.finditer(text):
        word, end = token[0], ends[-1]
        in_heredoc = end.startswith("<<")
        if token[1]:
            word = _spelled(values[token[1]], "<<" if in_heredoc else end, has_templates)
        elif word == end or (in_heredoc and word == "\n" and _line_after(token) == end.lstrip("<-")):
            ends.pop()
        elif end == '"' or in_heredoc:
            ends += ["}"] if word in ("${", "%{") and has_templates else []
        elif end in ("top", "}") and (word in _OPENS or word.startswith("<<")):
            ends.append(_OPENS.get(word, word))
        out.append(word)
    return "".join(out)


def _spelled(value: str, end: str, has_templates: bool) -> str:
    def literal(data: object) -> str:
        text = json.dumps(data, ensure_ascii=False)
        # HCL has no \b or \f.
        escapes = {"\\b": "\\u0008", "\\f": "\\u000c", "${": "$${", "%{": "%%{"} if has_templates else {}
        return re.sub(r"\\.|[$%]\{", lambda found: escapes.get(found[0], found[0]), text)

    if end in ("\n", "*/"):
        return ""
    if re.fullmatch(r"[\w.-]+", value) and end != "<<":
        return value
    if end in ('"', "<<"):
        return literal(value)[1:-1] if end == '"' else f"${{{literal(value)}}}"
    try:
        return literal(json.loads(value))
    except (ValueError, RecursionError):
        return literal(value)


def _line_after(token: re.Match[str]) -> str:
    return token.string[token.end() :].partition("\n")[0].strip()
