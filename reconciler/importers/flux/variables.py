"""A Kustomization's `postBuild`, as far as Git tells its values."""

import re
from collections.abc import Callable
from typing import Any

from reconciler.api.objects import Json
from reconciler.importers.fields import InputField
from reconciler.importers.secrecy import warn_if_in_clear
from reconciler.render.interpolate import replace_text
from reconciler.render.substitution import Substitution

# Stands for a value that only the cluster has. Unlike a reference, it is a plain word to YAML.
_UNKNOWN = re.compile(r"__unknown_(\w+?)_end__")
ENCRYPTED = re.compile(r"\bencrypted[0-9a-f]{7}\b")


class _Values(dict[str, str]):
    is_open = False
    """Some source is not in Git, so it may have any name."""

    def __contains__(self, name: object) -> bool:
        return self.is_open or super().__contains__(name)

    def __missing__(self, name: str) -> str:
        return f"__unknown_{name}_end__"


class PostBuild:
    def __init__(self, given: InputField, namespace: str) -> None:
        self.namespace, self.sources = namespace, given["substituteFrom"].items()
        for name, value in given["substitute"].entries().items():
            warn_if_in_clear(name, value, "Move it to a Secret under variablesFrom.")
        self.inline = given["substitute"].text_map()
        self.is_on = bool(self.inline or self.sources) or given["substituteStrategy"].text() == "Always"
        for source in self.sources:
            if source["optional"].flag():
                source["optional"].note("{} must now exist. Create it empty, or drop it.", source["name"].text())

    @property
    def variables(self) -> list[Json]:
        """One that only hands its parent's on is there without being listed."""
        own = {name: value for name, value in self.inline.items() if value != f"{{{{ env.vars.{name} }}}}"}
        return [{"name": name, "value": value} for name, value in own.items()]

    def substitution(self, find: Callable[[str, str, str], Json | None]) -> Substitution:
        values = _Values()
        for source in self.sources:
            kind = source["kind"].required()
            body = find(kind, self.namespace, source["name"].required())
            values.is_open |= body is None
            for data in filter(lambda data: isinstance(data, dict), map((body or {}).get, ("data", "stringData"))):
                for name, value in (data or {}).items():
                    is_hidden = kind == "Secret" or ENCRYPTED.search(str(value))
                    values[name] = values.__missing__(name) if is_hidden else str(value)
        for name, value in self.inline.items():
            values[name] = re.sub(r"\{\{ env\.vars\.(\w+) \}\}", lambda found: values.__missing__(found[1]), value)
        return Substitution(values)


def with_references(value: Any) -> Any:
    return replace_text(value, lambda text: _UNKNOWN.sub(r"{{ env.vars.\1 }}", text), place="")


def reshaped_unknowns(value: Any, substitution: Substitution) -> list[str]:
    """The variables that an operator works on, and whose values are not known here."""
    names = re.findall(r"(?<!\$)\$\{(\w+)(?:[,^/#%]|:[^-=?+])", str(value))
    known = substitution.variables
    return sorted({name for name in names if name in known and _UNKNOWN.search(known[name])})
