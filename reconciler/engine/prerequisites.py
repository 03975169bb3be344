"""What a pass writes before any component starts: the Namespaces, and whatever has drifted."""

from dataclasses import dataclass, replace

from reconciler.api.objects import NAMESPACE
from reconciler.engine import validation
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredComponent
from reconciler.engine.proposal import Proposal
from reconciler.errors import ClusterError, ReconcilerError
from reconciler.kube.client import NAMESPACES
from reconciler.plan.kinds import in_stages
from reconciler.plan.model import Verdict
from reconciler.sync.apply import Applier


@dataclass(frozen=True)
class Prerequisites:
    context: Context
    proposal: Proposal
    applier: Applier

    def ensure_record_namespace(self, *, has_record: bool) -> None:
        """A declared Namespace that is to hold the record is the one thing written before the intent."""
        name = self.context.owner.namespace
        missing = [verdict for verdict in self._namespaces if verdict.key.name == name and verdict.state == "missing"]
        if missing and not self.context.is_remote:
            replace(self.applier, before_write=self.context.check_halt).apply(missing)
        elif not has_record and self.context.home and self._lacks_namespace(name):
            raise validation.missing_namespace(name)

    def apply_namespaces(self, active: list[DesiredComponent]) -> None:
        """First for the whole environment, since components that run side by side share them."""
        names, created = {component.name for component in active}, {component.creates_namespace for component in active}
        self.applier.apply(
            verdict
            for verdict in self._namespaces
            if (verdict.declared.component in names if verdict.declared.component else verdict.key.name in created)
            and self.applier.ledger.applied(verdict.key) != verdict.declared
        )

    def heal(self) -> list[ReconcilerError]:
        """Gives why some drift could not be undone, which holds up nothing else."""
        checked, record = self.proposal.checked, self.proposal.record
        written = {verdict.key for verdict in self.applier.written}
        unchanged = [
            verdict
            for key, verdict in checked.verdicts.items()
            if record.objects.get(key) == verdict.declared and not verdict.snoozed_until and key not in written
        ]
        errors = []
        for stage in in_stages(unchanged):
            late = self.applier.comparer.compare(
                verdict.declared for verdict in stage if verdict.key in checked.deferred
            )
            errors += self.applier.apply_together(
                late + [verdict for verdict in stage if verdict.key not in checked.deferred]
            )
        return errors

    @property
    def _namespaces(self) -> list[Verdict]:
        return [verdict for key, verdict in self.proposal.checked.verdicts.items() if key.group_kind == NAMESPACE]

    def _lacks_namespace(self, name: str) -> bool:
        deferred = self.proposal.checked.deferred
        in_use = any(
            verdict.key.namespace == name and verdict.key not in deferred for verdict in self.proposal.plan.verdicts
        )
        in_use = in_use and not self.context.is_remote
        try:
            return not in_use and (self.context.home or self.context.cluster).get(NAMESPACES, "", name) is None
        except ClusterError:  # Writing the record will tell.
            return False
