"""A request to change one of an owner's objects: it is noted for its author's name, and a person may be warned."""

from dataclasses import replace

from reconciler.api import times
from reconciler.api.admission import ALLOW, AdmittedRequest, Answer
from reconciler.api.environment import EnvironmentSpec
from reconciler.api.names import CLI_FIELD_MANAGER, FIELD_MANAGER
from reconciler.api.objects import Owner
from reconciler.controllers.owner.guidance import can_capture, declared_at, snooze_command
from reconciler.controllers.owner.state import OwnerState
from reconciler.controllers.owner.writes import AdmittedWrite, replicas_of
from reconciler.masking import printable
from reconciler.plan import foresight, tracking
from reconciler.plan.case import Case
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.snapshot import MADE_BY_A_SCRIPT
from reconciler.report.environment import addressed
from reconciler.report.notice import cut

# The API server cuts each warning to this once all of a response's together are long.
_WARNING_LENGTH = 256


def review(state: OwnerState, request: AdmittedRequest) -> Answer:
    """The write waits for this, so it makes no request and does not take the owner's lock."""
    tracker, resource, key = state.tracker, state.resource, request.key
    declared, owner = tracker.baseline.objects.get(key), tracker.baseline.owner or state.owner
    if declared is None or (body := request.old or request.new) is None:
        return ALLOW
    # A tenant can list any object in its record, and must get no say in what is not its own.
    is_ours = tracker.bears_label(key) if request.subresource else tracking.has_label(body, owner)
    is_our_cli = resource.is_suspended and request.manager in (FIELD_MANAGER, CLI_FIELD_MANAGER)
    if is_our_cli or not (is_ours or tracker.has_read(key)):
        return ALLOW
    if (write := AdmittedWrite.of(request, None if request.old else declared.body())) is None:
        return ALLOW
    if resource.is_suspended and request.has_preconditions:  # The CLI's prune. If it is drift, it is still named.
        write = replace(write, by_person=False)
    spec, answer = resource.spec, ALLOW
    is_guarded = spec and spec.drift.on_edit != "allow" and not (resource.is_observing or resource.is_being_deleted)
    try:
        if spec and is_guarded and is_ours and write.by_person:
            answer = _answer(state, spec, declared, request, write)
    finally:
        if not answer.denial:
            tracker.authorship.writes.add(key, write)
    return answer


def _answer(
    state: OwnerState, spec: EnvironmentSpec, declared: Declared, request: AdmittedRequest, write: AdmittedWrite
) -> Answer:
    baseline, key, now = state.tracker.baseline, request.key, state.services.clock.now()
    # The spec is ahead of the baseline, and a snooze has to work as soon as it is set.
    policy = replace(baseline.policy, drift=spec.drift, snoozes=tuple(spec.requests.snoozes))
    case = Case(baseline.owner or state.owner, declared, declared, request.new, policy, now)
    autoscaler, snoozed = state.tracker.autoscaler_of(key), request.new or request.old
    if request.subresource and request.new:
        snoozed = state.tracker.as_snoozed(key)
        verdict = foresight.of_scale(
            replace(case, live=snoozed), replicas_of(request.new), write.manager or "kubectl", autoscaler
        )
    elif write.deletes and state.tracker.completions.has_completed(key):
        verdict = None
    else:
        verdict = foresight.of_write(case, write.paths, autoscaler)
    if verdict is None:
        return ALLOW
    is_let_through = state.resource.is_suspended or policy.snoozed_until(key, snoozed, now)
    is_denied = spec.drift.on_edit == "deny" and not is_let_through
    heals = policy.mode_of(declared.body()) == "heal" and not _is_never_healed(state, verdict)
    fate = "It is refused, since drift.onEdit is deny." if is_denied else _fate(state, verdict, heals=heals)
    stays = not is_denied and bool(is_let_through or not heals)
    place = declared_at(spec, verdict) if state.owner.kind == "Environment" else None
    origin = place.file if place and place.file not in (None, declared.origin.file) else declared.origin
    lines = [
        f"{key} comes from {origin} in the {state.owner.kind} {state.owner}.",
        f"This {'deletion' if write.deletes else 'edit'} is drift. {fate}",
        _how_to_keep(state.owner, verdict, captures=stays and can_capture(spec, verdict)),
        *([] if verdict.snoozed_until else [f"For a hot fix, first run: {snooze_command(state.owner, key)}"]),
    ]
    lines = [cut(printable(state.masker.text(line)).replace("\t", " "), _WARNING_LENGTH) for line in lines]
    return Answer(denial="\n".join(lines)) if is_denied else Answer(warnings=tuple(lines))


def _is_never_healed(state: OwnerState, verdict: Verdict) -> bool:
    may_have_run = verdict.state == "missing" and state.tracker.completions.may_have_completed(verdict.key)
    return may_have_run or verdict.declared.origin == MADE_BY_A_SCRIPT


def _fate(state: OwnerState, verdict: Verdict, *, heals: bool) -> str:
    if verdict.snoozed_until:
        then = "reported and undone" if heals else "reported"
        return f"It is snoozed until {times.stamp(verdict.snoozed_until)}, and will then be {then}."
    if heals and state.resource.is_suspended:
        return f"It will be reported, and undone once the {state.owner.kind} is resumed."
    if heals and state.gate.allows("heal"):
        return "It will be reported and undone."
    return "It will be reported, and stays until someone runs reconciler sync or its manifest changes."


def _how_to_keep(owner: Owner, verdict: Verdict, *, captures: bool) -> str:
    if owner.kind == "EnvironmentSet":
        return "To keep it, make the same change in the set's template, or to its items."
    if owner.kind != "Environment":
        return "To keep it, make the same change in the Template."
    if verdict.state == "missing":
        return "To keep it, remove the object from Git."
    capture = f". This writes the patch, in a clone: reconciler capture {addressed(owner)}" if captures else "."
    return f"To keep it, commit it to Git{capture}"
