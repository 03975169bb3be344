import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from reconciler.demo import tools
from tests.conformance import trial
from tests.conformance.stage import Stage


@click.command()
@click.argument("parent", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
def main(parent, names):
    """Deploy each chart or manifest folder in PARENT with helm or kubectl, and with us. A chart needs its charts/."""
    tools.put_on_path("cluster")
    counts = Counter()
    with (
        tempfile.TemporaryDirectory() as temp,
        Stage(Path(temp, "theirs")) as theirs,
        Stage(Path(temp, "ours")) as ours,
    ):
        for folder in [parent / name for name in names] or sorted(filter(Path.is_dir, parent.iterdir())):
            with tempfile.TemporaryDirectory() as scratch:
                result = trial.run(folder, theirs, ours, Path(scratch))
            verdict = "differ" if result.faults else "refused by the real tool" if result.refused else "same"
            counts.update({verdict: 1, "objects compared": result.objects})
            click.echo("\n  ".join(filter(None, [f"{folder.name}: {verdict}", result.refused, *result.faults])))
    click.echo(", ".join(f"{count} {what}" for what, count in sorted(counts.items())))
    sys.exit(counts["differ"] > 0)


main()
