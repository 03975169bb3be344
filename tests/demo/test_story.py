import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import eventually


def processes_that_mention(word):
    def mentions(process):
        try:
            return word.encode() in (process / "cmdline").read_bytes() + (process / "environ").read_bytes()
        except OSError:
            return False

    return [process.name for process in Path("/proc").glob("[0-9]*") if mentions(process)]


@pytest.mark.server
def test_the_demo_shows_the_whole_loop_and_leaves_nothing_behind(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command, environment = [sys.executable, "-m", "reconciler", "demo"], os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    assert (done.returncode, done.stderr) == (0, "")
    rest = done.stdout
    for step in (
        *("deployment.apps/web", "Release web 1.1", "Warning: Deployment shop/web comes from web.yaml:1"),
        *("Drift in shop/prod", "by alice@example.com with kubectl-set", "Healed in", "web:1.1"),
        *("$ reconciler changes", "alice@example.com", "healed"),
    ):
        assert step in rest
        rest = rest.partition(step)[2]
    eventually(lambda: not processes_that_mention(str(scratch)), timeout=10)  # One that is killed takes a moment to go.
    assert list(scratch.iterdir()) == []
