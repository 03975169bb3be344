"""Advances the approved components in the order of their graph, side by side where they are independent."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredComponent, outputs_have_changed
from reconciler.engine.hooks import RUNNABLE, HookRunner
from reconciler.engine.orphans import declared_keys
from reconciler.engine.outcome import Outcome
from reconciler.engine.proposal import Proposal, is_applied
from reconciler.engine.rollout import ComponentRollout, await_health
from reconciler.engine.runs import steps
from reconciler.engine.runs.attempts import Attempts
from reconciler.engine.validation import BlockingOrphans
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
    follows_health: bool

    def __post_init__(self) -> None:
        self._desired, self._ledger = self.proposal.desired, self.applier.ledger
        self._blocking_orphans = BlockingOrphans(self.applier.comparer, self.proposal.removals)

    @property
    def rolling(self) -> list[DesiredComponent]:
        return [component for component in self._desired.components.values() if self._is_rolling(component)]

    def advance(self) -> None:
        self._advance_all()
        context, jobs = self.context, results.unknown(self._ledger.record)
        if jobs and not context.target_error:
            with suppress(ClusterError):  # They stay held until a later pass.
                results.collect(context.cluster, self._ledger, context.check_halt, context.masker, jobs)

    def _advance_all(self) -> None:
        """It stops short when an output has changed, since all that is left was rendered from the old value."""
        left = self.rolling
        if not left and not self.applier.written:
            return
        while not self.outcome.again:
            ready = [component for component in left if self._may_start(component)]
            # Read after the health checks: an output may be a field that only a healthy object has.
            self.outcome.again = outputs_have_changed(self.context, self._desired)
            if self.outcome.again or not ready:
                return
            left = [component for component in left if component not in ready]
            concurrently(self._advance, ready, _COMPONENTS_AT_ONCE)

    def _is_rolling(self, component: DesiredComponent) -> bool:
        rollout = self._ledger.rollout(component.name)
        if rollout is None or component.release is None or component.action != "apply":
            return False
        return rollout.trigger != "delete" and rollout.release.digest == component.release.digest

    def _may_start(self, component: DesiredComponent) -> bool:
        record, components = self._ledger.record, self._desired.components
        with failing(component.name, self.outcome, self._ledger):
            for dependency in (
                components[name] for name in component.traits.depends_on if components[name].action == "apply"
            ):
                if not is_applied(dependency, record):
                    return False
                objects = dependency.release.objects if dependency.release and dependency.wait else ()
                if waiting := await_health(self.context, dependency, objects, record):
                    self.outcome.waits[component.name] = f"waits for {dependency.name}: {waiting}"
                    return False
            return True
        return False

    def _advance(self, component: DesiredComponent) -> None:
        rollout = self._ledger.rollout(component.name)
        assert rollout is not None
        self.outcome.waits.pop(component.name, None)
        self.outcome.unhealthy.pop(component.name, None)
        with failing(component.name, self.outcome, self._ledger):
            if recipe := rollout.release.recipe:
                waiting = steps.deploy(Attempts(self.context, self._ledger), recipe)
            else:
                waiting = ComponentRollout(
                    self.context,
                    component,
                    rollout,
                    self.applier,
                    self.proposal.checked,
                    self._blocking_orphans,
                    self.pruner,
                    self._is_awaited(component),
                ).advance()
            if waiting == steps.AWAITS_APPROVAL:
                return
            if waiting:
                self.outcome.waits[component.name] = waiting
                return
            self._remove_former_hooks(component)
            self._ledger.note_released(rollout.release)
            if any(
                dependent.waits_for and component.name in dependent.traits.depends_on
                for dependent in self._desired.components.values()
            ):
                self.outcome.again = True

    def _is_awaited(self, component: DesiredComponent) -> bool:
        has_dependents = any(
            component.name in other_aim.traits.depends_on for other_aim in self._desired.components.values()
        )
        return self.follows_health or (component.wait and has_dependents)

    def _remove_former_hooks(self, component: DesiredComponent) -> None:
        """Only finished runs. A chart may render a Secret on install alone, and its Pods go on reading it."""
        former = [hook for hook in self._ledger.record.former_hooks.values() if hook.component == component.name]
        if runs := [hook for hook in former if hook.key.kind in RUNNABLE and self.context.spec.prune]:
            HookRunner(self.context, self._ledger, component).forget(runs, declared_keys(self._desired))
