"""The command that shows what a run or a workload's Pods printed."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import click

from reconciler.api.objects import Owner
from reconciler.cli import terminal
from reconciler.cli.options import ClusterAccess, examples, with_access
from reconciler.errors import InvalidInputError
from reconciler.kube.transport import ApiError
from reconciler.runners.reading import LogNote, LogReader


@click.command(
    epilog=examples(
        "reconciler logs prod web -n shop -f",
        "reconciler logs prod deployment/web -c app --previous",
        "reconciler logs prod database --action plan",
        "reconciler logs clusteroperation/install -n reconciler-system",
    )
)
@click.argument("name")
@click.argument("part", metavar="[COMPONENT | KIND/OBJECT]", default="")
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends. For Pods, until Ctrl-C.")
@click.option("--action", metavar="NAME", help="The latest run of this action, such as deploy, plan, apply or drift.")
@click.option("--pods", is_flag=True, help="The Pods, though there is a run's log too.")
@click.option("-c", "--container", metavar="NAME", help="Only this container of each Pod.")
@click.option("-p", "--previous", is_flag=True, help="Only what each container printed before it last restarted.")
@click.option("--tail", metavar="LINES", type=click.IntRange(0, 10**9), help="Only the last lines of each container.")
@with_access
def logs(
    name: str,
    part: str,
    follow: bool,
    action: str | None,
    pods: bool,
    container: str | None,
    previous: bool,
    tail: int | None,
    access: ClusterAccess,
) -> None:
    """Show the logs of a workload's Pods, or of a script or Terraform component.

    For a script or Terraform, that is the run under way, or else the latest.
    """
    owner, no_run = _owner(name, access.own_namespace), None
    if pods or container or previous or tail is not None or "/" in part:
        if action or owner.kind != "Environment":
            raise click.UsageError("That is a run's log, so it takes neither KIND/OBJECT nor the flags for Pods.")
    else:
        pieces = LogReader(access.cluster(), access.own_namespace, owner, part, action or "").read(follow=follow)
        try:
            first = next(pieces)
        except (InvalidInputError, ApiError) as error:
            if action or owner.kind != "Environment" or (isinstance(error, ApiError) and error.code != 403):
                raise
            no_run = error
        else:
            _show_run(chain([first], pieces))
            return
    from reconciler.cli.pod_logs import pod_logs_of, show_pod_logs

    found = replace(pod_logs_of(access, owner, part, no_run), container=container, previous=previous, tail=tail)
    sys.exit(show_pod_logs(found, follow=follow))


def _show_run(pieces: Iterator[str | LogNote]) -> None:
    for piece in pieces:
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
