"""What a status has to tell: how it differs from the one before, and what is wrong in it."""

import re
from collections.abc import Iterator
from datetime import timedelta

from reconciler.api import times
from reconciler.api.objects import Owner
from reconciler.api.status import Condition, EnvironmentStatus, PendingPlan, RevisionStatus
from reconciler.plan import hand_edits
from reconciler.report.environment import (
    addressed,
    approve_command,
    commit_lines,
    failures_elsewhere,
    next_opening,
    short,
)
from reconciler.report.notice import LISTED, Notice, Topic, cut, sentence

# A new resource can find an old record, whose history is not to be reported.
_RECENT = timedelta(minutes=10)
_WORD_WITH_A_DIGIT = re.compile(r"\b\w*\d\w*")
_ALERT_LENGTH = 1500


def changes(owner: Owner, before: EnvironmentStatus, after: EnvironmentStatus) -> Iterator[Notice]:
    """`before` is stored in the same write as the notices that led to it, so a restart finds none of them again."""
    ready, was_ready, plan = after.condition("Ready"), before.condition("Ready"), after.pending_plan
    yield from (_applied(owner, revision) for revision in new_revisions(before, after))
    if ready and ready.status == "False" and _failure(ready) != _failure(was_ready):
        yield Notice("Failed", owner, ready.message)
    if ready and ready.status == "True" and was_ready and was_ready.status == "False":
        since = f"It had been failing since {was_ready.last_transition_time}."
        yield Notice("Recovered", owner, f"The last reconcile met no error. {since}", revision=after.applied_revision)
    if plan and (
        before.pending_plan is None or before.pending_plan.id != plan.id or _has_failed_since(before.pending_plan, plan)
    ):
        yield _approval(owner, plan, LISTED)


def _has_failed_since(before: PendingPlan, plan: PendingPlan) -> bool:
    """A plan is announced before anybody knows how its commits fare. One of the last release had none listed."""
    return before.commits is not None and bool(failures_elsewhere(plan) - failures_elsewhere(before))


def auto_rollback(owner: Owner, before: EnvironmentStatus, after: EnvironmentStatus) -> Iterator[Notice]:
    hold, known = after.auto_rollback, before.auto_rollback
    if hold and not (known and (known.time, known.after) == (hold.time, hold.after)):
        what = f"Commit {short(hold.revision)}" if hold.revision else "The last change"
        text = (
            f"{what} did not become healthy, so autoRollback goes back to revision {hold.to}.\n{hold.reason}\n"
            "The next commit that changes something is tried. "
            f"To try this one again, run: reconciler sync {addressed(owner)}"
        )
        yield Notice("RolledBack", owner, text, revision=hold.revision, time=hold.time)


def problems(owner: Owner, status: EnvironmentStatus) -> Iterator[Notice]:
    drifted, ready = status.condition("Drifted"), status.condition("Ready")
    if drifted and drifted.status == "True" and drifted.reason != "Snoozed":
        lines = [drifted.message] if status.drifted_resources > 1 or drifted.reason == "HealFight" else []
        lines += [sentence(resource, owner) for resource in status.drift[:LISTED] if not resource.snoozed_until]
        yield Notice("DriftDetected", owner, cut("\n".join(lines), _ALERT_LENGTH), time=drifted.last_transition_time)
    if ready and ready.status == "False":
        yield Notice("Failed", owner, ready.message, time=ready.last_transition_time)
    if status.pending_plan and status.pending_plan.needs_approval:
        yield _approval(owner, status.pending_plan, 0)


def unknown(status: EnvironmentStatus) -> list[Topic]:
    """Drift that cannot be seen for now has not ended."""
    drifted = status.condition("Drifted")
    is_blind = drifted and drifted.status == "Unknown" and drifted.reason not in ("NothingApplied", "RunsNotObserved")
    return ["DriftDetected"] if is_blind else []


def _failure(ready: Condition | None) -> str | None:
    """Ports, times and durations differ from try to try, and make no new failure."""
    return f"{ready.reason} {_WORD_WITH_A_DIGIT.sub('', ready.message)}" if ready and ready.status == "False" else None


def new_revisions(before: EnvironmentStatus, after: EnvironmentStatus) -> list[RevisionStatus]:
    known = {(revision.number, revision.time) for revision in before.history}
    oldest = "" if known else times.stamp(times.now() - _RECENT)
    return [
        revision
        for revision in after.history
        if (revision.number, revision.time) not in known and revision.time >= oldest
    ]


def _applied(owner: Owner, applied: RevisionStatus) -> Notice:
    what = f"a rollback to revision {applied.rollback_to}" if applied.rollback_to else applied.subject
    commit = f" ({short(applied.revision)})" if applied.revision else ""
    return Notice(
        "Applied",
        owner,
        f"Revision {applied.number}{commit}{f': {what}' if what else ''}",
        objects=tuple(applied.changes[:LISTED]),
        more=len(applied.changes[LISTED:]) + (applied.more_changes or 0),
        revision=applied.revision,
        time=applied.time,
    )


def _approval(owner: Owner, plan: PendingPlan, listed: int) -> Notice:
    opening = [next_opening(plan.window.opens_at)] if plan.window else []
    overwrites = (note for note in plan.notes if note.startswith(hand_edits.NOTE))
    why = " ".join([f"A plan waits, {plan.summary}, because {plan.reason}.", *opening, *overwrites])
    return Notice(
        "ApprovalNeeded" if plan.needs_approval else "WindowClosed",
        owner,
        "\n".join([why, *(text for text, _ in commit_lines(plan))]),
        tuple(plan.resources[:listed]),
        len(plan.resources[listed:]) + (plan.more_resources or 0),
        revision=plan.revision,
        command=approve_command(owner, plan.id) if plan.needs_approval else None,
        time=plan.since,
    )
