"""Which of an instance's deletions wait for a person. All else goes ahead meanwhile."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from reconciler.api.objects import ObjectKey, Owner, canonical
from reconciler.engine.templates.rendering import RenderedInstance
from reconciler.engine.templates.shares import Share
from reconciler.plan.model import Verdict
from reconciler.plan.plan import Plan
from reconciler.plan.prune import MASS_DELETION, is_mass_deletion
from reconciler.record.model import Record
from reconciler.sync.search import FOUND_BY_LABEL


@dataclass(frozen=True)
class Deletions:
    verdicts: list[Verdict]
    rendered: RenderedInstance
    record: Record
    recorded: Mapping[str, Share]
    """Without the namespaces that have vanished."""
    selector_is_new: bool
    instance_is_deleted: bool
    successors: Mapping[ObjectKey, str]

    def plan(self, owner: Owner) -> Plan | None:
        """Its id covers only what is deleted, so that a namespace that joins meanwhile voids no approval."""
        reason = next(self._risks(), "") if self.verdicts else ""
        if not reason:
            return None
        facts = canonical([owner.spelled_out, sorted(list(verdict.key) for verdict in self.verdicts)])
        identity = hmac.digest(self.record.key.encode(), facts, "sha256").hex()[:16]
        ordered = tuple(sorted(self.verdicts, key=lambda verdict: (verdict.key.namespace, verdict.key)))
        return Plan(owner, self.rendered.revision, ordered, id=identity, approval_reason=reason, risky_deletion=True)

    def _risks(self) -> Iterator[str]:
        keys = {verdict.key for verdict in self.verdicts}
        losses = {
            name: keys.intersection(declared.key for declared in share.objects) for name, share in self.recorded.items()
        }
        emptied = [name for name, lost in losses.items() if lost and name not in self.rendered.namespaces]
        size = sum(bool(share.objects) for share in self.recorded.values())
        if strays := sum(verdict.declared.origin == FOUND_BY_LABEL for verdict in self.verdicts):
            yield f"the record was lost, and it deletes {strays} objects that were found again by their labels"
        yield from (
            f"it deletes {verdict.key}, which is marked {verdict.confirm}"
            for verdict in self.verdicts
            if verdict.confirm
        )
        if restored := sum(verdict.restored for verdict in self.verdicts):
            yield f"it deletes {restored} objects that were created anew, as by a restore from a backup"
        if wanted := sorted(keys & self.successors.keys()):
            yield f"it deletes {wanted[0]}, which {self.successors[wanted[0]]} declares and has not taken over"
        if self.instance_is_deleted and len(keys) > MASS_DELETION:
            yield f"the instance is deleted, which deletes {len(keys)} objects"
        if self.selector_is_new and len(emptied) * 2 > size:
            yield f"the new selector empties {len(emptied)} of {size} namespaces"
        for name, share in self.rendered.wanted.items():
            if losses.get(name) and not share.objects:
                yield f"the Template renders no objects for {name}"
        # One namespace that leaves is routine, however large its share.
        deleted = set[object]().union(*(lost for name, lost in losses.items() if [name] != emptied))
        if is_mass_deletion(len(deleted), len(self.record.objects)):
            yield f"it deletes {len(keys)} of {len(self.record.objects)} objects"
