import re
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
NEXT_BLOCK = "--- next block ---"


def pattern_of(shown):
    """Its lines in order, with any others between. Columns are as wide as their content."""
    lines = (".*".join(map(re.escape, " ".join(line.split()).split("…"))) for line in shown.splitlines())
    return "(?s:.*?)".join(f"^{line}$" for line in lines)


@pytest.mark.server
def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    steps = re.findall(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", TUTORIAL.read_text(), re.DOTALL)
    script = f"echo '{NEXT_BLOCK}'\n".join(commands for commands, _ in steps)
    script = re.sub(r"(.*?) +# exits (\d).*", r"\1 && exit 9 || [ $? = \2 ]", script)
    (tmp_path / "tutorial.sh").write_text(script)
    done = subprocess.run(
        [sys.executable, "-m", "reconciler", "demo", "--shell"],
        input=f"set -e; source {tmp_path / 'tutorial.sh'} 2>&1",
        capture_output=True,
        text=True,
        timeout=600,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(bool(shown) for _, shown in steps) > 5
    for (_, shown), printed in zip(steps, done.stdout.split(NEXT_BLOCK), strict=True):
        squeezed = "\n".join(" ".join(line.split()) for line in printed.splitlines())
        assert re.search(pattern_of(shown), squeezed, re.MULTILINE), f"{shown}\nis not in\n{printed}"
