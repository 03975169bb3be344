"""Which part of a plan has to wait for a person, and the id by which they approve exactly that."""

import hmac
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from reconciler.api.objects import canonical
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState
from reconciler.engine.releases import content_digest
from reconciler.engine.risks import deletion_risk
from reconciler.engine.runs.approval import PendingRun, approved_deletions
from reconciler.plan.model import Change, RunChange, Verdict
from reconciler.plan.plan import Plan, listing_order
from reconciler.plan.rollout_order import HookTrigger, hooks_run_by
from reconciler.record.model import Record


@dataclass(frozen=True)
class Held:
    components: frozenset[str] = frozenset()
    deletions: bool = False
    plan: Plan | None = None
    """What an approval would set going."""
    yields_to_delete: bool = False
    """Deleting the owner is approval enough."""
    desired_once_approved: DesiredState | None = None
    """Set if the proposal's own stands only while the plan waits."""


def held(
    context: Context,
    desired: DesiredState,
    record: Record,
    plan: Plan,
    starts: Mapping[str, HookTrigger | None],
    objects: list[Verdict],
    removals: list[Verdict],
    pending_runs: Mapping[str, PendingRun],
    destroys: list[RunChange],
    move: str,
) -> Held:
    approved, objects = approved_deletions(desired, record), sorted(objects, key=listing_order)
    prunes = [verdict for verdict in removals if verdict.writes and verdict.key not in approved]
    new_destroys = [change for change in destroys if change.key not in approved]
    deletions: list[Change] = [*prunes, *new_destroys]
    from_git = [
        verdict
        for verdict in objects
        if verdict.state != "orphaned" and (verdict.state or verdict.adoptable)
        if record.objects.get(verdict.key) != verdict.declared
    ]
    reasons = _reasons_by_component(desired, record, starts, pending_runs)
    losing = sorted({verdict.declared.component for verdict in deletions} & reasons.keys())
    approval_reason = deletion_risk(prunes, new_destroys, context, desired, record)
    approval_reason = approval_reason or next((reasons[name] for name in losing), "")
    snoozed = next((verdict for verdict in (*from_git, *deletions) if verdict.snoozed_until), None)
    reason = move or approval_reason or (f"it touches {snoozed.key}, which is snoozed" if snoozed else "")
    busy = {verdict.declared.component for verdict in from_git}
    asked = {
        name
        for name, pending_run in pending_runs.items()
        if pending_run.is_manual or pending_run.approval_reason or (reason and not pending_run.plan)
    }
    asked |= reasons.keys() & pending_runs.keys()
    components = {name for name in asked if not pending_runs[name].is_heal}
    for name, trigger in starts.items():
        component = desired.components[name]
        hooks, done = component.release.hooks if component.release else (), record.releases.get(name)
        # A delete hook runs much later, and perhaps with no plan, so it is approved when it changes.
        new_hooks = bool(trigger and hooks) and set(hooks) != set(done.hooks if done else ())
        has_effect = name in busy or new_hooks or bool(hooks_run_by(trigger, hooks))
        is_manual = reason or name in reasons or not component.auto_approve
        has_effect = has_effect or (name in reasons and bool(trigger))
        if components.intersection(component.traits.depends_on) or (has_effect and is_manual):
            components.add(name)
    holds_deletions = bool(deletions) and bool(reason or components or _any_manual(context, desired, deletions))
    components |= asked
    if not (components or holds_deletions or move):
        return Held()
    if holds_deletions:  # Or a release that only drops objects would count as applied while they are still there.
        components |= {verdict.declared.component for verdict in deletions} & starts.keys()
    shown: list[Change] = [verdict for verdict in from_git if verdict.declared.component in (*components, "")]
    shown += deletions * holds_deletions
    shown += [verdict for name in sorted(components & pending_runs.keys()) for verdict in pending_runs[name].verdicts]
    reason = reason or next((reasons[name] for name in sorted(components & reasons.keys())), "")
    reason = reason or next(
        (pending_runs[name].approval_reason for name in sorted(asked) if pending_runs[name].approval_reason), ""
    )
    unchanged = (verdict for verdict in objects if record.objects.get(verdict.key) == verdict.declared)
    shown += [verdict for verdict in unchanged if verdict.state == "modified" and holds_deletions]
    shown += [verdict for verdict in objects if verdict.note and not verdict.state and not verdict.adoptable]
    plans = {
        name: pending_run.plan.digest
        for name, pending_run in pending_runs.items()
        if pending_run.plan and name in components
    }
    leaving = [*(verdict for verdict in removals if verdict.writes or not verdict.note), *destroys]
    identity = _id(context, desired, record, components, leaving if holds_deletions else [], plans)
    return Held(
        frozenset(components),
        holds_deletions,
        replace(plan, verdicts=tuple(shown), id=identity, approval_reason=reason, risky_deletion=bool(approval_reason)),
        yields_to_delete=not plan.asks_for_confirmation,
    )


def _reasons_by_component(
    desired: DesiredState, record: Record, starts: Container[str], pending_runs: Mapping[str, PendingRun]
) -> dict[str, str]:
    """For each release that nobody is known to have asked for, why. A module's plan comes only after its start."""
    return {
        release.component: release.approval_reason
        for release in (() if desired.rollback_to else desired.releases)
        if release.approval_reason
        and (
            (pending_run := pending_runs.get(release.component)) and pending_run.verdicts
            if release.recipe
            else release.component in starts
        )
        if (done := record.releases.get(release.component)) is None or done.digest != release.digest
    }


def _any_manual(context: Context, desired: DesiredState, deletions: list[Change]) -> bool:
    components = [desired.components.get(name) for name in {verdict.declared.component for verdict in deletions}]
    return not all(component.auto_approve if component else context.spec.auto_approve for component in components)


def _id(
    context: Context,
    desired: DesiredState,
    record: Record,
    components: set[str],
    leaving: list[Change],
    plans: Mapping[str, str],
) -> str:
    """Nothing live goes into it, so that a heal does not void an approval."""
    wanted = {release.component: release.digest for release in desired.releases if release.component in components}
    wanted |= plans
    applied = content_digest(declared for declared in record.objects.values() if declared.component in components)
    deleted = sorted(list(change.key) for change in leaving)
    facts = canonical([context.owner.spelled_out, context.spec.target.to_json(), wanted, applied, deleted])
    return hmac.digest(record.key.encode(), facts, "sha256").hex()[:16]
