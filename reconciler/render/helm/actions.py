"""Find the template code in a chart that mentions a word."""

import re
from collections.abc import Iterator

from reconciler.render.helm.chart import Chart

ACTION = re.compile(r"""\{\{-?\s*/\*.*?\*/|\{\{((?:"(?:[^"\\\n]|\\.)*+"|`[^`]*+`|(?!\}\}).)*+)""", re.DOTALL)


def mentioning(word: str, chart: Chart, values: list[str]) -> Iterator[str]:
    """What stands between `{{` and `}}`, comments aside. Any file or value counts, since `tpl` can run it."""
    files = ((name, data) for part in chart.walk() for name, data in part.files.items())
    texts = [data.decode(errors="replace") for name, data in files if word.encode() in data and name != "README.md"]
    for text in (*texts, *(value for value in values if word in value)):
        yield from (action for action in ACTION.findall(text) if word in action)
