"""What a chart renders from. While that is the same, its generated values stay, whatever else has changed."""

import re
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from reconciler.api.objects import digest
from reconciler.errors import InvalidInputError
from reconciler.render.helm import actions
from reconciler.render.helm.chart import Chart, hashes_of
from reconciler.render.yaml_reader import read_documents

_IDENTITY = ("name", "version", "appVersion", "type")
_TEMPLATE = re.compile(r"templates/(?!NOTES\.txt$).+")
_NAMED_FILE = re.compile(r"""\.Files\.(?:Get|GetBytes|Lines|Glob)\s+["`]([^"`\\{]*)["`]""")
_BESIDE_THE_CHART = re.compile(
    r"(?i:readme|changelog|license|contributing|owners)[^/]*|[^/]*\.md|\.[^/]*|(docs|ci|tests|examples)/.*"
    r"|Chart\.(yaml|lock)|values[^/]*\.(ya?ml|json)|templates/.*"
)


def digest_of(chart: Chart, values: list[str]) -> str:
    """A file that is left out by mistake still takes effect, in all but the generated values."""
    return _digest(chart, _read_through_files(chart, values))


def _digest(chart: Chart, is_read: Callable[[str], bool]) -> str:
    files = hashes_of({name: data for name, data in chart.files.items() if _TEMPLATE.fullmatch(name) or is_read(name)})
    identity = [str(chart.metadata.get(name)) for name in _IDENTITY], str(chart.dependencies)
    return digest(identity, _defaults(chart), files, [_digest(subchart, is_read) for subchart in chart.subcharts])


def _read_through_files(chart: Chart, values: list[str]) -> Callable[[str], bool]:
    uses = list(actions.mentioning(".Files", chart, values))
    patterns = {pattern.replace("**/", "*") for action in uses for pattern in _NAMED_FILE.findall(action)}
    reads_any = any(".Files" in _NAMED_FILE.sub("", action) for action in uses)
    return lambda name: (
        any(fnmatchcase(name, pattern) for pattern in patterns) or (reads_any and not _BESIDE_THE_CHART.fullmatch(name))
    )


def _defaults(chart: Chart) -> Any:
    """Without their comments."""
    data = chart.files.get("values.yaml", b"")
    with suppress(InvalidInputError):  # helm will say what is wrong.
        return [document.value for document in read_documents(data, "values.yaml")]
    return data.hex()
