"""Where one commit's history left another's, and what it has changed since."""

from dataclasses import dataclass

from reconciler.errors import InvalidInputError
from reconciler.source.command import Git, GitFailedError


@dataclass(frozen=True)
class Branching:
    base: str
    """The newest commit that both have."""
    paths: tuple[str, ...]


def branching(git: Git, target: str, head: str) -> Branching:
    """Both are whole commit ids."""
    try:
        base = git.run("merge-base", target, head).decode().strip()
    except GitFailedError:
        raise InvalidInputError(f"The commit {head[:12]} shares no history with its target branch.") from None
    listing = git.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", base, head)
    return Branching(base, tuple(listing.decode(errors="replace").split("\0")[:-1]))
