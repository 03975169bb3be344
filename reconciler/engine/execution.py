"""One pass: begins what is approved, advances what is ready, and prunes once all is applied. It never waits."""

from dataclasses import dataclass, replace
from functools import partial

from reconciler.engine import history, stopping
from reconciler.engine.approval import Held
from reconciler.engine.context import Context
from reconciler.engine.groundwork import Groundwork
from reconciler.engine.intent import intent_of
from reconciler.engine.outcome import WHOLE_PLAN, Outcome, describe_components
from reconciler.engine.proposal import Proposal, is_applied
from reconciler.engine.removal import Removal
from reconciler.engine.runs.attempts import Attempts
from reconciler.engine.runs.upkeep import Upkeep
from reconciler.engine.walk import Walk, failing
from reconciler.errors import combine
from reconciler.record.ledger import Ledger
from reconciler.record.store import Store
from reconciler.sync.apply import Applier
from reconciler.sync.prune import Pruner


@dataclass(frozen=True)
class Consent:
    approved: bool = False
    """Also for what the proposal holds back."""
    retry: bool = False
    """Run failed hooks again."""
    forget: bool = False
    """Remove the record once nothing is left on it."""


def preview(proposal: Proposal) -> Outcome:
    """Where things stand, with nothing done."""
    outcome = Outcome(pending=proposal.held.plan, removals_left=any(verdict.writes for verdict in proposal.removals))
    if invalid := combine(error for error in proposal.plan.errors if error not in proposal.goal.errors):
        outcome.pending, outcome.errors[WHOLE_PLAN] = None, invalid
        refused = [verdict for verdict in proposal.plan.verdicts if verdict.problem in proposal.plan.errors]
        outcome.errors |= {
            verdict.declared.component: verdict.problem
            for verdict in reversed(refused)
            if verdict.problem and verdict.declared.component
        }
    outcome.errors |= {aim.name: aim.error for aim in proposal.goal.aims.values() if aim.error and aim.want == "apply"}
    outcome.components = describe_components(proposal, proposal.record, outcome)
    outcome.running = proposal.record.has_runs_under_way
    return outcome


def execute(context: Context, store: Store, proposal: Proposal, consent: Consent) -> Outcome:
    outcome = preview(proposal)
    switches = stopping.needs_switch(context, proposal.record) and not context.spec.teardown
    if (WHOLE_PLAN in outcome.errors and not switches) or (context.move and not consent.approved):
        return outcome
    with Ledger(store, proposal.record) as ledger:
        execution = _Execution(context, store, proposal, consent, ledger, outcome)
        if switches:
            execution.switch()
        else:
            execution.run()
        outcome.components = describe_components(proposal, ledger.record, outcome)
        outcome.running = ledger.record.has_runs_under_way
        if consent.forget and outcome.is_complete and not (ledger.record.objects or ledger.record.runs):
            ledger.remove_record()
    return outcome


@dataclass
class _Execution:
    context: Context
    store: Store
    proposal: Proposal
    consent: Consent
    ledger: Ledger
    outcome: Outcome

    def __post_init__(self) -> None:
        self.goal = self.proposal.goal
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
            may_lose_record=self.consent.forget,
        )
        self.outcome.removed, self.outcome.put_off = self.pruner.results, self.pruner.put_off
        self.outcome.finalizing = self.pruner.finalizing
        self.groundwork = Groundwork(self.context, self.proposal, self.applier)
        self.held = self.proposal.held if not self.consent.approved else Held()
        self.outcome.written, self.outcome.pending = self.applier.written, self.held.plan

    def switch(self) -> None:
        self.groundwork.make_home(has_record=self.store.exists)
        self.outcome.switched = stopping.switch(self.context, self.ledger)
        self.outcome.pending = self.proposal.held.plan  # Its approval, if any, is for the next pass.
        self.outcome.again = True  # Every verdict was reached for the other state.

    def run(self) -> None:
        self.ledger.update(lambda record: intent_of(self.proposal, self.held, record, retry=self.consent.retry))
        if (
            (location := self.context.location)
            and not location.error
            and (self.ledger.record.rollouts or self.context.move)
        ):
            self.ledger.update(lambda _: {"site": location.site})
        walk = Walk(self.context, self.proposal, self.applier, self.pruner, self.outcome)
        writing = [aim for aim in walk.rolling if aim.release and (aim.release.objects or aim.release.hooks)]
        if writing or (walk.rolling and not self.held.plan):
            self.groundwork.make_home(has_record=self.store.exists)
        with failing(WHOLE_PLAN, self.outcome, self.ledger):
            self.groundwork.apply_namespaces(writing)
            if not self.held.deletions:  # What it would restore may follow from them.
                self.outcome.unhealed = self.groundwork.heal()
        if WHOLE_PLAN in self.outcome.errors:
            return
        self._refresh_applied()
        walk.advance()
        if self.ledger.record.runs:
            Upkeep(Attempts(self.context, self.ledger), self.goal, self.outcome).advance()
        if not self.outcome.again:
            self._conclude()

    def _refresh_applied(self) -> None:
        """Other inputs gave the same objects. Noting them saves the next render."""
        for aim in self.goal.aims.values():
            done = self.proposal.record.releases.get(aim.name)
            if aim.want == "apply" and aim.release and done != aim.release and is_applied(aim, self.proposal.record):
                self.ledger.note_released(aim.release)

    def _conclude(self) -> None:
        record, aims = self.ledger.record, self.goal.aims.values()
        applied = all(is_applied(aim, record) for aim in aims if aim.want == "apply")
        if applied and not self.held.deletions and not any(aim.is_unknown for aim in aims):
            self._remove()
        if applied:  # Half of a commit is nothing to roll back to.
            history.note_revision(self.context, self.ledger, self.store, self.goal, self.pruner.put_off)

    def _remove(self) -> None:
        with failing(WHOLE_PLAN, self.outcome, self.ledger):
            waiting = Removal(self.context, self.proposal, self.pruner).advance()
            self.outcome.waits |= dict([waiting] if waiting else [])
            self.outcome.removals_left = waiting is not None
