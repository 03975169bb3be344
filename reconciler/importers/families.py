"""The Environments that one ApplicationSet or ResourceSet stands for, joined into EnvironmentSets.

Each listed item is converted as an app of its own, so all that holds for an app holds for it. Those that come out
alike but for their text then share a set. A set puts in only text, so any other difference makes another set.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from reconciler.api.environment_set import SET, SetSpec
from reconciler.api.names import API_VERSION, TEAM_LABEL
from reconciler.api.objects import Json, canonical, dig
from reconciler.importers.fields import InputField
from reconciler.importers.naming import dns_label, unused
from reconciler.importers.repositories import host_and_path
from reconciler.importers.shaping import present
from reconciler.importers.templating import MARK, Templates, Unknown
from reconciler.render.interpolate import replace_text

MOST_ITEMS = 5000
# A set refuses to template these.
_FIXED = {"serviceAccountName", "secretRef", "secrets", "verify", TEAM_LABEL}
# These stay in the template, since an item's value is not looked at again.
_KEPT = re.compile(rf"({MARK.pattern}|\{{\{{[^{{}}]*\}}\}}|\$\{{[^{{}}]*\}})")
_Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Combination:
    """One listed item, with the generators that multiply it."""

    values: Json
    each: tuple[Json, ...] = ()

    @property
    def is_preview(self) -> bool:
        return any("pullRequests" in generator for generator in self.each)


@dataclass(frozen=True)
class Member:
    environment: Json
    combination: Combination
    slot: object = None
    """Which of the templates it came from."""


@dataclass
class Family:
    origin: InputField
    metadata: Json
    templates: Templates
    fields: Json = field(default_factory=dict)
    """For the spec of each of its sets."""
    preserves: bool = False
    """What an item deployed has to outlive it."""
    members: list[Member] = field(default_factory=list)

    def add(self, member: Member) -> None:
        """It warns here, while a warning can still keep the member from taking over."""
        spec = member.environment["spec"]
        if _has_fixed_mark(member.environment, ()):
            self.origin.warn("a set refuses an account, a Secret's name or a key from a generator. Write them out.")
        values = str([dig(component, "helm", "values") for component in spec.get("components", ())])
        whole = " ".join(re.findall(rf"'({MARK.pattern})'", values))
        if self.templates.refers_to(whole, "each.file.values", "each.cluster.labels", "each.pull.number"):
            self.origin.warn('a value goes into helm.values as text. Check each number and flag: "false" counts as on.')
        if member.combination.is_preview:
            self._make_preview(spec, member.combination)
        self.members.append(member)

    def _make_preview(self, spec: Json, combination: Combination) -> None:
        self.origin.note("previews are deployed anew, each in a namespace of its own, and take nothing over.")
        # A preview's namespace is destroyed with it, so it cannot be a shared one.
        namespace = dig(spec, "target", "namespace") or "preview"
        if not self.templates.refers_to(namespace, "each.pull.number", "each.pull.branch", "each.pull.commit"):
            advice = "each preview gets a namespace of its own, not {}. Check that it has what they need."
            self.origin.warn(advice, namespace)
            namespace += f"-{self.templates.printed(Unknown('each.pull.number'))}"
        spec["target"] = spec.get("target", {}) | {"namespace": namespace, "createNamespace": True}
        if self.preserves:
            spec["deletionPolicy"] = "keep"
        repo = next(each["pullRequests"]["source"]["repo"] for each in combination.each if "pullRequests" in each)
        # A set pins these to the pull request's head.
        own = (dig(component, "source") for component in spec.get("components", ()))
        for source in filter(None, (spec.get("source"), *(source for source in own if not dig(source, "ref")))):
            ref = source.get("ref", "HEAD")
            if host_and_path(source.get("repo", "")) == host_and_path(repo) and not MARK.search(ref):
                advice = "a preview deploys its pull request's files, not those of {}. Set that as a component's ref."
                self.origin.warn(advice, ref)

    def sets(self, taken: set[tuple[str, str]]) -> Iterator[tuple[Json, list[Member]]]:
        """Each with the members that it replaces. `taken` has the namespaces and names of the import's sets."""
        groups = defaultdict[object, list[Member]](list)
        for member in self.members:
            namespace = member.environment["metadata"].get("namespace")
            shape = canonical([namespace, list(member.combination.each), _shape(member.environment, ())])
            groups[member.slot, shape].append(member)
        if len(groups) > len({member.slot for member in self.members}):
            advice = "{} is split, since its items differ in their generator, or in more than text."
            self.origin.remark(advice, self.metadata["name"])
        for members in groups.values():
            first = members[0]
            if len(members) == 1 and not first.combination.each:
                continue
            spec = self._spec(members)
            SetSpec.parse(spec, place=self.origin.place)
            namespace = first.environment["metadata"].get("namespace", "")
            name = unused(dns_label(self.metadata["name"]), {name for home, name in taken if home == namespace})
            taken.add((namespace, name))
            metadata = present(**self.metadata | {"name": name, "namespace": namespace})
            yield {"apiVersion": API_VERSION, "kind": SET, "metadata": metadata, "spec": spec}, members

    def _spec(self, members: list[Member]) -> Json:
        references = self.templates.references
        each, items = list(members[0].combination.each), _Items(members)
        bodies = [{key: member.environment[key] for key in ("metadata", "spec")} for member in members]
        template = replace_text(items.template(bodies, ()), lambda text: unmarked(text, references), place="")
        template["metadata"].pop("namespace", None)
        if items.columns:
            each.append({"list": items.rows()})
        if members[0].combination.is_preview:
            template["spec"].pop("adoptFrom", None)
        return {"each": each} | self.fields | {"template": template}


def pull_values(**names: str) -> Json:
    return {name: Unknown(f"each.pull.{own}") for name, own in names.items()}


def unmarked(text: str, references: Mapping[str, str]) -> str:
    return MARK.sub(lambda mark: f"{{{{ {references[mark[0]]} }}}}" if mark[0] in references else mark[0], text)


def _is_fixed(path: _Path) -> bool:
    return any(step in _FIXED for step in path) and "values" not in path


def _has_fixed_mark(value: Any, path: _Path) -> bool:
    if isinstance(value, dict):
        return any(MARK.search(key) or _has_fixed_mark(inner, (*path, key)) for key, inner in value.items())
    if isinstance(value, list):
        return any(_has_fixed_mark(inner, path) for inner in value)
    return _is_fixed(path) and bool(MARK.search(str(value)))


def _shape(value: Any, path: _Path) -> Any:
    if isinstance(value, dict):
        return {key: _shape(inner, (*path, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [_shape(inner, path) for inner in value]
    return {"": _KEPT.findall(value)} if isinstance(value, str) and not _is_fixed(path) else value


def _texts(values: Any, start: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items() if isinstance(values, dict) else ():
        name = start + re.sub(r"[^\w-]", "_", key, flags=re.ASCII)
        yield from [(name, str(value))] if type(value) in (str, int) else _texts(value, f"{name}_")


class _Items:
    """Finds the list for members of one shape. It keeps the input's own keys wherever they explain a difference."""

    def __init__(self, members: list[Member]) -> None:
        given = [dict(_texts(member.combination.values)) for member in members]
        columns = {key: [values.get(key, "") for values in given] for key in given[0]}
        self._given = {key: texts for key, texts in columns.items() if all(texts) and len(set(texts)) > 1}
        self._count = len(members)
        self.columns: dict[str, list[str]] = {}

    def rows(self) -> list[Json]:
        return [{key: texts[row] for key, texts in self.columns.items()} for row in range(self._count)]

    def template(self, values: list[Any], path: _Path) -> Any:
        first = values[0]
        if isinstance(first, dict):
            return {key: self.template([value[key] for value in values], (*path, key)) for key in first}
        if isinstance(first, list):
            return [self.template(list(items), path) for items in zip(*values, strict=True)]
        if not isinstance(first, str) or _is_fixed(path) or path == ("metadata", "namespace"):
            return first
        pieces = enumerate(zip(*map(_KEPT.split, values), strict=True))
        return "".join(texts[0] if index % 2 else self._piece(list(texts), path) for index, texts in pieces)

    def _piece(self, texts: list[str], path: _Path) -> str:
        if len(set(texts)) == 1:
            return texts[0]
        known = self.columns | self._given
        whole = [["", key, ""] for key, column in known.items() if column == texts]
        for parts in (*whole, *(self._explained(text, row) for row, text in enumerate(texts[:5]))):
            made = (
                "".join(known[part][row] if index % 2 else part for index, part in enumerate(parts))
                for row in range(self._count)
            )
            if list(made) == texts:
                self.columns |= {key: known[key] for key in parts[1::2]}
                return "".join(f"{{{{ each.item.{part} }}}}" if index % 2 else part for index, part in enumerate(parts))
        key = unused(re.sub(r"\W", "_", str(path[-1]), flags=re.ASCII) or "value", known, "_")
        self.columns[key] = texts
        return f"{{{{ each.item.{key} }}}}"

    def _explained(self, text: str, row: int) -> list[str]:
        """Text and keys in turn."""
        keys = {column[row]: key for key, column in reversed(self._given.items())}
        choices = "|".join(map(re.escape, sorted(keys, key=len, reverse=True)))
        parts = re.split(rf"(?<![A-Za-z0-9])({choices})(?![A-Za-z0-9])", text) if keys else [text]
        return [keys[part] if index % 2 else part for index, part in enumerate(parts)]
