"""Prints a plan."""

import click

from reconciler.cli import terminal
from reconciler.errors import combine
from reconciler.plan.plan import Plan
from reconciler.report import resources
from reconciler.report.diff import escaped, markdown_lines, text_lines
from reconciler.report.wording import Wording


def show_plan(plan: Plan, output: str, wording: Wording, *, err: bool = False) -> None:
    masker = terminal.masker
    if output == "json":
        terminal.show_json(resources.document(plan, masker))
    else:
        described = [resources.describe(verdict, masker) for verdict in plan.differences]
        notes = resources.notes_of(plan, masker)
        if output == "markdown":
            lines = [
                f"### {verdict_of(plan)}\n",
                *markdown_lines(described, wording),
                *(f"- {escaped(note)}" for note in notes),
            ]
            click.echo("\n".join(lines), err=err)
        else:
            ending = (verdict_of(plan), "green" if plan.in_sync else "bold")
            terminal.show(
                [*text_lines(described, wording), *((f"note: {note}", "cyan") for note in notes), ending], err=err
            )
    if error := combine(plan.errors):
        terminal.complain(error)


def verdict_of(plan: Plan) -> str:
    if plan.in_sync is None:
        return f"{plan.owner}: unknown whether it is in sync."
    return (
        f"{plan.owner} is in sync." if plan.in_sync else f"{plan.owner} differs: {resources.summary(plan.differences)}."
    )
