"""A run is stopped at instants that it would otherwise meet only by chance."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from reconciler.runners.model import Run
from reconciler.runners.shell import scripts
from tests.support.waiting import eventually

# Its last `export` comes just before the steps start. This one asks for a stop there, and returns with the signal.
STOP_AT_THE_START = """
export() {
  builtin export "$@"
  [[ $1 != KUBECONFIG=* ]] || sh -c 'echo TERM >"$RECONCILER_RUN/control"; exec sleep 600'
}
. "$1/supervisor.sh"
"""
# Ctrl-C comes once the step runs, and before `start` has returned.
INTERRUPTED_START = """
import sys, threading
from pathlib import Path
from reconciler.masking import Masker
from reconciler.runners.local import LocalRunner
from reconciler.runners.model import Run
from tests.support.runs import new_key
from tests.support.waiting import eventually

def interrupted(thread, start=threading.Thread.start):
    start(thread)
    eventually(Path(sys.argv[2]).exists)
    raise KeyboardInterrupt

threading.Thread.start = interrupted
LocalRunner(None, b"", Masker(), print).start(new_key("default"), Run("", (sys.argv[1],), 120))
"""


@pytest.fixture
def folder_for(tmp_path):
    def write(step):
        (tmp_path / "run/repo").mkdir(parents=True)
        for name, text in scripts(Run("unused", (step,), 60)).items():
            (tmp_path / "run" / name).write_text(text)
        return tmp_path / "run"

    return write


def test_a_stop_that_comes_before_the_steps_have_started_is_not_missed(folder_for):
    folder = folder_for(": >ran")
    os.mkfifo(folder / "control")
    with (folder / "control").open("r+b", buffering=0) as control:
        subprocess.run(["bash", "-c", STOP_AT_THE_START, "bash", folder], stdin=control, start_new_session=True)
    assert (folder / "status").read_text() == "143\n"
    assert not (folder / "repo/ran").exists()


def test_steps_whose_watcher_and_folder_are_gone_are_still_told_to_stop(folder_for, tmp_path):
    folder = folder_for(f"trap ': >{tmp_path}/tidied; exit' TERM; : >{tmp_path}/begun; sleep 120 & wait")
    command = ["/bin/sh", folder / "supervisor.sh", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        eventually((tmp_path / "begun").exists)
        shutil.rmtree(folder)
    assert (tmp_path / "tidied").exists()


def test_after_ctrl_c_during_the_start_the_folder_stays_until_the_steps_have_tidied_up(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    step = f": >state; trap 'cp state {tmp_path}/tidied; exit' TERM; : >{tmp_path}/begun; sleep 120 & wait"
    command = [sys.executable, "-c", INTERRUPTED_START, step, tmp_path / "begun"]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}, cwd=Path(__file__).parents[2])
    assert done.returncode == -signal.SIGINT
    assert (tmp_path / "tidied").exists()
    assert not list(scratch.iterdir())


def test_a_provider_outlives_the_stop_of_a_script_that_calls_terraform(folder_for, tmp_path):
    """Terraform needs it to learn what became of the resource in flight."""
    provider = tmp_path / "terraform-provider-slow"
    provider.write_text(
        f"#!/bin/sh\n: >{tmp_path}/begun\nuntil [ -e {tmp_path}/asked ]; do sleep 0.05; done\n: >{tmp_path}/answered\n"
    )
    provider.chmod(0o755)
    folder = folder_for(f"sh -c 'trap \": >{tmp_path}/asked\" TERM; {provider} & wait; wait'")
    with subprocess.Popen(["/bin/sh", folder / "supervisor.sh", folder], stdin=subprocess.PIPE, start_new_session=True):
        eventually((tmp_path / "begun").exists)
    assert (tmp_path / "answered").exists()
