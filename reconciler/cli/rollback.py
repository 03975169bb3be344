"""The command that holds an Environment, or one of its components, at an earlier revision."""

from collections.abc import Iterator
from contextlib import suppress

import click

from reconciler.api.objects import Json, dig
from reconciler.api.status import EnvironmentStatus
from reconciler.cli import environments, terminal
from reconciler.cli.environments import Environment
from reconciler.cli.options import ClusterAccess, examples, target_title, with_access, with_yes
from reconciler.cli.selection import live_context
from reconciler.engine import audit
from reconciler.errors import InvalidInputError, ReconcilerError, did_you_mean
from reconciler.masking import printable
from reconciler.record.model import Record
from reconciler.record.store import Store
from reconciler.report import resources
from reconciler.report.diff import Line, text_lines
from reconciler.report.environment import addressed, short
from reconciler.report.wording import ROLLING_BACK


@click.command(
    epilog=examples(
        "reconciler rollback prod -n shop",
        "reconciler rollback prod --to 4",
        "reconciler rollback prod --component web",
    )
)
@click.argument("name")
@click.option("--to", type=int, metavar="N", help="A number from reconciler history. [default: the previous]")
@click.option("--component", metavar="NAME", help="Only this one goes back. The others are held as they are.")
@click.option("--reason", help="Shown in the change log.")
@with_yes
@with_access
def rollback(
    name: str, to: int | None, component: str | None, reason: str | None, yes: bool, access: ClusterAccess
) -> None:
    """Apply an earlier revision from the record, without Git, and hold it until resume.

    It shows what would change, and asks only on a terminal.
    """
    environment = environments.named(access, name, instances=False)
    status, store = environment.status, Store(environment.cluster, environment.owner)
    names = [listed.name for listed in status.components]
    if component is not None and component not in names:
        hint = did_you_mean(component, names) or f" It has: {', '.join(names) or 'none'}."
        raise InvalidInputError(f"{environment} has no component {component}.{hint}")
    with suppress(ReconcilerError):  # The daemon needs the record. A person in a hurry can do without it.
        store.load()
    if to is None:
        to = _previous_of(component, store.record) if component else _previous(status)
    revisions = {revision.number: revision for revision in status.history}
    if to not in revisions:
        numbers = ", ".join(map(str, revisions))
        known = f"Its history has only: {numbers}." if revisions else "Nothing has been applied."
        earlier = f"earlier revision with another {component}" if component else "earlier revision"
        raise InvalidInputError(f"{environment} has no {earlier if to is None else f'revision {to}'}. {known}")

    request = {"requests": {"rollback": {"to": to, "component": component, "reason": reason}}}
    what = f"{component} of {environment}" if component else str(environment)
    goal = f"revision {to} ({short(revisions[to].revision)})"
    try:
        terminal.show(_plan_lines(environment, store, request) if store.exists else _undone_lines(status, to))
    except ReconcilerError as error:
        if component:
            raise
        terminal.note(f"No plan could be made: {error}")
    if terminal.is_interactive() and not yes:
        where = target_title(environment.body["spec"].get("target") or {}, environment.cluster)
        terminal.confirm(f"This is {what} in {where}. Roll it back to {goal}?")
    environment.patch_spec(request)
    terminal.say(f"Rolling {what} back to {goal}.")
    stays = "Every component then stays as it is" if component else "It stays there"
    terminal.say(f"{stays}, whatever is committed, until: reconciler resume {addressed(environment.owner)}")
    if dig(environment.body, "spec", "suspend"):
        terminal.note("It is suspended, so nothing is applied yet. The first resume ends only the suspension.")


def _previous(status: EnvironmentStatus) -> int | None:
    """A rollout that is stuck or has failed is in no history, so the one before it is the last entry."""
    if not status.history:
        return None
    last = status.history[-1]
    if status.unfinished_rollout and not status.requests.rollback:
        return last.number
    previous = (
        last.rollback_to if last.rollback_to and last.rollback_component else (last.rollback_to or last.number) - 1
    )
    return previous if previous >= status.history[0].number else None


def _previous_of(component: str, record: Record) -> int | None:
    """The latest revision in which it was otherwise, and which no rollback of it has left behind."""
    if not record.history:
        raise InvalidInputError(
            f"only the record tells when {component} last changed, and it could not be read. "
            "Give --to N, from reconciler history."
        )
    present = record.rollouts[component].release if component in record.rollouts else record.releases.get(component)
    before = record.history[-1].summary.number + 1
    for past in reversed(record.history):
        summary, digest = past.summary, dig(past.releases.get(component), "digest")
        if summary.number < before and digest:
            if present is None or digest != present.digest:
                return summary.number
            if summary.rollback_to and summary.rollback_component in (None, component):
                before = summary.rollback_to
    return None


def _plan_lines(environment: Environment, store: Store, request: Json) -> Iterator[Line]:
    body = environment.body | {"spec": environment.body["spec"] | request}
    plan = audit.against_record(live_context(body, environment.cluster), store)
    yield f"The rollback's plan: {resources.summary(plan.differences) or 'nothing to change'}.", "bold"
    yield from text_lines((resources.describe(verdict, terminal.masker) for verdict in plan.differences), ROLLING_BACK)
    yield from ((printable(f"note: {note}"), "cyan") for note in plan.notes)


def _undone_lines(status: EnvironmentStatus, to: int) -> Iterator[Line]:
    yield f"The record could not be read, so no fields are shown. This has changed since revision {to}:", "bold"
    for past in (past for past in status.history if past.number > to):
        more = [f"and {past.more_changes} more"] if past.more_changes else []
        yield printable(f"  Revision {past.number} ({short(past.revision)}): {past.subject or ''}"), ""
        yield from ((printable(f"    {change}"), "") for change in (*past.changes, *more))
    if status.unfinished_rollout:
        yield "  The rollout under way", ""
