"""One pass: begins what is approved, advances what is ready, and prunes once all is applied. It never waits."""

from dataclasses import dataclass, replace
from functools import partial

from reconciler.engine import history, stopping
from reconciler.engine.approval import Held
from reconciler.engine.context import Context
from reconciler.engine.intent import intent_of
from reconciler.engine.outcome import WHOLE_PLAN, Outcome, describe_components
from reconciler.engine.prerequisites import Prerequisites
from reconciler.engine.proposal import Proposal, is_applied
from reconciler.engine.removal import Remover
from reconciler.engine.runs.attempts import Attempts
from reconciler.engine.runs.maintenance import Maintenance
from reconciler.engine.walk import Walk, failing
from reconciler.record.ledger import Ledger
from reconciler.record.store import Store
from reconciler.sync.apply import Applier
from reconciler.sync.prune import Pruner


@dataclass(frozen=True)
class ExecuteOptions:
    approved: bool = False
    """Also for what the proposal holds back."""
    retry: bool = False
    """Run failed hooks again."""
    forget: bool = False
    """Remove the record once nothing is left on it."""
    follows_health: bool = False


def preview(proposal: Proposal) -> Outcome:
    """Where things stand, with nothing done."""
    outcome = Outcome(pending=proposal.held.plan, removals_left=bool(proposal.deletions))
    if invalid := proposal.refusal:
        outcome.pending, outcome.errors[WHOLE_PLAN] = None, invalid
        refused = [verdict for verdict in proposal.plan.verdicts if verdict.problem in proposal.plan.errors]
        outcome.errors |= {
            verdict.declared.component: verdict.problem
            for verdict in reversed(refused)
            if verdict.problem and verdict.declared.component
        }
    outcome.errors |= {
        component.name: component.error
        for component in proposal.desired.components.values()
        if component.error and component.action == "apply"
    }
    outcome.components = describe_components(proposal, proposal.record, outcome)
    outcome.running = proposal.record.has_runs_under_way
    return outcome


def execute(context: Context, store: Store, proposal: Proposal, options: ExecuteOptions) -> Outcome:
    outcome = preview(proposal)
    switches = stopping.needs_switch(context, proposal.record) and not context.spec.teardown
    if (WHOLE_PLAN in outcome.errors and not switches) or (proposal.move and not options.approved):
        return outcome
    with Ledger(store, proposal.record) as ledger:
        execution = _Execution(context, store, proposal, options, ledger, outcome)
        if switches:
            execution.switch()
        else:
            execution.run()
        outcome.components = describe_components(proposal, ledger.record, outcome)
        outcome.running = ledger.record.has_runs_under_way
        if options.forget and outcome.is_complete and not (ledger.record.objects or ledger.record.runs):
            ledger.remove_record()
    return outcome


@dataclass
class _Execution:
    context: Context
    store: Store
    proposal: Proposal
    options: ExecuteOptions
    ledger: Ledger
    outcome: Outcome

    def __post_init__(self) -> None:
        self.desired = self.proposal.desired
        comparer = replace(self.proposal.comparer, applied=self.ledger.applied)
        self._before_write = partial(self.context.before_write, self.ledger)
        self.applier = Applier(comparer, self.ledger, self._before_write)
        self.pruner = Pruner(
            self.context.cluster,
            self.context.owner,
            self.ledger,
            self._before_write,
            self.context.progress,
            self.proposal.orphans,
            may_lose_record=self.options.forget,
        )
        self.outcome.removed, self.outcome.postponed = self.pruner.results, self.pruner.postponed
        self.outcome.finalizing = self.pruner.finalizing
        self.prerequisites = Prerequisites(self.context, self.proposal, self.applier)
        self.held = self.proposal.held if not self.options.approved else Held()
        self.outcome.written, self.outcome.pending = self.applier.written, self.held.plan

    def switch(self) -> None:
        self.prerequisites.ensure_record_namespace(has_record=self.store.exists)
        self.outcome.switched = stopping.switch(self.context, self.ledger)
        self.outcome.pending = self.proposal.held.plan  # Its approval, if any, is for the next pass.
        self.outcome.again = True  # Every verdict was reached for the other state.

    def run(self) -> None:
        self.ledger.update(lambda record: intent_of(self.proposal, self.held, record, retry=self.options.retry))
        if (
            (location := self.context.location)
            and not location.error
            and (self.ledger.record.rollouts or self.proposal.move)
        ):
            self.ledger.update(lambda _: {"site": location.site})
        walk = Walk(self.context, self.proposal, self.applier, self.pruner, self.outcome, self.options.follows_health)
        writing = [
            component
            for component in walk.rolling
            if component.release and (component.release.objects or component.release.hooks)
        ]
        if writing or (walk.rolling and not self.held.plan):
            self.prerequisites.ensure_record_namespace(has_record=self.store.exists)
        with failing(WHOLE_PLAN, self.outcome, self.ledger):
            self.prerequisites.apply_namespaces(writing)
            if not self.held.deletions:  # What it would restore may follow from them.
                self.outcome.unhealed = self.prerequisites.heal()
        if WHOLE_PLAN in self.outcome.errors:
            return
        self._refresh_applied()
        walk.advance()
        if self.ledger.record.runs:
            Maintenance(Attempts(self.context, self.ledger), self.desired, self.outcome).advance()
        if not self.outcome.again:
            self._conclude()

    def _refresh_applied(self) -> None:
        """Other inputs gave the same objects. Noting them saves the next render."""
        for component in self.desired.components.values():
            done = self.proposal.record.releases.get(component.name)
            if (
                component.action == "apply"
                and component.release
                and done != component.release
                and is_applied(component, self.proposal.record)
            ):
                self.ledger.note_released(component.release)

    def _conclude(self) -> None:
        record, components = self.ledger.record, self.desired.components.values()
        applied = all(is_applied(component, record) for component in components if component.action == "apply")
        if applied and not self.held.deletions and not any(component.is_unknown for component in components):
            self._remove()
        if applied:  # Half of a commit is nothing to roll back to.
            history.note_revision(self.context, self.ledger, self.store, self.desired, self.pruner.postponed)

    def _remove(self) -> None:
        with failing(WHOLE_PLAN, self.outcome, self.ledger):
            waiting = Remover(self.context, self.proposal, self.pruner).advance()
            self.outcome.waits |= dict([waiting] if waiting else [])
            self.outcome.removals_left = waiting is not None
