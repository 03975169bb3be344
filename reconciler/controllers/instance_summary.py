"""How an instance's namespaces stand after a pass, for its status and its Ready condition."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Self

from reconciler.api.instance import NamespaceCounts, NamespaceFailure
from reconciler.api.objects import ObjectKey
from reconciler.engine.templates.planner import SnoozedError
from reconciler.engine.templates.rendering import RenderedInstance
from reconciler.engine.templates.shares import recorded_shares
from reconciler.errors import ReconcilerError
from reconciler.masking import Masker
from reconciler.record.model import Record

_LISTED, _MESSAGE_LENGTH = 10, 500


@dataclass(frozen=True)
class NamespaceSummary:
    matched: int
    deployed: int
    errors: Mapping[str, ReconcilerError]
    snoozed: Mapping[str, ReconcilerError]
    holders: frozenset[str]
    """The namespaces that have objects, whether or not they still match."""
    elsewhere: Mapping[str, tuple[ObjectKey, ...]]

    @classmethod
    def of(cls, rendered: RenderedInstance, record: Record) -> Self:
        shares, errors = (
            recorded_shares(record),
            {name: failure.error for name, failure in sorted(rendered.failures.items())},
        )
        snoozed = {name: error for name, error in errors.items() if error.reason == SnoozedError.reason}
        failed = {name: error for name, error in errors.items() if name not in snoozed}
        filled = {name for name, share in shares.items() if share.member.inputs}
        return cls(
            len(rendered.namespaces),
            len((rendered.namespaces.keys() & filled) - failed.keys()),
            failed,
            snoozed,
            frozenset(name for name, share in shares.items() if share.objects),
            {name: share.member.elsewhere for name, share in shares.items() if share.member.elsewhere},
        )

    @property
    def error(self) -> ReconcilerError | None:
        """It names one namespace and counts none, so that its alert is not repeated whenever another joins."""
        for name, first in self.errors.items():
            whole = ReconcilerError(f"failed in {name}{' and others' * (len(self.errors) > 1)}: {first}")
            whole.reason, whole.retryable = first.reason, any(error.retryable for error in self.errors.values())
            return whole
        return None

    def fields(self, drift: Set[ObjectKey], masker: Masker) -> dict[str, object]:
        outside = {key for keys in self.elsewhere.values() for key in keys} if drift else set()
        drifted = {key.namespace for key in drift if key not in outside}
        drifted |= {name for name, keys in self.elsewhere.items() if not drift.isdisjoint(keys)}
        counts = NamespaceCounts(
            matched=self.matched, deployed=self.deployed, drifted=len(drifted), failed=len(self.errors)
        )
        failures = [
            NamespaceFailure(namespace=name, reason=error.reason, message=masker.text(str(error))[:_MESSAGE_LENGTH])
            for name, error in list(self.errors.items())[:_LISTED]
        ]
        return {"namespaces": counts, "failures": failures}
