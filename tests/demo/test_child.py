import os
import signal
import socket
import sys
import threading

import pytest

from reconciler.demo.child import Child, free_port
from tests.support.waiting import eventually

# Connects, forks and then ignores SIGTERM. The connection ends only when both processes are dead.
STUBBORN = """
import os, signal, socket, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
if os.fork() == 0:
    connection.send(b"!")
connection.recv(1)
"""
PARENT = """
import pathlib, signal, sys
from reconciler.demo.child import Child
signal.signal(signal.SIGINT, signal.default_int_handler)
child = Child(sys.argv[2:], log=pathlib.Path(sys.argv[1]))
signal.pause()
"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        yield server


def stubborn(listener):
    return [sys.executable, "-c", STUBBORN, str(listener.getsockname()[1])]


def connection_to(listener):
    connection = listener.accept()[0]
    connection.settimeout(30)
    assert connection.recv(1) == b"!"
    return connection


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_no_descendant_outlives_the_parent(listener, tmp_path, ending):
    command = [sys.executable, "-c", PARENT, tmp_path / "child.log", *stubborn(listener)]
    with Child(command, log=tmp_path / "parent.log") as parent, connection_to(listener) as connection:
        os.kill(parent.process.pid, ending)
        assert connection.recv(1) == b""


def test_stop_kills_what_ignores_sigterm(listener, tmp_path):
    child = Child(stubborn(listener), log=tmp_path / "log")
    with connection_to(listener) as connection:
        assert child.stop(grace=0.1) == -signal.SIGKILL
        assert connection.recv(1) == b""


def test_a_child_outlives_the_thread_that_started_it_and_can_finish_its_work(tmp_path):
    command = ["sh", "-c", "trap 'exit 7' TERM; echo ready; sleep 600 & wait"]
    started = []
    thread = threading.Thread(target=lambda: started.append(Child(command, log=tmp_path / "log")))
    thread.start()
    thread.join()
    eventually(lambda: started[0].output() == "ready\n")
    assert started[0].stop() == 7


def test_a_free_port_is_kept_for_the_server_that_is_to_have_it():
    ports = [free_port() for _ in range(500)]  # Of so many, chance would make several the same.
    assert len(set(ports)) == len(ports)
    socket.create_server(("127.0.0.1", ports[0])).close()
