"""A plan: the one value of which the terminal diff, JSON, status and messages are all views."""

from dataclasses import dataclass

from reconciler.api.objects import Owner
from reconciler.errors import ReconcilerError
from reconciler.plan.model import Change


def listing_order(change: Change) -> tuple[str, str, str]:
    return change.key.namespace, change.key.kind, change.key.name


@dataclass(frozen=True)
class Plan:
    owner: Owner
    revision: str | None = None
    verdicts: tuple[Change, ...] = ()
    """Only those that have something to say."""
    notes: tuple[str, ...] = ()
    errors: tuple[ReconcilerError, ...] = ()
    """What keeps the plan from being known in full, or from being applied."""
    incomplete: bool = False
    """Some component could not be compared."""
    id: str = ""
    approval_reason: str = ""
    """Why even `autoApprove` does not approve it."""
    risky_deletion: bool = False
    """That reason is what it deletes."""

    @property
    def differences(self) -> list[Change]:
        return [verdict for verdict in self.verdicts if verdict.state]

    @property
    def asks_for_confirmation(self) -> bool:
        """An object's own mark does, which no order to destroy everything answers."""
        return any(verdict.confirm for verdict in self.verdicts)

    @property
    def in_sync(self) -> bool | None:
        return False if self.differences else None if self.errors or self.incomplete else True
