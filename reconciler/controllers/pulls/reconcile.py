"""Brings the comments and statuses of one repository's open pull requests up to date. It writes to no cluster."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property

from reconciler.api.component import Source
from reconciler.controllers.pulls.comment import Report, marker, report
from reconciler.controllers.pulls.review import PullRequestDiff, Review, review
from reconciler.controllers.pulls.subscription import PullRequestState, Subscription, SubscriptionState
from reconciler.controllers.sources import place_of, sources_of
from reconciler.engine.files import Checkout
from reconciler.errors import HaltedError, ReconcilerError
from reconciler.git_hosts.client import RateLimitedError
from reconciler.git_hosts.host import GitHost, PullRequest
from reconciler.plan.plan import Plan
from reconciler.source.repositories import Commit, Repositories

_FIRST_RETRY, _LAST_RETRY = 30, 3600


class SharedLookups:
    """What the environments that take their turns together look up only once."""

    def __init__(self, repositories: Repositories, read_secret: Callable[[str], Mapping[str, bytes]]) -> None:
        self.repositories, self.started = repositories, time.monotonic()
        self.read_secret, self.branching = cache(read_secret), cache(repositories.branching)


@dataclass(frozen=True)
class SubscriptionPass:
    subscription: Subscription
    host: GitHost
    lookups: SharedLookups

    def steps(self, state: SubscriptionState) -> Iterator[ReconcilerError | None]:
        """One for each pull request, with what went wrong there, which does not hold up the others."""
        pulls = self.host.open_pull_requests()
        state.pulls = {pull.number: state.pulls[pull.number] for pull in pulls if pull.number in state.pulls}
        for pull in pulls:
            try:
                self._reconcile_one(pull, state)
            except (RateLimitedError, HaltedError):
                raise
            except ReconcilerError as error:
                yield ReconcilerError(str(error), subject=f"pull request {pull.number}")
            else:
                yield None

    def _reconcile_one(self, pull: PullRequest, state: SubscriptionState) -> None:
        if pull.from_fork and not self.subscription.settings.forks:
            return
        sources = {name: source for name, source in self._sources.items() if self._follows(source.ref, pull.target)}
        if not sources and pull.number not in state.pulls:
            return
        progress = state.pulls.setdefault(pull.number, PullRequestState())
        if not sources:  # It has been pointed at another branch.
            progress.rendered_from = None
        if 0 < progress.retry_at <= time.monotonic():
            progress.looked_at = progress.rendered_from = None
        if progress.looked_at != (looked_at := (pull, self.subscription.inputs, tuple(sources))):
            self._look_at(pull, sources, progress)
            progress.looked_at = looked_at
        if progress.report and progress.report != progress.published and self._publish(pull, progress.report):
            progress.published = progress.report

    @cached_property
    def _sources(self) -> dict[str, Source]:
        managed, spec, *_ = self.subscription
        here = place_of(self.subscription.repo)
        return {
            name: source for name, source in sources_of(managed.owner, spec).items() if place_of(source.repo) == here
        }

    def _follows(self, ref: str, branch: str) -> bool:
        return branch == (self.host.default_branch() if ref == "HEAD" else ref.removeprefix("refs/heads/"))

    def _look_at(self, pull: PullRequest, sources: dict[str, Source], progress: PullRequestState) -> None:
        owner = self.subscription.managed.owner
        found = self._review(pull, sources, progress) if sources else Review(Plan(owner), changes_something=False)
        if found is None:
            return
        progress.report = report(self.subscription.name, pull.head, found)
        if any(error.retryable for error in found.plan.errors):
            progress.retry_at = time.monotonic() + min(_FIRST_RETRY * 2**progress.failures, _LAST_RETRY)
            progress.failures = min(progress.failures + 1, 10)
        else:
            progress.failures, progress.retry_at = 0, 0

    def _review(self, pull: PullRequest, sources: dict[str, Source], progress: PullRequestState) -> Review | None:
        """None if the last one still holds."""
        managed, spec, *_ = self.subscription
        source, repositories = next(iter(sources.values())), self.lookups.repositories
        secret = self.lookups.read_secret(source.secret_ref.name) if source.secret_ref else None
        target, head = (
            repositories.resolve(source.repo, ref, secret, fetched_since=self.lookups.started)
            for ref in (f"refs/heads/{pull.target}", pull.head)
        )
        base, paths = self.lookups.branching(target, head)
        if progress.rendered_from == (rendered_from := (base.sha, head.sha, spec, tuple(sources))):
            return None
        with ExitStack() as held:
            change = PullRequestDiff(self._checkout(base, held), self._checkout(head, held), paths, sources)
            found = review(managed.owner, spec, change, managed.services.settings, self.lookups.read_secret)
        progress.rendered_from = rendered_from
        return found

    def _checkout(self, commit: Commit, held: ExitStack) -> Checkout:
        root = held.enter_context(self.lookups.repositories.checkout(commit))
        return Checkout(root, root, commit.sha)

    def _publish(self, pull: PullRequest, report: Report) -> bool:
        """Whether all of it is published."""
        start = marker(self.subscription.name)
        marked = [comment for comment in self.host.comments(pull, self.lookups.started) if comment.opens_with(start)]
        # Anyone can write the marker.
        ours = next((comment for comment in marked if comment.author == self.host.account()), None)
        if ours is None and not report.worth_a_comment:
            return True
        if ours is None or not ours.says(report.body):
            self.host.write_comment(pull, report.body, ours)
        return self.host.set_status(pull, report.status)
