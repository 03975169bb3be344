"""One pass of the engine over an instance. A namespace that is refused is taken out of it, and the rest goes on."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

from reconciler.api.names import MAIN_COMPONENT
from reconciler.api.objects import ObjectKey
from reconciler.engine.approval import Held
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState
from reconciler.engine.execution import ExecuteOptions, execute, preview
from reconciler.engine.outcome import Outcome
from reconciler.engine.proposal import PlanScope, Proposal, propose
from reconciler.engine.releases import changed_in, learn_release
from reconciler.engine.templates import takeover
from reconciler.engine.templates.rendering import RenderedInstance, selector_of
from reconciler.engine.templates.risks import Deletions
from reconciler.engine.templates.shares import recorded_shares, vanished, without
from reconciler.errors import ManyErrors, OwnershipError, ReconcilerError, combine
from reconciler.plan.model import Verdict
from reconciler.record.model import Record
from reconciler.record.store import Store
from reconciler.render.templates.parameters import Namespace
from reconciler.sync.compare import Comparer
from reconciler.sync.prune import judge_orphans
from reconciler.sync.settle import settled

_MANY, _SAMPLED = 20, 4


class SnoozedError(ReconcilerError):
    """No fault: the namespace only waits."""

    reason = "Snoozed"


@dataclass(frozen=True)
class InstanceResult:
    desired: DesiredState
    outcome: Outcome
    held_id: str | None
    """The plan that needed approval, whether or not it had it."""


class Pass:
    def __init__(
        self,
        context: Context,
        rendered: RenderedInstance,
        record: Record,
        namespaces: Mapping[str, Namespace],
        selector: str,
        successors: Mapping[ObjectKey, str] | None = None,
    ) -> None:
        """`namespaces` are all that exist, and `selector` is the digest of the instance's.

        `successors` names, for an object, another instance that declares it and could not take it over.
        """
        self._successors, self._inherited = successors or {}, dict[ObjectKey, str]()
        self._context, self._rendered_instance, self._selector = context, rendered, selector
        record = settled(record, context.cluster, context.owner, context.policy(record))
        self._gone = vanished(record, namespaces)
        # An instance has no rollback, so the history needs no objects but the newest.
        history = (*(replace(past, releases={}) for past in record.history[:-1]), *record.history[-1:])
        record = replace(without(record, self._gone), history=history)
        # A rollout that was cut short is planned afresh, so that its rest is validated namespace by namespace.
        self._record, self._recorded = replace(record, rollouts={}), recorded_shares(record)
        for name in rendered.failures.keys() - rendered.namespaces.keys() - {key.namespace for key in record.kept}:
            if name not in self._recorded or not self._recorded[name].objects:
                del rendered.failures[name]

    def propose(self, scope: PlanScope) -> Proposal:
        desired = self._rendered_instance.desired(self._context, self._recorded, self._selector)
        self._context.memory.releases[MAIN_COMPONENT] = desired.releases[0]
        for release in (*self._record.releases.values(), *desired.releases):
            learn_release(self._context.masker, release)
        proposal = propose(self._context, desired, self._record, scope)
        new = (verdict for key, verdict in proposal.checked.verdicts.items() if key not in self._record.objects)
        self._inherited = takeover.left_by_predecessors(self._context, new)
        if self._inherited:
            spec = self._context.spec.model_copy(update={"adopt_from": sorted(set(self._inherited.values()))})
            proposal = propose(replace(self._context, spec=spec), desired, self._record, scope)
        return self._as_a_prune(proposal) if self._context.spec.teardown else proposal

    def run(self, store: Store, scope: PlanScope, approved_ids: Container[str], *, writes: bool) -> InstanceResult:
        proposal = self.propose(replace(scope, prevalidated=self._prevalidated()) if writes else scope)
        if scope.record_may_be_lost and self._record.is_blank and not self._rendered_instance.follows:
            proposal = self._as_found(proposal)
        judged = (*proposal.checked.verdicts.values(), *proposal.removals)
        self._fail(
            {verdict.key: error for verdict in judged if (error := self._objection(verdict))} | self.refusals(judged)
        )
        proposal, held_id = self._gated(proposal, approved_ids if writes else ())
        if not writes:
            return InstanceResult(proposal.desired, preview(proposal), held_id)
        forget = self._context.spec.teardown and not self._rendered_instance.failures
        outcome = execute(self._context, store, proposal, ExecuteOptions(forget=forget))
        self._isolate(outcome, proposal)
        return InstanceResult(proposal.desired, outcome, held_id)

    def refusals(self, verdicts: Iterable[Verdict]) -> dict[ObjectKey, ReconcilerError]:
        """For the objects that exist and may not be taken over."""
        return dict(takeover.refusals(self._context, verdicts, self._inherited))

    def _objection(self, verdict: Verdict) -> ReconcilerError | None:
        declared = verdict.declared
        if isinstance(verdict.problem, OwnershipError):
            return declared.error(OwnershipError, f"{verdict.note}. Remove it from one of the two.")
        is_snoozed = verdict.snoozed_until and verdict.state and verdict.key in self._record.objects
        if is_snoozed and not self._context.spec.teardown:
            return verdict.problem or declared.error(SnoozedError, "waits for its snooze to end")
        return verdict.problem

    def _as_a_prune(self, proposal: Proposal) -> Proposal:
        """An instance is also deleted by a rename or a slip in Git, so it keeps what a destroy or a prune would."""
        context, to_delete = self._context, {verdict.key: verdict for verdict in proposal.removals if verdict.writes}
        orphans = {key: replace(proposal.orphans[key], removal="prune") for key in to_delete}
        again = judge_orphans(context.cluster, context.owner, orphans, proposal.comparer.policy, lambda _: None)
        removals = [verdict for verdict in proposal.removals if verdict.key not in to_delete]
        for verdict in again:
            confirm = verdict.confirm or to_delete[verdict.key].confirm
            removals.append(replace(verdict, destroyed_by="teardown", confirm=confirm) if verdict.state else verdict)
        return replace(proposal, orphans=proposal.orphans | orphans, removals=removals)

    def _as_found(self, proposal: Proposal) -> Proposal:
        """Without sync, a lost record is no reason to fill a namespace again. It goes on record as it is."""
        verdicts = dict(proposal.checked.verdicts)
        filled = {key.namespace for key in proposal.record.kept}
        for name in filled & self._rendered_instance.wanted.keys():
            for key in (declared.key for declared in self._rendered_instance.wanted[name].objects):
                verdicts[key] = Verdict(verdicts[key].declared, uid=proposal.record.uids.get(key, ""))
        return replace(proposal, checked=replace(proposal.checked, verdicts=verdicts))

    def _prevalidated(self) -> frozenset[ObjectKey]:
        """Of many new namespaces a sample is validated, which halves the requests. They have nothing to lose."""
        context, recorded = self._context, self._recorded
        new = [
            share
            for name, share in self._rendered_instance.wanted.items()
            if not (name in recorded and recorded[name].objects)
        ]
        if len(new) < _MANY:
            return frozenset()
        sample = {declared.key: declared for share in new[:: len(new) // _SAMPLED] for declared in share.objects}
        comparer = Comparer(context.cluster, context.owner, context.policy(self._record), lambda _: None, True)
        if any(verdict.problem for verdict in comparer.compare(sample.values())):
            return frozenset()
        return frozenset(declared.key for share in new for declared in share.objects)

    def _fail(self, errors: Mapping[ObjectKey, ReconcilerError]) -> None:
        if not errors:
            return
        claimed = set[ObjectKey]()
        for shares in (dict(self._rendered_instance.wanted), self._recorded):
            for name, share in shares.items():
                keys = [declared.key for declared in share.objects if declared.key in errors]
                claimed.update(keys)
                if error := combine(errors[key] for key in keys):
                    self._rendered_instance.fail(name, error)
        for key in errors.keys() - claimed:
            self._rendered_instance.fail(key.namespace, errors[key])

    def _gated(self, proposal: Proposal, approved_ids: Container[str]) -> tuple[Proposal, str | None]:
        """The proposal without the namespaces that have failed, and with risky deletions held back."""
        context, rendered, record = self._context, self._rendered_instance, proposal.record
        desired = rendered.desired(context, self._recorded, self._selector)
        declared = {declared.key for declared in desired.releases[0].objects}
        removals = [verdict for verdict in proposal.removals if verdict.key not in declared]
        removals = [
            verdict
            for verdict in removals
            if verdict.key in record.objects or verdict.key.namespace not in rendered.failures
        ]
        existing = {name: share for name, share in self._recorded.items() if name not in self._gone}
        former = selector_of(record) or self._selector
        unapproved = [verdict for verdict in removals if verdict.writes and verdict.key not in record.deletions]
        deletions = Deletions(
            unapproved, rendered, record, existing, former != self._selector, context.spec.teardown, self._successors
        )
        plan = deletions.plan(context.owner)
        held = Held(deletions=True, plan=plan) if plan and plan.id not in approved_ids else Held()
        if held.plan:
            staying = rendered.namespaces.keys() | rendered.failures.keys()
            leaving = [share.member for name, share in existing.items() if share.objects and name not in staying]
            desired = rendered.desired(context, self._recorded, former, leaving)
        verdicts = {
            declared.key: proposal.checked.verdicts[declared.key]
            for declared in changed_in(desired.releases[0], record)
        }
        narrowed = replace(
            proposal,
            desired=desired,
            checked=replace(proposal.checked, verdicts=verdicts),
            starts=dict.fromkeys([MAIN_COMPONENT] if _is_new(desired, record, verdicts) else []),
            removals=removals,
            plan=replace(proposal.plan, errors=()),
            held=held,
        )
        return narrowed, plan.id if plan else None

    def _isolate(self, outcome: Outcome, proposal: Proposal) -> None:
        """A dry run misses some refusals. Those of the write itself stop the pass, and the next one does the rest."""
        keys = {str(key): key for key in (*proposal.checked.verdicts, *proposal.orphans)} if outcome.errors else {}
        for name, whole in list(outcome.errors.items()):
            errors = whole.errors if isinstance(whole, ManyErrors) else [whole]
            if all(error.subject in keys for error in errors):
                self._fail({keys[error.subject]: error for error in errors})
                del outcome.errors[name]
                outcome.again = True


def _is_new(desired: DesiredState, record: Record, changed: Iterable[ObjectKey]) -> bool:
    done = record.releases.get(MAIN_COMPONENT)
    return any(changed) or done is None or done.digest != desired.releases[0].digest
