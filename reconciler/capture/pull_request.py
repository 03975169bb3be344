"""Opens what was captured as a pull request, or adds it to the one that is open for that Environment."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reconciler.api.objects import Owner
from reconciler.capture.change import FieldEdit
from reconciler.capture.trials import Capture
from reconciler.engine.files import Checkout
from reconciler.errors import InvalidInputError, SourceError
from reconciler.git_hosts.client import GitHostError
from reconciler.git_hosts.host import GitHost, PullRequest
from reconciler.masking import Masker, printable
from reconciler.plan.paths import spell
from reconciler.report.diff import code
from reconciler.report.notice import cut
from reconciler.source.git.branches import RemoteBranches

_LISTED, _LINE_LENGTH, _TITLE_LENGTH = 50, 500, 200


@dataclass(frozen=True)
class Incident:
    owner: Owner
    uid: str
    """Two clusters may each have an Environment of this name."""
    reasons: Sequence[str]
    """Those of the snoozes."""

    @property
    def branch_prefix(self) -> str:
        return f"reconciler/capture/{self.owner.namespace}-{self.owner.name[:60]}-{self.uid[:8]}-"


def propose(
    incident: Incident,
    host: GitHost,
    branches: RemoteBranches,
    ref: str,
    capture: Callable[[Checkout, bool], Capture],
    masker: Masker,
) -> tuple[Capture, str | None, str]:
    """Gives the pull request's address too, and what was done to it. `capture` is told if one is open already."""
    target = host.default_branch() if ref == "HEAD" else ref.removeprefix("refs/heads/")
    if branches.tip(target) is None:
        raise InvalidInputError(f"the Environment follows {target}, which is no branch, so it takes no pull request.")
    pull = _open_one(host, incident, target)
    # On top of the open one, which may hold a reviewer's commits, or the only copy of an edit that was healed since.
    parent, root = branches.checkout(pull.branch if pull else target)
    result = capture(Checkout(root, root, parent), pull is not None)
    if not result.draft.edited:
        return result, pull.url if pull else None, "Nothing to add to"
    headline, body, message = _texts(incident, result, masker)
    commit = branches.commit(parent, _files(result, root), message)
    if pull:
        branches.push(commit, pull.branch)
        host.write_comment(pull.number, body, None)
        return result, pull.url, "Added a commit to"
    # Named for its content, so that of two runs at once only one can push.
    branch = incident.branch_prefix + branches.tree_of(commit)[:8]
    if branches.tip(branch):  # It is left from a pull request that was closed.
        branch = incident.branch_prefix + commit[:8]
    branches.push(commit, branch)
    try:
        return result, host.open_pull_request(branch, target, headline, body), "Opened"
    except GitHostError as error:
        if 400 <= error.code < 500:  # Else it may have been opened after all.
            with suppress(SourceError):
                branches.push("", branch)
        raise


def _open_one(host: GitHost, incident: Incident, target: str) -> PullRequest | None:
    ours = (pull for pull in host.open_pull_requests() if pull.branch.startswith(incident.branch_prefix))
    return next((pull for pull in ours if pull.target == target and not pull.from_fork), None)


def _files(result: Capture, root: Path) -> dict[str, str | None]:
    return {path.relative_to(root).as_posix(): text for path, text in result.draft.edited.items()}


def _inert(text: str) -> str:
    """A title and a commit's message have no code spans, and hosts act on `@name`, `closes #1` and `[skip ci]`."""
    return re.sub(r"(?<!\w)@|[#!<>`]|\[(?=[^\]]*\s)", "", text)


def _texts(incident: Incident, result: Capture, masker: Masker) -> tuple[str, str, str]:
    """The title, the description and the commit's message. In a code span, a name pings nobody and closes no issue."""

    def line(text: str) -> str:
        return cut(printable(masker.text(text)), _LINE_LENGTH)

    def edit(change: FieldEdit, quote: Callable[[str], str]) -> str:
        user, tool = (name and quote(line(name)) for name in (change.user, change.manager))
        by = f"by {user} with {tool}" if user and tool else f"by {user or tool or 'someone unknown'}"
        what = quote(line(f"{change.declared.key}: {spell(change.path) or 'deleted'}"))
        return f"- {what}, {by}" + (f" at {change.time}" if change.time else "")

    editors = dict.fromkeys(filter(None, (change.user or change.manager for change in result.placed)))
    names = _inert(line(", ".join(editors)))
    headline = cut(f"Keep the hand edit in {incident.owner}" + (f" by {names}" if names else ""), _TITLE_LENGTH)
    placed, more = result.placed[:_LISTED], len(result.placed[_LISTED:])
    rest = [f"- and {more} more"] * bool(more)
    parts = [
        f"This makes Git say what was changed by hand in the Environment {code(str(incident.owner))}.",
        "\n".join([*(edit(change, code) for change in placed), *rest]),
        *(f"Reason for the snooze: {code(line(reason))}" for reason in incident.reasons),
    ]
    if result.refused:
        refused = [f"- {code(line(f'{change}: {why}'))}" for change, why in result.refused.items()]
        parts += ["Not captured:", "\n".join(refused[:_LISTED])]
    message = "\n".join([headline, "", *(edit(change, _inert) for change in placed), *rest, ""])
    return headline, "\n\n".join(parts), message
