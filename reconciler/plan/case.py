"""All that is needed to judge one object."""

from dataclasses import dataclass
from datetime import datetime

from reconciler.api.objects import Json, Owner
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.policy import Policy


@dataclass(frozen=True, slots=True)
class Case:
    owner: Owner
    declared: Declared
    applied: Declared | None
    """What we last wrote, if anything."""
    live: Json | None
    policy: Policy
    now: datetime
    will_write: bool = False
    """Also validate writes that a mere report would not need."""
    predecessor: Declared | None = None
    """What the tool before us last wrote, if that is known."""

    @property
    def is_unchanged_in_git(self) -> bool:
        return self.applied is not None and self.applied.data == self.declared.data

    def quiet_verdict(self) -> Verdict:
        """The verdict if nothing is found."""
        snoozed_until = self.policy.snoozed_until(self.declared.key, self.live, self.now)
        metadata = self.live["metadata"] if self.live else {"uid": "", "resourceVersion": ""}
        return Verdict(
            self.declared,
            uid=metadata["uid"],
            resource_version=metadata["resourceVersion"],
            snoozed_until=snoozed_until,
        )
