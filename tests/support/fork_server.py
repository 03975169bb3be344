"""Runs `reconciler` in a process of its own, forked from one that has imported its libraries.

The imports take a second, which is more than most tests have the daemon work.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from reconciler.demo.child import Child

_asking = threading.Lock()


class ForkedChild(Child):
    """As `Child([sys.executable, "-m", "reconciler", *arguments], ...)`."""

    def __init__(self, arguments, *, log, env):
        self.name, self.log = "reconciler", log
        log.touch()
        self._log_start = log.stat().st_size
        self.process = _Process(_ask("start", list(map(str, arguments)), str(log), env, str(Path.cwd())))

    def kill(self):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class _Process:
    """As much of `Popen` as the tests use."""

    def __init__(self, pid):
        self.pid, self.returncode = pid, None

    def poll(self):
        self.returncode = _ask("poll", self.pid)
        return self.returncode

    def wait(self, timeout=float("inf")):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("reconciler", timeout)
            time.sleep(0.02)
        return self.returncode

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)


def _ask(*request):
    with _asking:
        server = _server()
        print(json.dumps(request), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())


@cache
def _server():
    """In a group of its own, so that it outlives a Ctrl-C and can end what it has started."""
    command, root = [sys.executable, "-m", __name__], Path(__file__).parents[2]
    server = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root, process_group=0
    )
    atexit.register(server.communicate)
    return server


def _import_what_is_shared():
    """The libraries, and our layers below `record`. From there up, a module may note which process it is in."""
    for name in ("reconciler.kube.client", "reconciler.render.prepare", "reconciler.source.repositories"):
        import_module(name)
    shared = set(_our_modules().values())
    for name in ("reconciler.cli.serve", "reconciler.daemon.process", "kubernetes.config"):
        import_module(name)
    for name, package in _our_modules().items():
        if package not in shared:
            del sys.modules[name]
            vars(sys.modules["reconciler"]).pop(package, None)


def _our_modules():
    return {name: name.split(".")[1] for name in sys.modules if name.startswith("reconciler.")}


def _serve():
    """Returns only in a child, with its request. No child is reaped, so that no id passes to a stranger."""
    children = []
    try:
        for verb, *request in map(json.loads, sys.stdin):
            if verb == "poll":
                answer = _exit_code(*request)
            elif answer := os.fork():
                os.setpgid(answer, answer)
                children.append(answer)
            else:
                children.clear()
                return request
            print(json.dumps(answer), flush=True)
    finally:
        for pid in children:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
    sys.exit()


def _exit_code(pid):
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return ended and (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)


def _run(arguments, log, env, cwd):
    with Path(os.devnull).open() as nothing, Path(log).open("ab") as output:
        for number, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv[1:] = arguments
    import_module("reconciler.__main__")


if __name__ == "__main__":
    _import_what_is_shared()
    _run(*_serve())
