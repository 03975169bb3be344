"""The commit that a change is put down to, in the history and in messages."""

from collections.abc import Iterable

from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState
from reconciler.errors import ReconcilerError
from reconciler.record.model import Record

NO_COMMIT = "(no commit: the spec, a variable or a remote source has changed)"


def attributed_commit(
    context: Context, desired: DesiredState, record: Record, components: Iterable[str]
) -> tuple[str | None, str | None]:
    """Its id and its subject: the newest that has changed their files since the last revision on record."""
    follows_git = context.owner.kind == "Environment" and not desired.rollback_to
    if not follows_git or not desired.revision or desired.revision.endswith("-dirty"):
        return desired.revision, desired.subject
    since = record.history[-1].summary.revision if record.history else None
    reads = [read for name in components for read in context.memory.reads.get(name, ())]
    try:
        changes = [change for read in reads if (change := read.last_change(since))]
    except ReconcilerError:  # The apply matters more than its caption.
        return desired.revision, desired.subject
    if not changes:
        return desired.revision, NO_COMMIT if record.history else desired.subject
    newest = max(changes, key=lambda change: (change.time, change.sha == desired.revision))
    return newest.sha, newest.subject
