"""An owner's resource as its informer last saw it, with the spec parsed."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from reconciler.api.environment import EnvironmentSpec, Target
from reconciler.api.model import Model
from reconciler.api.objects import Json, Owner, dig
from reconciler.errors import ReconcilerError, drop_frames
from reconciler.runtime.informer import without_managed_fields


class ParsedSpec(NamedTuple):
    own: Model
    """In the model of its kind."""
    for_engine: EnvironmentSpec


@dataclass(frozen=True)
class OwnerResource:
    owner: Owner
    body: Json
    """Only `metadata` and `spec`."""
    read_only: bool = False
    """The daemon is, so every owner only observes."""
    seen_at: float = 0
    """When this generation came, on the monotonic clock."""
    spec: EnvironmentSpec | None = None
    own_spec: Model | None = None
    """Both are the latest that was valid."""
    spec_error: ReconcilerError | None = None
    spec_is_current: bool = False
    """Also if it has fields of a newer release. Those stop applies and prunes, but what is on record is healed."""
    last_unreadable: int = 0
    """The latest generation whose spec could not be parsed at all."""

    def with_metadata(self, live: Json) -> Self:
        return replace(self, body=without_managed_fields(self.body | {"metadata": live["metadata"]}))

    def with_generation(self, live: Json, parse: Callable[[bool], ParsedSpec], now: float) -> Self:
        """`parse` is told whether to skip unknown fields."""
        parsed, spec_error = None, None
        try:
            parsed = parse(False)
        except ReconcilerError as error:
            drop_frames(spec_error := error)
            with suppress(ReconcilerError):
                Target.parse(dig(live, "spec", "target") or {})  # Where to write, and as whom, must be certain.
                parsed = parse(True)
        own_spec, spec = parsed or (self.own_spec, self.spec)
        if spec and self.read_only:
            spec = spec.model_copy(update={"drift": spec.drift.model_copy(update={"mode": "observe"})})
        return replace(
            self,
            body=without_managed_fields({"metadata": live["metadata"], "spec": live.get("spec")}),
            seen_at=now,
            spec=spec,
            own_spec=own_spec,
            spec_error=spec_error,
            spec_is_current=parsed is not None,
            last_unreadable=self.last_unreadable if parsed else live["metadata"]["generation"],
        )

    @property
    def generation(self) -> int:
        return int(self.body["metadata"]["generation"])

    @property
    def is_suspended(self) -> bool:
        """Read from the body, so that a suspension works even if the rest of the spec is invalid."""
        return bool(dig(self.body, "spec", "suspend"))

    @property
    def is_observing(self) -> bool:
        return self.read_only or dig(self.body, "spec", "drift", "mode") == "observe"

    @property
    def is_being_deleted(self) -> bool:
        return "deletionTimestamp" in self.body["metadata"]

    @property
    def other_cluster(self) -> Hashable:
        """Equal for the owners that share a target other than the daemon's own cluster."""
        target = self.spec.target if self.spec else None
        return target and (target.cluster or (target.kubeconfig_from and (self.owner, target.kubeconfig_from)))
