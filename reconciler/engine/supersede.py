"""Notices that another command has set the environment on another course between two passes of this one."""

from dataclasses import dataclass

from reconciler.engine import stopping
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState
from reconciler.engine.orphans import declared_keys
from reconciler.engine.runs.verdicts import keys_of
from reconciler.errors import ReconcilerError
from reconciler.record.model import Record


class SupersededError(ReconcilerError):
    reason = "Superseded"


@dataclass(frozen=True)
class SupersedeCheck:
    """Nobody holds the lock while a run or a rollout goes on. The later command wins, or each would undo the other."""

    left: Record
    """As this command's last pass left it."""
    found: Record

    def error(self, context: Context, desired: DesiredState) -> SupersededError | None:
        if not (contested := self._contested(context, desired)):
            return None
        return SupersededError(
            f"superseded: another command has begun to change {', '.join(contested)} in {context.owner} from other "
            "inputs, so this one stops. To apply these inputs after all, run it again once the other has ended."
        )

    def _contested(self, context: Context, desired: DesiredState) -> list[str]:
        before, now = _course(self.left), _course(self.found)
        to_delete = self.found.deletions - self.left.deletions
        names = {
            self.found.objects[key].component for key in to_delete & declared_keys(desired) & self.found.objects.keys()
        }
        for name, component in desired.components.items():
            if component.action == "apply" and component.release:
                is_other = now.get(name) not in (before.get(name), component.release.digest)
                names |= {name} if is_other or to_delete & keys_of(name) else set()
            elif component.is_leaving and now.get(name) not in (before.get(name), None):
                names.add(name)
        if (self.left.stopped is None) != (self.found.stopped is None) and stopping.needs_switch(context, self.found):
            names.add("the workloads")
        return sorted(filter(None, names))


def _course(record: Record) -> dict[str, str]:
    """The digest that each component has, or is on its way to. One that is on its way out has none."""
    coming = {name: rollout.release for name, rollout in record.rollouts.items()}
    leaving = {name for name, rollout in record.rollouts.items() if rollout.trigger == "delete"}
    return {name: release.digest for name, release in {**record.releases, **coming}.items() if name not in leaving}
