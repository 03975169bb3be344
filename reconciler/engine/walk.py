"""Advances the approved components in the order of their graph, side by side where they are independent."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from reconciler.engine.context import Context
from reconciler.engine.goal import Aim, outputs_have_changed
from reconciler.engine.handover import Handover
from reconciler.engine.hooks import RUNNABLE, HookRunner
from reconciler.engine.orphans import declared_keys
from reconciler.engine.outcome import Outcome
from reconciler.engine.proposal import Proposal, is_applied
from reconciler.engine.rollout import ComponentRollout, await_health
from reconciler.engine.runs import steps
from reconciler.engine.runs.attempts import Attempts
from reconciler.errors import ClusterError, ReconcilerError, UnhealthyError
from reconciler.kube.parallel import concurrently
from reconciler.record.ledger import Ledger
from reconciler.sync import results
from reconciler.sync.apply import Applier
from reconciler.sync.prune import Pruner

_COMPONENTS_AT_ONCE = 4


@contextmanager
def failing(name: str, outcome: Outcome, ledger: Ledger) -> Iterator[None]:
    """A failure stays with its component."""
    try:
        yield
    except UnhealthyError as error:
        outcome.unhealthy[name] = error
    except ReconcilerError as error:
        outcome.errors[name] = error
        if isinstance(error, ClusterError):
            ledger.note_unknown_outcome()


@dataclass
class Walk:
    context: Context
    proposal: Proposal
    applier: Applier
    pruner: Pruner
    outcome: Outcome

    def __post_init__(self) -> None:
        self._goal, self._ledger = self.proposal.goal, self.applier.ledger
        self._handover = Handover(self.applier.comparer, self.proposal.removals)

    @property
    def rolling(self) -> list[Aim]:
        return [aim for aim in self._goal.aims.values() if self._is_rolling(aim)]

    def advance(self) -> None:
        self._advance_all()
        context, jobs = self.context, results.unknown(self._ledger.record)
        if jobs and not (context.location and context.location.error):
            with suppress(ClusterError):  # They stay held until a later pass.
                results.collect(context.cluster, self._ledger, context.check_halt, context.masker, jobs)

    def _advance_all(self) -> None:
        """It stops short when an output has changed, since all that is left was rendered from the old value."""
        left = self.rolling
        if not left and not self.applier.written:
            return
        while not self.outcome.again:
            ready = [aim for aim in left if self._may_start(aim)]
            # Read after the health checks: an output may be a field that only a healthy object has.
            self.outcome.again = outputs_have_changed(self.context, self._goal)
            if self.outcome.again or not ready:
                return
            left = [aim for aim in left if aim not in ready]
            concurrently(self._advance, ready, _COMPONENTS_AT_ONCE)

    def _is_rolling(self, aim: Aim) -> bool:
        rollout = self._ledger.rollout(aim.name)
        if rollout is None or aim.release is None or aim.want != "apply":
            return False
        return rollout.event != "delete" and rollout.release.digest == aim.release.digest

    def _may_start(self, aim: Aim) -> bool:
        record, aims = self._ledger.record, self._goal.aims
        with failing(aim.name, self.outcome, self._ledger):
            for dependency in (aims[name] for name in aim.traits.depends_on if aims[name].want == "apply"):
                if not is_applied(dependency, record):
                    return False
                objects = dependency.release.objects if dependency.release and dependency.wait else ()
                if waiting := await_health(self.context, dependency, objects, record):
                    self.outcome.waits[aim.name] = f"waits for {dependency.name}: {waiting}"
                    return False
            return True
        return False

    def _advance(self, aim: Aim) -> None:
        rollout = self._ledger.rollout(aim.name)
        assert rollout is not None
        self.outcome.waits.pop(aim.name, None)
        self.outcome.unhealthy.pop(aim.name, None)
        with failing(aim.name, self.outcome, self._ledger):
            if recipe := rollout.release.recipe:
                waiting = steps.deploy(Attempts(self.context, self._ledger), recipe)
            else:
                waiting = ComponentRollout(
                    self.context,
                    aim,
                    rollout,
                    self.applier,
                    self.proposal.checked,
                    self._handover,
                    self.pruner,
                    self._is_awaited(aim),
                ).advance()
            if waiting == steps.AWAITS_APPROVAL:
                return
            if waiting:
                self.outcome.waits[aim.name] = waiting
                return
            self._remove_former_hooks(aim)
            self._ledger.note_released(rollout.release)
            if any(
                dependent.waits_for and aim.name in dependent.traits.depends_on
                for dependent in self._goal.aims.values()
            ):
                self.outcome.again = True

    def _is_awaited(self, aim: Aim) -> bool:
        has_dependents = any(aim.name in other_aim.traits.depends_on for other_aim in self._goal.aims.values())
        return self.context.follows_health or (aim.wait and has_dependents)

    def _remove_former_hooks(self, aim: Aim) -> None:
        """Only finished runs. A chart may render a Secret on install alone, and its Pods go on reading it."""
        former = [hook for hook in self._ledger.record.former_hooks.values() if hook.component == aim.name]
        if runs := [hook for hook in former if hook.key.kind in RUNNABLE and self.context.spec.prune]:
            HookRunner(self.context, self._ledger, aim).forget(runs, declared_keys(self._goal))
