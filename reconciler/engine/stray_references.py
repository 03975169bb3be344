"""A reference in a component's files that nothing would replace."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from reconciler.api.names import GROUP
from reconciler.api.objects import SECRET
from reconciler.errors import Culprit, InvalidInputError
from reconciler.plan.blame import IndexPath
from reconciler.plan.model import Declared
from reconciler.record.model import Record
from reconciler.render.interpolate import REFERENCE

# Only the names that we have. `{{ env.HOME }}` is some other program's.
_OURS = re.compile(
    r"env\.(name|unique|k8s\.namespace|base_domain)|component\.name|(env|component)\.vars\..+"
    r"|components\.[\w-]+\.(image|imageName|imageTag|(vars|exported)\..+)"
)


def refuse_stray_references(objects: Iterable[Declared], record: Record) -> None:
    """Our own resources hold them for later. What is deployed already stays, until it changes."""
    for declared in objects:
        is_secret, applied = declared.key.group_kind == SECRET, record.objects.get(declared.key)
        if declared.key.group == GROUP or not (is_secret or b"{{" in declared.data):
            continue
        if applied and applied.data == declared.data:
            continue
        for path, text in _texts(declared.body(), ()):
            plain = _decoded(text) if is_secret and path[0] == "data" else text
            for reference in filter(_OURS.fullmatch, REFERENCE.findall(plain)):
                raise InvalidInputError(
                    f"{{{{ {reference} }}}} would be deployed as it stands. Set interpolate: true on the component "
                    f"{declared.component} to replace it, or interpolate: false to keep it.",
                    place=str(declared.origin),
                    subject=str(declared.key),
                    culprit=Culprit(path, text),
                )


def _texts(value: Any, path: IndexPath) -> Iterator[tuple[IndexPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(step, (*path, step))
            yield from _texts(inner, (*path, step))


def _decoded(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(text, validate=True).decode(errors="replace")
    return text
