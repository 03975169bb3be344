"""Takes one approved component as far through its steps as it can go without waiting."""

from collections.abc import Iterable
from dataclasses import dataclass

from reconciler.api.objects import CRD
from reconciler.engine import validation
from reconciler.engine.context import Context
from reconciler.engine.field_lines import with_field_lines
from reconciler.engine.goal import Aim
from reconciler.engine.handover import Handover
from reconciler.engine.hooks import HookRunner
from reconciler.engine.validation import lacks_room
from reconciler.errors import UnhealthyError, raise_any
from reconciler.plan.kinds import in_stages
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.rollout_order import steps_of
from reconciler.record.model import Record, Rollout
from reconciler.sync import health
from reconciler.sync.apply import Applier
from reconciler.sync.prune import Pruner
from reconciler.sync.waiting import wait_until

# The server takes a moment to follow a changed CRD or quota.
_IN_FORCE_WITHIN = 5


def await_health(context: Context, aim: Aim, objects: Iterable[Declared], record: Record) -> str | None:
    """What is not healthy yet. Raises once something has failed, or the component's time is up."""
    objects = tuple(objects)
    found = health.unhealthy(context.cluster, context.owner, objects, record.completed_keys)
    wait = (aim.name, aim.release and aim.release.digest)
    if not found:
        context.memory.waits.pop(wait, None)
        return None
    text = health.describe(found, health.causes_in_pods(context.cluster, found, objects))
    if any(one.state == "Failed" for one in found.values()):
        raise UnhealthyError(f"{aim.name} has failed: {text}")
    if context.memory.waited(wait) > aim.timeout:
        raise UnhealthyError(f"{aim.name} is not healthy after {aim.timeout:g} s: {text}")
    return text


@dataclass
class ComponentRollout:
    context: Context
    aim: Aim
    rollout: Rollout
    applier: Applier
    checked: validation.Checked
    handover: Handover
    pruner: Pruner

    def advance(self) -> str | None:
        """What it waits for, or None once it is applied."""
        release, hooks = self.rollout.release, HookRunner(self.context, self.applier.ledger, self.aim)
        self._known = {key: one for key, one in self.checked.verdicts.items() if key not in self.checked.deferred}
        self._seen = set(self._known)
        for step in steps_of(release.objects, release.hooks, self.rollout.event):
            pending = self._pending(step.objects)
            if not pending and hooks.is_done(step):
                continue
            if step.after_healthy and (
                waiting := await_health(self.context, self.aim, step.after_healthy, self.applier.ledger.record)
            ):
                return f"waits for {waiting}"
            if step.name != "foundation" and (pending or not self.rollout.hooks):
                self._validate_rest()
            for stage in in_stages(pending):
                if waiting := self._apply(stage):
                    return waiting
            if waiting := hooks.advance(step):
                return waiting
        return None

    def _apply(self, stage: list[Declared]) -> str | None:
        verdicts = self._verdicts(stage)
        if snoozed := next(filter(self._is_newly_snoozed, verdicts), None):
            return f"waits for the snooze of {snoozed.key} to end"
        if in_the_way := {one.key: one for verdict in verdicts for one in self.handover.in_the_way_of(verdict)}:
            if unapproved := in_the_way.keys() - self.applier.ledger.record.deletions:
                return f"waits for approval to delete {min(unapproved)}, which is in its way"
            self.pruner.prune(in_the_way.values())
        refused = {one.key: one.declared for one in verdicts if one.problem and (in_the_way or lacks_room(one))}
        self.applier.apply(one for one in verdicts if one.key not in refused)
        self.applier.apply(self._once_there_is_room(list(refused.values())) if refused else ())
        skipped = self._pending(stage)  # It was snoozed between the check and the write.
        return f"waits for the snooze of {skipped[0].key} to end" if skipped else None

    def _once_there_is_room(self, objects: list[Declared]) -> list[Verdict]:
        verdicts: list[Verdict] = []

        def pass_now() -> bool:
            verdicts[:] = self.applier.comparer.compare(objects)
            return not any(one.problem for one in verdicts)

        wait_until(pass_now, _IN_FORCE_WITHIN)
        return verdicts

    def _is_newly_snoozed(self, verdict: Verdict) -> bool:
        return bool(verdict.snoozed_until and verdict.state) and verdict.key not in self.rollout.overridden_snoozes

    def _pending(self, objects: Iterable[Declared]) -> list[Declared]:
        return [declared for declared in objects if self.applier.ledger.applied(declared.key) != declared]

    def _validate_rest(self) -> None:
        """Now that its Namespaces and CRDs exist, all the rest is checked before any of it is applied."""
        release = self.rollout.release
        unchecked = [one for one in self._pending(release.objects) if one.key not in self._seen]
        self._seen |= {one.key for one in unchecked}
        found: list[Verdict] = []

        def passes() -> bool:
            again = validation.check(self.applier.comparer, unchecked, (*release.objects, *release.hooks))
            again = self.handover.allowing_for(again)
            self._known |= {key: one for key, one in again.verdicts.items() if key not in again.deferred}
            found[:] = [verdict for verdict in again.verdicts.values() if verdict.problem]
            return not found

        has_definitions = any(declared.key.group_kind == CRD for declared in release.objects)
        was_put_off = any(one.key in self.checked.deferred for one in unchecked)

        def is_decided() -> bool:
            return passes() or not (has_definitions or (was_put_off and any(map(lacks_room, found))))

        if unchecked:
            wait_until(is_decided, _IN_FORCE_WITHIN)
            raise_any(verdict.problem for verdict in with_field_lines(self.context, found) if verdict.problem)

    def _verdicts(self, stage: list[Declared]) -> list[Verdict]:
        known = [self._known[one.key] for one in stage if one.key in self._known]
        return known + self.applier.comparer.compare(one for one in stage if one.key not in self._known)
