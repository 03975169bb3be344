"""`reconciler import`."""

from pathlib import Path

import click

from reconciler.cli import terminal
from reconciler.errors import InvalidInputError
from reconciler.importers.conversion import Options
from reconciler.importers.naming import dns_label
from reconciler.importers.repositories import without_login
from reconciler.importers.table import imported
from reconciler.render.yaml_writer import dump

_EXAMPLES = """\b
Examples:
  reconciler import bunnyshell.yaml --manifests deploy > environment.yaml
  reconciler import clusters/production -n reconciler-system
  kubectl get applications -A -o yaml | reconciler import -
"""


@click.command("import", epilog=_EXAMPLES)
@click.argument("path", type=click.Path(path_type=Path, allow_dash=True))
@click.option("-n", "--namespace", metavar="NS", help="Put the Environments here. [default: as the input says]")
@click.option(
    "--repo", metavar="URL", help="The repository, where the input names none. [default: the checkout's origin]"
)
@click.option(
    "--manifests",
    metavar="FOLDER",
    type=click.Path(path_type=Path, file_okay=False),
    help="Write the manifests for Bunnyshell's Compose components here.",
)
def import_(path: Path, namespace: str | None, repo: str | None, manifests: Path | None) -> None:
    """Convert another tool's files to our resources.

    PATH is a file, a folder or -, from Argo CD, Flux, Bunnyshell, CloudKnit, env0, Kubean or Stakater's Template
    Operator. The resources go to standard output. What does not carry over is named on standard error.
    """
    if namespace and dns_label(namespace) != namespace:
        raise click.BadParameter("use up to 63 lower-case letters, digits and dashes.", param_hint="-n")
    conversion = imported(path, Options(namespace, repo and without_login(repo), manifests))
    _write(conversion.files)
    terminal.hand_over(dump(conversion.resources))
    for note in conversion.notes:
        terminal.note(str(note))


def _write(files: dict[Path, str]) -> None:
    """Never over someone's edits."""
    try:
        for file, text in files.items():
            if file.exists() and file.read_bytes() != text.encode():
                raise InvalidInputError("exists, and differs. Remove it, or choose another folder.", place=str(file))
        for file, text in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
    except OSError as error:
        raise InvalidInputError(str(error.strerror), place=str(error.filename)) from None
