"""Plans on pull requests."""

from typing import Literal

from reconciler.api.component import LocalRef
from reconciler.api.model import Model, Text


class PullRequests(Model):
    """Each open pull request that changes the environment gets its plan as a comment."""

    provider: Literal["github", "gitlab"]
    """The Git host's kind."""
    secret_ref: LocalRef
    """A Secret whose key `token` may read pull requests, comment and set a commit status."""
    api_url: Text | None = None
    """The default follows from the repository's host."""
