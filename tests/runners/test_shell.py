"""The supervisor's script by itself, at instants that a runner meets only by chance."""

import os
import shutil
import subprocess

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
