"""The command that reads the change log."""

from contextlib import suppress
from datetime import timedelta

import click

from reconciler.api import times
from reconciler.api.changes import ACTIONS, ChangeEntry, DroppedEntries
from reconciler.api.model import seconds
from reconciler.api.names import CHANGE_LOG_LABEL
from reconciler.api.objects import Owner
from reconciler.cli import environments, terminal
from reconciler.cli.options import ClusterAccess, examples, with_access, with_everywhere
from reconciler.errors import InvalidInputError, did_you_mean
from reconciler.kube.client import CHANGE_LOGS
from reconciler.kube.transport import ApiError
from reconciler.plan.policy import matches_any
from reconciler.record.changes import added_up, merged, owner_of, read_page
from reconciler.report import changes as views


def _moment(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str:
    if value is None:
        return ""
    with suppress(InvalidInputError):
        return times.stamp(times.now() - timedelta(seconds=seconds(value)))
    with suppress(OverflowError):
        if moment := times.parse_stamp(value):
            return times.stamp(moment).zfill(20)
    raise click.BadParameter(f"{value!r} is no duration or time. Write it like 30d, 2026-01-05 or 2026-01-05T09:30:00Z")


@click.command(
    epilog=examples(
        "reconciler changes prod -n shop --since 30d",
        "reconciler changes -A --by alice@example.com",
        "reconciler changes prod -n shop --action edit --since 2026-01-01 --until 2026-02-01 -o csv",
    )
)
@click.argument("name", required=False)
@with_everywhere
@click.option("--since", metavar="WHEN", callback=_moment, help="A duration such as 30d, or a date or time in UTC.")
@click.option("--until", metavar="WHEN", callback=_moment, help="Only before this.")
@click.option("--by", metavar="WHO", help="A user, a commit's author, or a tool where no user is known. * matches all.")
@click.option("--action", "actions", metavar="ACTION", multiple=True, help="Such as edit or approve. Repeatable.")
@with_access
@click.option("-o", "--output", type=click.Choice(["text", "json", "csv"]), default="text", help="How to print them.")
def changes(
    name: str | None,
    everywhere: bool,
    since: str,
    until: str,
    by: str | None,
    actions: tuple[str, ...],
    access: ClusterAccess,
    output: str,
) -> None:
    """List who changed what and when, and what became of it.

    It lists hand edits, applies, approvals, rollbacks, suspensions and snoozes, oldest first. It also works for an
    Environment that has been deleted.
    """
    for action in set(actions) - set(ACTIONS):
        raise click.UsageError(f"There is no action {action}.{did_you_mean(action, ACTIONS)} Use: {', '.join(ACTIONS)}")
    logs = _Logs(access, name, everywhere)
    found = [
        (owner, entry)
        for (owner, _), entry in logs.entries.items()
        if (entry.last_time if entry.count else entry.time) >= since and (not until or entry.time < until)
        if (not actions or entry.action in actions) and (by is None or _is_by(entry, by))
    ]
    found.sort(key=lambda logged: logged[1].time)
    dropped = [
        (owner, part) for owner, parts in logs.dropped.items() for part in added_up(parts) if part.until >= since
    ]
    notes = [*(views.note_on(*gap) for gap in dropped), *logs.notes]
    if output == "json":
        gaps = [{"environment": str(owner), "kind": owner.kind} | part.to_json() for owner, part in dropped]
        terminal.show_json({"changes": [views.document(*logged) for logged in found], "dropped": gaps, "notes": notes})
        return
    if output == "csv":
        terminal.hand_over(views.spreadsheet(found))
    elif found:
        terminal.say(views.text(found))
    else:
        advice = "" if logs.dropped or everywhere or name else f" in {access.own_namespace}. Try -A"
        terminal.say("No change matches." if logs.entries else f"No changes are logged{advice}.", err=True)
    for note in notes:
        terminal.note(note)


def _is_by(entry: ChangeEntry, who: str) -> bool:
    """Anyone can give their tool a colleague's name, so a tool counts only where no user is known."""
    person, _, address = (entry.author or "").removesuffix(">").partition(" <")
    users = [part.removesuffix(")") for user in (entry.user or "").split(", ") for part in user.split(" (")]
    names = (*users, entry.user or entry.manager, entry.author, person, address)
    return any(matches_any(name, [who]) for name in names if name)


class _Logs:
    """All that is logged of the owners that the command names."""

    def __init__(self, access: ClusterAccess, name: str | None, everywhere: bool) -> None:
        self.entries: dict[tuple[Owner, str], ChangeEntry] = {}
        self.dropped: dict[Owner, list[DroppedEntries]] = {}
        """With a key for each owner that has a log."""
        self.notes: list[str] = []
        resource, bare_name = environments.kind_and_name(name) if name else (None, None)
        self._wanted = resource and (resource.kind, bare_name)
        selector = CHANGE_LOG_LABEL
        if resource and bare_name and not (everywhere and resource.namespaced):
            selector += f"={Owner(resource.kind, access.own_namespace if resource.namespaced else '', bare_name).id}"
        is_cluster_scoped = bool(resource and not resource.namespaced)
        try:  # The log of such an owner is in the daemon's namespace, which -n need not name.
            self._read(access, "" if everywhere or is_cluster_scoped else access.own_namespace, selector)
        except ApiError as error:
            if everywhere or not (is_cluster_scoped and access.namespace and error.code == 403):
                raise
            self._read(access, access.own_namespace, selector)
        self._note_unlogged(access, everywhere or is_cluster_scoped)
        if name and not (self.dropped or self.notes or everywhere):
            environments.named(access, name)  # A misspelt name must not read as "nothing has changed".

    def _is_wanted(self, owner: Owner) -> bool:
        return self._wanted in (None, (owner.kind, owner.name))

    def _read(self, access: ClusterAccess, namespace: str, selector: str) -> None:
        try:
            for body in access.cluster().objects(CHANGE_LOGS, namespace, selector):
                if (page := read_page(body)) is None:
                    place = f"{body['metadata']['namespace']}/{body['metadata']['name']}"
                    self.notes.append(f"The page {place} is left out: it is damaged, or needs a newer reconciler.")
                elif self._is_wanted(owner := owner_of(body, page)):
                    self.dropped.setdefault(owner, []).extend(page.dropped)
                    for entry in page.entries:
                        self.entries[owner, entry.id] = merged(self.entries.get((owner, entry.id)), entry)
        except ApiError as error:
            if error.code != 404:
                raise
            advice = "Install the CRDs: reconciler crds | kubectl apply --server-side -f -"
            raise InvalidInputError(f"this cluster keeps no change log yet. {advice}") from None

    def _note_unlogged(self, access: ClusterAccess, everywhere: bool) -> None:
        with suppress(ApiError, InvalidInputError):  # The log is worth reading without the right to these.
            for environment in environments.listed(access, everywhere=everywhere):
                count = environment.body.get("status", {}).get("unloggedChanges")
                if count and self._is_wanted(environment.owner):
                    self.notes.append(f"Entries of {environment} are not written yet: {count}. Its Events say why.")
