"""The one pass, for the CLI and the daemon alike: propose, see whether that is approved, and execute.

Two steps come before it, since the daemon holds no lock while it renders: `prepare`, and the render itself.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Protocol

from reconciler.engine.approval import with_held
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState
from reconciler.engine.execution import ExecuteOptions, execute, preview
from reconciler.engine.outcome import WHOLE_PLAN, Outcome
from reconciler.engine.proposal import PlanScope, Proposal, propose
from reconciler.engine.targets import left_behind
from reconciler.errors import ClusterError, ManyErrors, ReconcilerError, SourceError
from reconciler.record.model import Record
from reconciler.record.store import Store
from reconciler.sync.settle import settled


class Planner(Protocol):
    """What differs between kinds of owner in a pass."""

    def propose(self, context: Context, record: Record, scope: PlanScope) -> Proposal:
        """What would be done, and which part of that needs approval. It writes nothing."""

    def conclude(self, proposal: Proposal, outcome: Outcome) -> None:
        """Sees what the execution did, and may take failures out of the outcome to keep them small."""


@dataclass(frozen=True)
class ComponentPlanner:
    """For a graph of components, in which one invalid object stops the whole plan."""

    desired: DesiredState

    def propose(self, context: Context, record: Record, scope: PlanScope) -> Proposal:
        return with_held(context, propose(context, self.desired, record, scope))

    def conclude(self, proposal: Proposal, outcome: Outcome) -> None:
        """A failure stays with its component already."""


@dataclass(frozen=True)
class PassOptions:
    approved: Container[str] = ()
    """The ids of the plans that have an Approval."""
    confirm: Callable[[Proposal], None] | None = None
    """Asks whoever is at hand, in place of an Approval. It raises unless they agree."""
    writes: bool = True
    """False while the owner is suspended."""
    everything: bool = False
    """Also compare what Git has not changed, and undo its drift."""
    retry: bool = False
    """Run failed hooks again."""
    deleting: bool = False
    """The owner itself goes, and its record too once nothing is left on it."""
    record_may_be_lost: bool = False
    """There is reason to think that something was applied before."""
    follows_health: bool = False
    """The caller stays to see how every Job ends."""


@dataclass(frozen=True)
class PassResult:
    desired: DesiredState
    outcome: Outcome
    held_id: str | None = None
    """The plan that needed approval, whether or not it had it."""
    left_out: tuple[ReconcilerError, ...] = ()
    """Why parts were not planned, besides the outcome's errors."""

    def spends(self, plan_id: str) -> bool:
        """Whether an approval of this plan is used or void. During an outage, nobody knows which plan there is."""
        if plan_id == self.held_id:
            return self.outcome.pending is None and WHOLE_PLAN not in self.outcome.errors
        return not any(map(_is_an_outage, (*self.left_out, *self.outcome.errors.values())))


def run_pass(
    context: Context, store: Store, planner: Planner, options: PassOptions, record: Record | None = None
) -> PassResult:
    """Never waits. `record` is for a caller that has taken `starting_record` already, to render from it."""
    scope = PlanScope(
        everything=options.everything,
        record_may_be_lost=options.record_may_be_lost,
        may_lose_record=options.deleting,
        is_preview=not options.writes,
        move=context.move_from(store.record),
    )
    proposal = planner.propose(context, record or starting_record(context, store.record), scope)
    held = proposal.held
    if not options.writes or (options.confirm and proposal.refusal):  # Nobody is asked about a plan that is invalid.
        outcome = preview(proposal)
    else:
        if approved := _is_approved(proposal, options):
            proposal = replace(proposal, desired=held.desired_once_approved or proposal.desired)
            proposal = replace(proposal, removals=held.removals_once_approved or proposal.removals)
        forget = options.deleting and not proposal.left_out
        outcome = execute(
            context, store, proposal, ExecuteOptions(approved, options.retry, forget, options.follows_health)
        )
        planner.conclude(proposal, outcome)
    if outcome.pending and not store.exists:
        store.save(store.record)  # It holds the key of the plan's id, which has to outlast a restart.
    left_out = (*proposal.left_out, *filter(None, [context.target_error]))
    return PassResult(proposal.desired, outcome, held.plan.id if held.plan else None, left_out)


def starting_record(context: Context, record: Record) -> Record:
    """Without what a new target leaves behind, and with the writes that a crash kept off the record."""
    record = left_behind(record) if context.move_from(record) else record
    return settled(record, context.cluster, context.owner, context.policy(record))


def _is_approved(proposal: Proposal, options: PassOptions) -> bool:
    if options.confirm:
        options.confirm(proposal)
        return True
    held = proposal.held
    return held.plan is not None and (held.plan.id in options.approved or (options.deleting and held.yields_to_delete))


def _is_an_outage(error: ReconcilerError) -> bool:
    if isinstance(error, ManyErrors):
        return any(map(_is_an_outage, error.errors))
    return isinstance(error, SourceError | ClusterError)
