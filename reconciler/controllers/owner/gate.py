"""The one answer to "may I apply, prune or heal now?"."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from reconciler.api.objects import labels_of
from reconciler.api.windows import Window
from reconciler.controllers.owner.resource import OwnerResource
from reconciler.errors import HaltedError
from reconciler.plan.windows import PlannedNamespaces, WindowState

WriteAction = Literal["apply", "heal"]
"""An apply includes its prune."""


@dataclass(frozen=True)
class WriteGate:
    """It reads the resource anew for each question, so a suspension also stops the work in hand.

    The transport checks the Lease once more for each request.
    """

    resource: Callable[[], OwnerResource]
    is_halted: Callable[[], bool]
    """The owner is gone, or the process is stopping or has lost its Lease."""
    trusts_record: Callable[[OwnerResource], bool]
    window_of: Callable[[Sequence[Window], Mapping[str, str], PlannedNamespaces], WindowState]

    def allows(self, action: WriteAction) -> bool:
        resource = self.resource()
        if self.is_halted() or resource.is_suspended or resource.is_observing:
            return False
        if action == "heal":
            return resource.spec_is_current and not resource.is_being_deleted and self.trusts_record(resource)
        return True

    def window(self, namespaces: PlannedNamespaces) -> WindowState:
        """May something new begin in these namespaces? No single write asks, so what has begun finishes."""
        resource = self.resource()
        return self.window_of(resource.spec.windows if resource.spec else (), labels_of(resource.body), namespaces)

    def check(self, action: WriteAction) -> None:
        """For the moment before each write."""
        if not self.allows(action):
            raise HaltedError("writing was stopped part way")
