"""What a pass sets out to do, as the record stores it before the first change."""

import secrets
from dataclasses import replace

from reconciler.engine.approval import Held
from reconciler.engine.desired import DesiredComponent, DesiredState
from reconciler.engine.hooks import DONE, ON_FAILURE, STARTED
from reconciler.engine.orphans import declared_keys
from reconciler.engine.proposal import Proposal
from reconciler.engine.runs.approval import approved_deletions, with_successors
from reconciler.engine.runs.verdicts import keys_of
from reconciler.record.model import Record, Release, Rollout


def intent_of(proposal: Proposal, held: Held, record: Record, *, retry: bool) -> dict[str, object]:
    """The fields of the record that change."""
    desired = proposal.desired
    rollouts = {
        name: _retried(rollout, desired.components.get(name)) if retry else rollout
        for name, rollout in record.rollouts.items()
    }
    former_hooks = dict(record.former_hooks)
    for name, trigger in proposal.starts.items():
        if name not in held.components and (release := desired.components[name].release):
            earlier = (record.releases.get(name), rollouts[name].release if name in rollouts else None)
            former_hooks |= {hook.key: hook for release in earlier if release for hook in release.hooks}
            for hook in release.hooks:
                former_hooks.pop(hook.key, None)
            snoozed = (verdict for verdict in proposal.checked.verdicts.values() if verdict.snoozed_until)
            overridden = frozenset(verdict.key for verdict in snoozed if verdict.declared.component == name)
            rollouts[name] = Rollout(release, trigger, secrets.token_hex(6), overridden_snoozes=overridden)
    known = record.traits.keys() | rollouts.keys() | record.runs.keys()
    traits = {name: component.traits for name, component in desired.components.items() if name in known}
    # An approval to delete does not outlast the object's return to Git.
    staying = {
        key for name, component in desired.components.items() if not component.is_leaving for key in keys_of(name)
    }
    deletions = record.deletions and approved_deletions(desired, record) - declared_keys(desired) - staying
    approved = set() if held.deletions else {change.key for change in proposal.deletions}
    runs = with_successors(desired, record)
    for name, pending_run in proposal.pending_runs.items():
        if pending_run.plan and name not in held.components:
            runs[name] = runs[name].but(approved=pending_run.plan.digest)
    changes = {"rollouts": rollouts, "traits": traits, "deletions": deletions | approved}
    return changes | {"former_hooks": former_hooks, "runs": runs, "waiting": _waiting(desired, held, record)}


def _waiting(desired: DesiredState, held: Held, record: Record) -> dict[str, Release]:
    """So that a plan with generated values keeps its id over a restart, and over an outage of Git."""
    staying = held.components | {name for name, component in desired.components.items() if component.is_unknown}
    unrepeatable = {
        release.component: release
        for release in desired.releases
        if release.is_unrepeatable and release.component in held.components
    }
    return {name: release for name, release in record.waiting.items() if name in staying} | unrepeatable


def _retried(rollout: Rollout, component: DesiredComponent | None) -> Rollout:
    release = component.release if component else None
    if release and release.recipe and release.recipe.is_script and release.digest == rollout.release.digest:
        return replace(rollout, release=release)  # The newest commit may have mended a file outside its path.
    sound = {name: state for name, state in rollout.hooks.items() if state in (DONE, STARTED)}
    # SyncFail hooks run again if the retry fails too.
    sound = {name: state for name, state in sound.items() if state == STARTED or not name.startswith(f"{ON_FAILURE}:")}
    return rollout if sound == rollout.hooks else replace(rollout, hooks=sound, token=secrets.token_hex(6))
