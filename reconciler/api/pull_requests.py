"""Plans on pull requests."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from reconciler.api.component import LocalRef
from reconciler.api.model import Model, Text


class PullRequests(Model):
    """Each open pull request that changes the environment gets its plan as a comment."""

    provider: Literal["github", "gitlab"]
    """The Git host's kind."""
    secret_ref: LocalRef
    """A Secret whose key `token` may read pull requests, comment and set a commit status. It may hold a `ca.crt`."""
    api_url: Text | None = None
    """The default follows from the repository's host."""
    forks: bool = False
    """Also plan pull requests from forks, which lets whoever can open one have the daemon render their files."""
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._/-]{0,99}$")] | None = None
    """Names the comment and the status. The default is `NAMESPACE/NAME`, so set it where two clusters share that."""
