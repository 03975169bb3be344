"""Which part of a plan has to wait for a person, and the id by which they approve exactly that."""

import hmac
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from reconciler.api.objects import canonical
from reconciler.engine.context import Context
from reconciler.engine.doubts import doubt_about
from reconciler.engine.goal import Goal
from reconciler.engine.releases import content_digest
from reconciler.engine.runs.consent import Ask, approved_deletions
from reconciler.engine.runs.verdicts import is_about_a_run
from reconciler.plan.model import Verdict
from reconciler.plan.plan import Plan
from reconciler.plan.rollout_order import Event, hooks_run_by
from reconciler.record.model import Record


@dataclass(frozen=True)
class Held:
    components: frozenset[str] = frozenset()
    deletions: bool = False
    plan: Plan | None = None
    """What an approval would set going."""


def held(
    context: Context,
    goal: Goal,
    record: Record,
    plan: Plan,
    starts: Mapping[str, Event | None],
    removals: list[Verdict],
    asks: Mapping[str, Ask],
) -> Held:
    approved = approved_deletions(goal, record)
    deletions = [verdict for verdict in removals if verdict.writes and verdict.key not in approved]
    from_git = [
        verdict
        for verdict in plan.verdicts
        if verdict.state != "orphaned" and (verdict.state or verdict.adoptable)
        if record.objects.get(verdict.key) != verdict.declared and not is_about_a_run(verdict.key)
    ]
    doubted = _doubted(goal, record, starts, asks)
    losing = sorted({verdict.declared.component for verdict in deletions} & doubted.keys())
    doubt = doubt_about(deletions, context, goal, record) or next((doubted[name] for name in losing), "")
    snoozed = next((verdict for verdict in (*from_git, *deletions) if verdict.snoozed_until), None)
    reason = context.move or doubt or (f"it touches {snoozed.key}, which is snoozed" if snoozed else "")
    busy = {verdict.declared.component for verdict in from_git}
    asked = {name for name, ask in asks.items() if ask.is_manual or ask.doubt or (reason and not ask.plan)}
    asked |= doubted.keys() & asks.keys()
    components = {name for name in asked if not asks[name].is_heal}
    for name, event in starts.items():
        aim = goal.aims[name]
        hooks, done = aim.release.hooks if aim.release else (), record.releases.get(name)
        # A delete hook runs much later, and perhaps with no plan, so it is approved when it changes.
        new_hooks = bool(event and hooks) and set(hooks) != set(done.hooks if done else ())
        has_effect = name in busy or new_hooks or bool(hooks_run_by(event, hooks))
        is_manual = reason or name in doubted or not aim.auto_approve
        has_effect = has_effect or (name in doubted and bool(event))
        if components.intersection(aim.traits.depends_on) or (has_effect and is_manual):
            components.add(name)
    holds_deletions = bool(deletions) and bool(reason or components or _any_manual(context, goal, deletions))
    components |= asked
    if not (components or holds_deletions or context.move):
        return Held()
    if holds_deletions:  # Or a release that only drops objects would count as applied while they are still there.
        components |= {verdict.declared.component for verdict in deletions} & starts.keys()
    shown = [
        verdict for verdict in from_git if verdict.declared.component in (*components, "")
    ] + deletions * holds_deletions
    shown += [verdict for name in sorted(components & asks.keys()) for verdict in asks[name].verdicts]
    reason = reason or next((doubted[name] for name in sorted(components & doubted.keys())), "")
    reason = reason or next((asks[name].doubt for name in sorted(asked) if asks[name].doubt), "")
    unchanged = (verdict for verdict in plan.verdicts if record.objects.get(verdict.key) == verdict.declared)
    shown += [verdict for verdict in unchanged if verdict.state == "modified" and holds_deletions]
    shown += [verdict for verdict in plan.verdicts if verdict.note and not verdict.state and not verdict.adoptable]
    plans = {name: ask.plan.digest for name, ask in asks.items() if ask.plan and name in components}
    identity = _id(context, goal, record, components, removals if holds_deletions else [], plans)
    return Held(
        frozenset(components),
        holds_deletions,
        replace(plan, verdicts=tuple(shown), id=identity, approval_reason=reason, doubtful_deletion=bool(doubt)),
    )


def _doubted(goal: Goal, record: Record, starts: Container[str], asks: Mapping[str, Ask]) -> dict[str, str]:
    """For each release that nobody is known to have asked for, why. A module's plan comes only after its start."""
    return {
        release.component: release.doubt
        for release in (() if goal.rollback_to else goal.releases)
        if release.doubt
        and ((ask := asks.get(release.component)) and ask.verdicts if release.recipe else release.component in starts)
        if (done := record.releases.get(release.component)) is None or done.digest != release.digest
    }


def _any_manual(context: Context, goal: Goal, deletions: list[Verdict]) -> bool:
    aims = [goal.aims.get(name) for name in {verdict.declared.component for verdict in deletions}]
    return not all(aim.auto_approve if aim else context.spec.auto_approve for aim in aims)


def _id(
    context: Context,
    goal: Goal,
    record: Record,
    components: set[str],
    removals: list[Verdict],
    plans: Mapping[str, str],
) -> str:
    """Nothing live goes into it, so that a heal does not void an approval."""
    wanted = {release.component: release.digest for release in goal.releases if release.component in components}
    wanted |= plans
    applied = content_digest(declared for declared in record.objects.values() if declared.component in components)
    deleted = sorted(list(verdict.key) for verdict in removals if verdict.writes or not verdict.note)
    facts = canonical([context.owner.spelled_out, context.spec.target.to_json(), wanted, applied, deleted])
    return hmac.digest(record.key.encode(), facts, "sha256").hex()[:16]
