"""The command that brings changes from the cluster back to the files."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from reconciler.capture import trials
from reconciler.capture.draft import Draft
from reconciler.capture.git_patch import file_patch
from reconciler.cli import terminal
from reconciler.cli.options import ClusterAccess, examples, with_access
from reconciler.cli.selection import Selection, with_selection
from reconciler.record.store import Store
from reconciler.source.git import worktree


@click.command(
    epilog=examples(
        "reconciler capture deploy/prod --env prod -n shop | git apply",
        "reconciler capture . -f environments/prod.yaml --write",
    )
)
@with_selection
@with_access
@click.option("--write", is_flag=True, help="Edit the files in place, and print no patch.")
@click.option("--deletions", is_flag=True, help="Remove the manifests of objects that were deleted by hand.")
@click.option("--revert-git", is_flag=True, help="Also undo the changes to fields that Git has and the cluster lacks.")
def capture(selection: Selection, access: ClusterAccess, write: bool, deletions: bool, revert_git: bool) -> None:
    """Print a patch that makes the files say what the cluster says.

    Exits 0 when all was placed or there is nothing to do, 1 when some field could not be placed and 2 on an error.
    """
    if write and selection.path is None:
        raise click.UsageError("--write needs PATH, the working tree to edit.")
    context, *others = selection.contexts(access, access.cluster())
    if others:
        raise click.UsageError("Environments may share files, so capture takes one at a time. Give --env NAME.")
    if context.is_remote:
        context = context.located(Store(context.cluster, context.owner).load())
    with ExitStack() as held:
        checkout = context.find_files(context.spec.source).open(held)
        context = context.with_stand_in(checkout)
        result = trials.capture(context, checkout, trials.CaptureOptions(not write, deletions, revert_git))
    if write:
        result.draft.save()
    elif result.draft.edited:
        _print_patch(result.draft, _root_of(result.draft) if selection.path else checkout.base.resolve())
    _report(result, write)
    sys.exit(1 if result.refused or result.terraform_drift else 0)


def _root_of(draft: Draft) -> Path:
    """Git reads a patch's paths from the top of the repository, wherever it runs, and skips those outside of there."""
    here = Path.cwd()
    folder = Path(os.path.commonpath([path.parent for path in draft.edited]))
    root = worktree.toplevel(folder) or (here if folder.is_relative_to(here) else folder)
    if not (folder.is_relative_to(here) and here.is_relative_to(root)):
        terminal.note(f"Run git apply in {root}: here it would skip files or miss them.")
    return root


def _print_patch(draft: Draft, root: Path) -> None:
    for path, text in draft.edited.items():
        patch = file_patch(path.relative_to(root).as_posix(), draft.before[path], text, terminal.masker)
        terminal.hand_over(patch)


def _report(result: trials.Capture, written: bool) -> None:
    for note in result.notes:
        terminal.note(note)
    lines = [(f"{'captured' if change.path else 'removed'}: {change}", "green") for change in result.placed]
    lines += [(f"not placed: {change}: {reason}.", "yellow") for change, reason in result.refused.items()]
    lines += [(f"not placed: {key}: Terraform code is never edited.", "yellow") for key in result.terraform_drift]
    for path, text in result.draft.edited.items() if written else ():
        lines.append((f"{'deleted' if text is None else 'wrote'} {os.path.relpath(path)}", ""))
    terminal.show(lines or [("Nothing to capture.", "")], err=True)
