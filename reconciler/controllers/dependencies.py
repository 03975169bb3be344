"""`dependsOn` between Environments. It holds back what is new, and never a heal or a rollout that has begun."""

from collections.abc import Callable
from dataclasses import replace

from reconciler.api.objects import Json, dig, maps_in
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredComponent, DesiredState
from reconciler.engine.proposal import is_applied
from reconciler.errors import InvalidInputError, MissingReferenceError, UnknownKindError
from reconciler.record.model import Record
from reconciler.source.repositories import identity

ReadEnvironment = Callable[[str], Json | None]
"""By name, in the namespace of the one that depends on it."""

# What a dependency may be about to mend.
_LACKS = (UnknownKindError.reason, MissingReferenceError.reason)


def after_dependencies(read: ReadEnvironment, context: Context, desired: DesiredState, record: Record) -> DesiredState:
    """They are read only while there is something to apply, so a poll that finds nothing new costs nothing more."""
    new = [component for component in desired.components.values() if _is_new(component, record)]
    if not (context.spec.depends_on and new) or desired.rollback_to:
        return desired
    for name in context.spec.depends_on:
        if obstacle := _obstacle(read(name), context, desired):
            _refuse_a_cycle(read, [context.owner.name, name], set())
            waits_for = f"waits for the Environment {name}, which {obstacle}"
            held = {
                component.name: replace(component, release=None, error=None, waits_for=waits_for) for component in new
            }
            return replace(desired, components=desired.components | held)
    return desired


def _is_new(component: DesiredComponent, record: Record) -> bool:
    if component.action != "apply" or component.waits_for:
        return False
    if component.error or component.release is None:
        return component.error is not None and component.error.reason in _LACKS
    rollout = record.rollouts.get(component.name)
    return not is_applied(component, record) and not (rollout and rollout.release.digest == component.release.digest)


def _obstacle(other: Json | None, context: Context, desired: DesiredState) -> str | None:
    if other is None:
        return "does not exist"
    conditions = {condition["type"]: condition for condition in maps_in(dig(other, "status", "conditions"))}
    synced, healthy = (conditions.get(name, {}) for name in ("Synced", "Healthy"))
    if dig(other, "status", "observedGeneration") != other["metadata"]["generation"]:
        return "is not reconciled yet"
    # In a migration, the old tool may still deploy what is only observed here.
    is_observed = synced.get("reason") == "Observing"
    if not is_observed and (synced.get("status") != "True" or synced.get("reason") in ("TornDown", "Stopped")):
        return f"is not applied ({synced.get('reason', 'Unknown')})"
    if not is_observed and _lags(other, context, desired):
        return "is at another commit"
    components = maps_in(dig(other, "spec", "components"))
    is_awaited = not components or any(component.get("wait", True) for component in components)
    if is_awaited and healthy.get("status") != "True" and healthy.get("reason") != "NothingApplied":
        return "is not healthy"
    return None


def _lags(other: Json, context: Context, desired: DesiredState) -> bool:
    """One commit may change both, and the other may not have seen it yet."""
    own, theirs = context.spec.source, dig(other, "spec", "source") or {}
    if own is None or (identity(own.repo), own.ref) != (identity(theirs.get("repo", "")), theirs.get("ref", "HEAD")):
        return False
    revision = dig(other, "status", "appliedRevision")
    return bool(revision and desired.revision) and revision != desired.revision


def _refuse_a_cycle(read: ReadEnvironment, chain: list[str], seen: set[str]) -> None:
    if chain[-1] == chain[0]:
        raise InvalidInputError(f"Environments depend on each other: {' -> '.join(chain)}", place="dependsOn")
    if chain[-1] not in seen:
        seen.add(chain[-1])
        for name in dig(read(chain[-1]), "spec", "dependsOn") or ():
            _refuse_a_cycle(read, [*chain, name], seen)
