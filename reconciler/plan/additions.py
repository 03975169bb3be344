"""Additions that are drift though no manual tool made them: a client's, and those that raise privilege.

A client is a library or a deploy tool under its default name. It may have deployed the object before we did, and
what it left then stays.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.api.objects import Json
from reconciler.plan.accepted import fingerprint_of
from reconciler.plan.case import Case
from reconciler.plan.estimate import holds_default
from reconciler.plan.ownership import Manager, Ownership
from reconciler.plan.paths import ABSENT, FieldPath, ItemKey, child, key_of, value_at
from reconciler.plan.policy import is_deployer, matches_any
from reconciler.plan.privilege import raises_privilege

_DEPLOYERS_MARKS = ("meta.helm.sh/*", "helm.sh/chart", "app.kubernetes.io/managed-by", "pulumi.com/*")
# Controllers that are built on a client library write these, and removing them would skip or start a clean-up.
_LIFECYCLE = (("metadata", "finalizers"), ("metadata", "ownerReferences"))


class Additions(NamedTuple):
    unwanted: tuple[FieldPath, ...] = ()
    inherited: frozenset[str] = frozenset()
    """The fingerprints of each client, and of what it wrote before we came."""


class _Addition(NamedTuple):
    path: FieldPath
    value: Any
    owners: Ownership

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.path, None if isinstance(self.path[-1], ItemKey) else self.value)


def additions_to(live: Json, declared: Json, case: Case, *, adoptable: bool) -> Additions:
    policy, owners = case.policy, Ownership.of(live)
    others = (one for one, _ in owners.claims if not one.is_ours)
    suspects = [one for one in others if not (policy.is_trusted(one) or policy.is_manual(one))]
    if not suspects:
        return Additions()
    walk = _Walk({one.name for one in suspects})
    found = [one for one in walk.below((), live, declared, owners) if not _is_filled_in(one.path, declared)]
    known, clients = policy.accepted.get(case.declared.key, ()), list(filter(policy.is_client, suspects))
    inherited = {fingerprint_of((one.name,)) for one in clients}
    met = {one.name for one in clients if fingerprint_of((one.name,)) in known}
    if policy.drift.mode == "observe":
        first = {one for one in clients if one.name in walk.deployers or is_deployer(one)}
    else:
        first = {one for one in clients if adoptable or (one.name not in met and _wrote_before_us(one, owners))}
    unwanted = []
    for one in found:
        if raises_privilege(case.declared.key, one.path, one.value) and not one.owners.any(policy.is_trusted):
            unwanted.append(one.path)
        elif clients and _is_a_clients(one, case):
            came_first = one.owners.any(first.__contains__)
            if (came_first or one.owners.any_named(met)) and holds_default(one.path, value_at(live, one.path[:-1])):
                continue
            if came_first or one.fingerprint in known:
                inherited.add(one.fingerprint)
            else:
                unwanted.append(one.path)
    return Additions(tuple(unwanted), frozenset(inherited))


@dataclass(frozen=True, slots=True)
class _Walk:
    managers: set[str]
    deployers: set[str] = field(default_factory=set)
    """Those that were seen to hold a declared value."""

    def below(self, path: FieldPath, live: Any, declared: Any, owners: Ownership) -> Iterator[_Addition]:
        if not owners.any_named(self.managers):
            return
        if owners.is_leaf or live == declared:
            if declared is ABSENT:
                yield _Addition(path, live, owners)
            else:
                self.deployers.update(manager.name for manager, _ in owners.claims)
        elif isinstance(live, dict):
            key_fields = path[-1].names if path and isinstance(path[-1], ItemKey) else ()
            for name, value in live.items():
                if name not in key_fields:
                    yield from self.below((*path, name), value, child(declared, name), owners.child(name))
        elif isinstance(live, list) and (names := owners.item_key_names) is not None:
            for item in live:
                key = key_of(item, names)
                wanted, inner = child(declared, key), owners.child(key)
                if names and wanted is ABSENT and (creators := inner.creators).any_named(self.managers):
                    yield _Addition((*path, key), creators.written(item), creators)
                yield from self.below((*path, key), item, wanted, inner)


def _is_a_clients(addition: _Addition, case: Case) -> bool:
    path, owners = addition.path, addition.owners
    is_mark = path[-2:-1] in (("labels",), ("annotations",)) and matches_any(str(path[-1]), _DEPLOYERS_MARKS)
    is_spared = is_mark or path[:2] in _LIFECYCLE or path[-1] == "caBundle"
    return not is_spared and owners.any(case.policy.is_client) and not owners.any(case.policy.is_controller)


def _is_filled_in(path: FieldPath, declared: Json) -> bool:
    return path[0] == "status" or (path[0] == "rules" and "aggregationRule" in declared)


def _wrote_before_us(client: Manager, owners: Ownership) -> bool:
    """For a client that the record does not know. Times are in whole seconds, so a tie takes other proof."""
    ours = next((manager.time for manager, _ in owners.claims if manager.is_our_apply), None)
    if not (ours and client.time):
        return False
    return client.time < ours or (client.time == ours and client.name in owners.predecessors())
