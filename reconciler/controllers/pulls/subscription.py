"""Which repository's pull requests an environment wants to hear of, and what it has been told."""

from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.api.component import Source
from reconciler.api.environment import EnvironmentSpec
from reconciler.api.pull_requests import PullRequests
from reconciler.controllers.managed import Managed
from reconciler.controllers.pulls.comment import Report
from reconciler.controllers.sources import sources_of
from reconciler.git_hosts.client import GitHostClient


@dataclass
class PullRequestState:
    """Of one pull request. It only saves work: the comment itself is found again by its marker."""

    looked_at: object = None
    """While this stays the same, so does the commit that it branched from."""
    rendered_from: object = None
    report: Report | None = None
    published: Report | None = None
    failures: int = 0
    retry_at: float = 0
    """Set while the render has failed for a cause that may pass."""


@dataclass
class SubscriptionState:
    pulls: dict[int, PullRequestState] = field(default_factory=dict)
    problems: set[str] = field(default_factory=set)
    client: GitHostClient | None = None
    """It lives, with its ETags, for as long as some environment holds it here."""

    def retries_after(self, started: float) -> list[float]:
        """One that was due before a round started has had its chance in it, and would else come again at once."""
        return [progress.retry_at for progress in self.pulls.values() if progress.retry_at > started]


class Subscription(NamedTuple):
    managed: Managed
    spec: EnvironmentSpec
    settings: PullRequests
    source: Source | None
    """The environment's own, or else its first component's."""

    @classmethod
    def of(cls, managed: Managed) -> "Subscription | None":
        spec = managed.spec
        if spec is None or spec.pull_requests is None or spec.teardown or managed.is_being_deleted:
            return None
        source = spec.source or next(iter(sources_of(managed.owner, spec).values()), None)
        return cls(managed, spec, spec.pull_requests, source)

    @property
    def repo(self) -> str:
        return self.source.repo if self.source else ""

    @property
    def name(self) -> str:
        return self.settings.name or str(self.managed.owner)

    @property
    def inputs(self) -> tuple[int, str | None]:
        """When these change, so may its plans, though no pull request has."""
        return self.managed.generation, self.managed.revision
