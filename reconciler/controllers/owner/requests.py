"""What somebody asked of an owner by writing its spec or an Approval, as entries of the change log."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from reconciler.api import times
from reconciler.api.changes import ChangeEntry
from reconciler.api.names import FIELD_MANAGER
from reconciler.api.objects import Json, dig, digest, maps_in
from reconciler.api.status import EnvironmentStatus, PendingPlan
from reconciler.controllers.owner.pauses import was_suspended
from reconciler.kube.client import WINDOW_OVERRIDES
from reconciler.plan.ownership import Ownership
from reconciler.plan.paths import spell

_REQUESTS = ("suspend", "suspendReason", "suspendUntil", "stopped", "requests")


class _Request(NamedTuple):
    action: str
    message: str
    path: tuple[str, ...] = ()
    """Of the field that it has set. The server records no manager for a removal."""
    reason: str | None = None
    manager: str | None = None


def in_spec(before: Json | None, live: Json, user: str | None) -> list[ChangeEntry]:
    """`before` is the spec that was known, and None for a new owner. A second daemon would give the same ids."""
    spec, metadata, ownership = live.get("spec") or {}, live["metadata"], Ownership.of(live)
    requests = [_Request("create", "Created.", ("source",))] if before is None else list(_settings(before, spec))
    entries = []
    for request in (*requests, *_pauses(before or {}, spec), *_snoozes(before or {}, spec)):
        claims = ownership.at(("spec", *request.path)).claims if request.path else []
        managers = {claimant.name for claimant, _ in claims}
        entries.append(
            ChangeEntry(
                id=digest(metadata["uid"], metadata["generation"], request.action, request.message)[:16],
                action=request.action,
                user=user,
                manager=managers.pop() if len(managers) == 1 else request.manager,
                reason=request.reason or None,
                message=request.message,
            )
        )
    return entries


def unseen(status: EnvironmentStatus, live: Json, user: str | None) -> list[ChangeEntry]:
    """What was written before this daemon first saw the owner. Only its status tells how the spec was."""
    generation, spec = live["metadata"]["generation"], live.get("spec") or {}
    if status.observed_generation is None:
        return in_spec(None, live, user if generation == 1 else None)
    if status.observed_generation == generation:
        return []
    known = {times.parse_stamp(snooze.until) for snooze in status.snoozes}
    requests = {
        "sync": {"id": status.requests.sync},
        "rollback": (dig(spec, "requests", "rollback") or {}) | {"to": status.requests.rollback},
        "snoozes": [snooze for snooze in _in_force(spec) if times.parse_stamp(snooze["until"]) in known],
    }
    before = spec | {"suspend": was_suspended(status, live), "requests": requests}
    unknown = ChangeEntry(
        id=digest(live["metadata"]["uid"], generation)[:16],
        action="configure",
        message="The spec was changed while no daemon was watching.",
    )
    return in_spec(before, live, None) or [unknown]


def approval(live: Json, pending: PendingPlan | None, user: str | None) -> ChangeEntry:
    """Whatever the Approval itself says of who made it, anyone could have typed."""
    metadata, plan_id = live["metadata"], live["spec"]["plan"]
    plan = pending if pending and pending.id == plan_id else None
    what = "Override of the closed window for plan" if live["kind"] == WINDOW_OVERRIDES.kind else "Plan"
    return ChangeEntry(
        id=digest(metadata["uid"], metadata["generation"])[:16],
        time=metadata["creationTimestamp"] if metadata["generation"] == 1 else times.stamp(),
        action="approve",
        user=user,
        manager=next((entry.get("manager") for entry in metadata.get("managedFields") or ()), None),
        revision=plan.revision if plan else None,
        reason=live["spec"].get("reason"),
        message=f"{what} {plan_id}: {plan.summary}" if plan else f"{what} {plan_id}, which was not waiting",
    )


def _settings(before: Json, spec: Json) -> Iterator[_Request]:
    """Without values, since a variable may be secret."""
    paths = [path for path in _differences(before, spec) if path[0] not in _REQUESTS]
    if paths:
        yield _Request("configure", "Changed " + ", ".join(spell(("spec", *path)) for path in paths) + ".", paths[0])


def _differences(before: Json, after: Json) -> Iterator[tuple[str, ...]]:
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
            yield from ((name, *path) for path in _differences(old or {}, new or {}))
        elif old != new:
            yield (name,)


def _pauses(before: Json, spec: Json) -> Iterator[_Request]:
    def moved(*path: str) -> tuple[bool, Any]:
        return (dig(before, *path) or None) != (value := dig(spec, *path) or None), value

    (is_switched, is_suspended), (is_reworded, reason) = moved("suspend"), moved("suspendReason")
    is_retimed, end = moved("suspendUntil")
    if is_suspended and (is_switched or is_reworded or is_retimed):
        path = ("suspend",) if is_switched else ("suspendReason",) if is_reworded else ("suspendUntil",)
        yield _Request(
            "suspend", f"Applies, heals and prunes are stopped{f' until {end}' if end else ''}.", path, reason
        )
    elif is_switched:
        due = times.parse_stamp(before.get("suspendUntil"))
        if due and due <= times.now():
            yield _Request("resume", f"The suspension has reached its end, {times.stamp(due)}.", manager=FIELD_MANAGER)
        else:
            yield _Request("resume", "The suspension has ended.")
    (is_moved, number), (is_narrowed, component) = (moved("requests", "rollback", name) for name in ("to", "component"))
    if number and (is_moved or is_narrowed):
        message = f"Back to revision {number}" + (f", only {component}." if component else ".")
        field = ("requests", "rollback", "to" if is_moved else "component")
        yield _Request("rollback", message, field, dig(spec, "requests", "rollback", "reason"))
    elif is_moved:
        yield _Request("resume", "The rollback has ended.")
    match moved("stopped"):
        case True, None:
            yield _Request("start", "The workloads are brought back.")
        case True, _:
            yield _Request("stop", "The workloads are scaled to zero.", ("stopped",))
    if all(moved("requests", "sync", "id")):
        yield _Request("sync", "Fetch, retry and undo drift now.", ("requests", "sync", "id"))


def _snoozes(before: Json, spec: Json) -> Iterator[_Request]:
    old, new = _in_force(before), _in_force(spec)
    for snooze in (snooze for snooze in new if snooze not in old):
        message = f"No heal and no alert for {_subject(snooze)} until {snooze['until']}."
        yield _Request("snooze", message, ("requests", "snoozes"), snooze.get("reason"))
    for subject in sorted(set(map(_subject, old)) - set(map(_subject, new))):
        yield _Request("unsnooze", f"The snooze of {subject} was ended early.", ("requests", "snoozes"))


def _in_force(spec: Json) -> list[Json]:
    snoozes = maps_in(dig(spec, "requests", "snoozes"))
    return [snooze for snooze in snoozes if (end := times.parse_stamp(snooze.get("until"))) and end > times.now()]


def _subject(snooze: Json) -> str:
    name = "/".join(filter(None, (snooze.get("namespace"), snooze.get("name"))))
    return " ".join(filter(None, (snooze.get("kind"), name))) or "everything"
