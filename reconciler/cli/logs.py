"""The command that shows what a run printed."""

import click

from reconciler.api.objects import Owner
from reconciler.cli import terminal
from reconciler.cli.options import ClusterAccess, examples, with_access
from reconciler.errors import InvalidInputError
from reconciler.runners.reading import LogNote, LogReader


@click.command(
    epilog=examples(
        "reconciler logs prod migrate -n shop -f",
        "reconciler logs prod database --action plan",
        "reconciler logs clusteroperation/install -n reconciler-system",
    )
)
@click.argument("name")
@click.argument("component", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends.")
@click.option("--action", metavar="NAME", help="The latest run of this action, such as deploy, plan, apply or drift.")
@with_access
def logs(name: str, component: str | None, follow: bool, action: str | None, access: ClusterAccess) -> None:
    """Show the log of a script or Terraform component: the run under way, or else the latest."""
    namespace = access.own_namespace
    reader = LogReader(access.cluster(), namespace, _owner(name, namespace), component or "", action or "")
    for piece in reader.read(follow=follow):
        if isinstance(piece, LogNote):
            terminal.note(piece.text)
        else:
            terminal.stream(piece)


def _owner(name: str, namespace: str) -> Owner:
    """No resource is read, since `reconciler apply` leaves logs and needs none."""
    kind, _, name = name.rpartition("/")
    if kind.lower() in ("", "env", "environment", "environments"):
        return Owner("Environment", namespace, name)
    if kind.lower() in ("clusteroperation", "clusteroperations"):
        return Owner("ClusterOperation", "", name)
    raise InvalidInputError(f"give the name alone, and the namespace with -n: {name} -n {kind}")
