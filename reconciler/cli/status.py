"""The commands that read what the daemon reports: status and history."""

import click

from reconciler.api.objects import Json
from reconciler.cli import environments, terminal
from reconciler.cli.options import ClusterAccess, examples, with_access, with_output
from reconciler.report import environment as views

with_everywhere = click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="In every namespace.")
with_selector = click.option("-l", "--selector", default="", help="Only those with these labels.")


@click.command(
    epilog=examples(
        "reconciler status -A",
        "reconciler status prod -n shop",
        "reconciler status prod -o markdown",
        "reconciler status clustertemplateinstance/baseline",
    )
)
@click.argument("name", required=False)
@with_everywhere
@with_selector
@with_access
@with_output
def status(name: str | None, everywhere: bool, selector: str, access: ClusterAccess, output: str) -> None:
    """Show one Environment with its graph, drift and pending plan, or list them.

    A set or a template instance is named KIND/NAME, here and in the other commands: set/NAME, ti/NAME or cti/NAME
    for short.
    """
    if name and (not everywhere or "/" in name):
        _show_one(environments.named(access, name), output)
        return
    found = [
        environment
        for environment in environments.listed(access, everywhere=everywhere, selector=selector)
        if name in (None, environment.name)
    ]
    if output == "json":
        terminal.show_json(list(map(_document, found)))
    elif found:
        rows = [
            [environment.namespace or "-", views.kind_and_name(environment.owner), *views.fleet_row(environment.status)]
            for environment in found
        ]
        _show_table(["Namespace", "Name", *views.CONDITIONS, "Revision", "Message"], rows, output)
    else:
        terminal.say(
            "No Environments." if everywhere else f"No Environments in {access.own_namespace}. Try -A.", err=True
        )


@click.command(epilog=examples("reconciler history prod -n shop"))
@click.argument("name")
@with_access
@with_output
def history(name: str, access: ClusterAccess, output: str) -> None:
    """List the last ten applied revisions, what each changed, and how it fared."""
    revisions = environments.named(access, name).status.history
    if output == "json":
        terminal.show_json([revision.to_json() for revision in revisions])
    elif revisions:
        header = ["Number", "Applied", "Revision", "Health", "Subject", "Changes"]
        _show_table(header, views.history_rows(revisions), output)
        for failed in (revision for revision in revisions if revision.trouble and output == "text"):
            terminal.say(f"Revision {failed.number} failed: {failed.trouble}")
    else:
        terminal.say("Nothing has been applied yet.", err=True)


def _show_one(environment: environments.Environment, output: str) -> None:
    if output == "json":
        terminal.show_json(_document(environment))
    elif output == "markdown":
        terminal.show_markdown(views.status_markdown(str(environment), environment.status, environment.wording))
    else:
        terminal.show(views.status_lines(str(environment), environment.status, environment.wording))
        if plan := environment.status.pending_plan:
            for step in views.next_steps(environment.owner, plan):
                terminal.say(step)


def _document(environment: environments.Environment) -> Json:
    return {"environment": str(environment.owner), "kind": environment.resource.kind} | environment.status.to_json()


def _show_table(header: list[str], rows: list[list[str]], output: str) -> None:
    terminal.say((views.markdown_table if output == "markdown" else views.text_table)(header, rows))
