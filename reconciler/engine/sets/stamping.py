"""The Environment that each item should have. An item that cannot have one fails alone."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from reconciler.api.environment import SpecHolder
from reconciler.api.environment_set import EnvironmentTemplate, SetSpec
from reconciler.api.model import seconds
from reconciler.api.names import API_VERSION, ITEM_ANNOTATION, MAIN_COMPONENT, SET_LABEL
from reconciler.api.objects import Json, Manifest, Origin, Owner, canonical, digest, maps_in
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredComponent, DesiredState
from reconciler.engine.releases import content_digest
from reconciler.engine.sets import pulls
from reconciler.engine.sets.generators import combinations, listings_of
from reconciler.engine.sets.items import Inputs, Item, labels_on
from reconciler.engine.sets.template import filled
from reconciler.errors import InvalidInputError, ReconcilerError, drop_frames
from reconciler.plan.declare import Destination, declare
from reconciler.plan.model import Declared
from reconciler.record.model import Record, Release, Traits

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_LABEL_VALUE_LENGTH = 63


class NameCollisionError(InvalidInputError):
    reason = "NameCollision"


@dataclass(frozen=True)
class Child:
    """One item's Environment. It has either `declared` or an `error`."""

    labels: tuple[str, ...]
    name: str | None = None
    """None if not even that is known."""
    declared: Declared | None = None
    error: ReconcilerError | None = None

    @property
    def title(self) -> str:
        return ", ".join(self.labels)

    def failed(self, error: ReconcilerError) -> Self:
        drop_frames(error)
        return replace(self, declared=None, error=error)


@dataclass(frozen=True)
class StampedSet:
    children: tuple[Child, ...] = ()
    ended: frozenset[str] = frozenset()
    revision: str | None = None
    subject: str | None = None

    @property
    def failures(self) -> list[Child]:
        return [child for child in self.children if child.error]

    @property
    def errors(self) -> list[ReconcilerError]:
        return [_about(child.title, child.error) for child in self.children if child.error]

    def refusing(self, errors: Mapping[Declared, ReconcilerError]) -> Self:
        children = (
            child.failed(error) if child.declared and (error := errors.get(child.declared)) else child
            for child in self.children
        )
        return replace(self, children=tuple(children)) if errors else self

    def spared(self, recorded: Iterable[Declared]) -> list[Declared]:
        """The Environments of the items that fail. A broken file may no longer tell its Environment's name."""
        failures, wanted = self.failures, {child.name for child in self.children if child.declared}
        names, labels = {child.name for child in failures}, {child.labels for child in failures}
        others = (declared for declared in recorded if failures and declared.key.name not in wanted)
        return [declared for declared in others if declared.key.name in names or labels_on(declared.body()) in labels]

    def desired(self, context: Context, record: Record) -> DesiredState:
        wanted = (child.declared for child in self.children if child.declared)
        objects = tuple(sorted([*wanted, *self.spared(record.objects.values())], key=lambda declared: declared.key))
        whole = content_digest(objects)
        inputs = digest(whole, sorted(self.ended), list(map(str, self.errors)))
        release, timeout = Release(MAIN_COMPONENT, inputs, whole, objects), seconds(context.spec.timeout)
        component = DesiredComponent(MAIN_COMPONENT, "apply", Traits(), True, timeout, release=release)
        return DesiredState({MAIN_COMPONENT: component}, self.revision, self.subject)


@dataclass
class Stamper:
    """For one spec. It stamps only the items that have changed since its last call."""

    owner: Owner
    spec: SetSpec
    _children: dict[str, Child] = field(default_factory=dict)

    def stamped(self, inputs: Inputs) -> StampedSet:
        listings, before = listings_of(inputs, self.spec), self._children
        children, self._children = [], {}
        for items in combinations(listings):
            key = repr(items)
            self._children[key] = child = before.get(key) or stamp(self.owner, self.spec.template, items)
            children.append(child)
        ended = frozenset[str]().union(*(listing.ended for listing in listings))
        first = next((listing for listing in listings if listing.revision), listings[0])
        if any(generator.pull_requests for generator in self.spec.each):
            children = _without_conflicts(children, inputs.known.values())
        return StampedSet(_without_collisions(children), ended, first.revision, first.subject)


def stamp(owner: Owner, template: EnvironmentTemplate, items: tuple[Item, ...]) -> Child:
    child = Child(tuple(item.label for item in items))
    if error := next((item.error for item in items if item.error), None):
        return child.failed(error)
    values: Json = {}
    for root, inner in (pair for item in items for pair in item.values.items()):
        values[root] = values.get(root, {}) | inner
    try:
        child = replace(child, name=_name(template, values))
        body = _body(owner, template, values, child)
        for adjust in (item.adjust for item in items if item.adjust):
            adjust(body)
        SpecHolder.parse({"spec": body["spec"]})
        destination = Destination(owner, MAIN_COMPONENT, owner.namespace, False, lambda *_: True)
        (declared,) = declare([Manifest(body, Origin(child.title))], destination)
    except ReconcilerError as invalid:
        return child.failed(invalid)
    return replace(child, declared=declared)


def _name(template: EnvironmentTemplate, values: Json) -> str:
    name: str = filled(template.metadata.name, values)
    if not _NAME.fullmatch(name):
        advice = "Use up to 63 lower-case letters, digits and dashes"
        raise InvalidInputError(f"{name[:100]!r} is not a valid name for an Environment. {advice}")
    return name


def _body(owner: Owner, template: EnvironmentTemplate, values: Json, child: Child) -> Json:
    own_label = {SET_LABEL: owner.name} if len(owner.name) <= _LABEL_VALUE_LENGTH else {}
    metadata = {
        "name": child.name,
        "labels": filled(template.metadata.labels, values) | own_label,
        "annotations": filled(template.metadata.annotations, values)
        | {ITEM_ANNOTATION: canonical(child.labels).decode()},
    }
    substitutes = any(component.get("substitute") for component in maps_in(template.spec.get("components")))
    spec = filled(template.spec, values, substitutes=substitutes)
    return {"apiVersion": API_VERSION, "kind": "Environment", "metadata": metadata, "spec": spec}


def _without_conflicts(children: list[Child], recorded: Iterable[Declared]) -> list[Child]:
    """The newcomer fails with no name, so that it neither spoils the preview that has the name nor keeps it alive."""
    refused = pulls.conflicts((child.declared for child in children if child.declared), recorded)
    return [
        replace(child.failed(refused[child.declared]), name=None)
        if child.declared and child.declared in refused
        else child
        for child in children
    ]


def _without_collisions(children: list[Child]) -> tuple[Child, ...]:
    """Neither gets the name, since the order of items says nothing about which is meant."""
    by_name: dict[str | None, list[Child]] = {}
    for child in children:
        by_name.setdefault(child.name, []).append(child)

    def checked(child: Child) -> Child:
        if child.name is None or len(rivals := by_name[child.name]) == 1:
            return child
        other = rivals[1] if rivals[0] is child else rivals[0]
        advice = "Make template.metadata.name differ from item to item"
        return child.failed(NameCollisionError(f"{other.title} gives the name {child.name} too. {advice}"))

    return tuple(map(checked, children))


def _about(title: str, error: ReconcilerError) -> ReconcilerError:
    """With the item in front, once."""
    named = ReconcilerError(str(error).removeprefix(f"{title}: "), place=title)
    named.reason, named.retryable = error.reason, error.retryable
    return named
