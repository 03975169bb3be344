"""Changes to the copy of a chart that helm is given, for what `helm template` has no flag."""

import re

from reconciler.render.helm import actions
from reconciler.render.helm.archive import ChartFiles

_NOW = re.compile(rb"""("(?:[^"\\\n]|\\.)*+"|`[^`]*+`)|(?<![\w.$])now\b""")


def with_revision(files: ChartFiles, revision: int) -> ChartFiles:
    """All templates share one `.Release`, and helm renders the deepest path first."""
    depth = max(name.count("/") for name in files)
    name = f"templates/{'r/' * depth}revision.yaml"
    return files if revision == 1 else files | {name: b'{{ $_ := set .Release "Revision" %d }}' % revision}


def at_another_time(files: ChartFiles) -> ChartFiles:
    """Two renders may fall into the same second, and a timestamp would then pass for a fixed value."""

    def shifted(action: re.Match[bytes]) -> bytes:
        return _NOW.sub(lambda found: found[1] or b"(now | dateModify `-9876h54m32s`)", action[0])

    return {
        name: re.sub(actions.ACTION.pattern.encode(), shifted, data, flags=re.DOTALL)
        if "templates/" in name and b"now" in data
        else data
        for name, data in files.items()
    }
