import os
import subprocess
from signal import SIGKILL, SIGTERM
from types import SimpleNamespace

import pytest

from reconciler import supervisor
from reconciler.supervisor import ExitError, Supervisor, start, supervised
from tests.support.processes import is_alive
from tests.support.waiting import eventually


def doubles_the_timeout(watched):
    watched.timeout = 20


@pytest.mark.parametrize(
    ("options", "signals", "timed_out"),
    [
        ({}, {10: SIGKILL}, True),
        ({"grace": 5}, {10: SIGTERM, 15: SIGKILL}, True),
        ({"grace": 20, "check": Supervisor.stop}, {1: SIGTERM, 21: SIGKILL}, False),
        ({"check": doubles_the_timeout}, {20: SIGKILL}, True),
    ],
)
def test_each_signal_is_sent_once_when_it_is_due(options, signals, timed_out, monkeypatch):
    clock, sent = SimpleNamespace(now=0), {}
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(monotonic=lambda: clock.now))
    watched = Supervisor(10, **options)
    for clock.now in range(30):
        watched.tick(lambda signal: sent.update({clock.now: signal}))
    assert (sent, watched.has_timed_out) == (signals, timed_out)


@pytest.mark.parametrize("kills_leftovers", [True, False])
def test_a_child_that_keeps_stderr_open_holds_nothing_up(kills_leftovers, tmp_path):
    process = start(["sh", "-c", "tail -f /dev/null >/dev/null & echo $! > child; echo done"], os.environ, cwd=tmp_path)
    with supervised(process, Supervisor(600), kills_leftovers=kills_leftovers) as output:
        assert output.read() == b"done\n"
    if not kills_leftovers:
        assert is_alive(tmp_path / "child")
        os.killpg(process.pid, SIGKILL)
    eventually(lambda: not is_alive(tmp_path / "child"))


def test_a_process_in_our_own_session_is_stopped_alone():
    process = subprocess.Popen(["tail", "-f", "/dev/null"], stdout=subprocess.PIPE)
    with (
        pytest.raises(ExitError, match="exited with -9"),
        supervised(process, Supervisor(600, check=Supervisor.stop, every=0.01)) as output,
    ):
        output.read()


def test_only_the_end_of_endless_complaints_is_kept():
    process = start(["sh", "-c", "seq 100000 >&2; exit 3"], os.environ)
    with pytest.raises(ExitError) as raised, supervised(process, Supervisor(600)) as output:
        output.read()
    assert raised.value.stderr.endswith("\n100000\n") and len(raised.value.stderr) < 10_000
