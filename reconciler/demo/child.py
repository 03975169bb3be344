"""A child process that cannot outlive this one, however this one ends."""

import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from reconciler.errors import MissingToolError

# The watchdog leads the child's process group and reads a pipe that only we hold. When we end, even by SIGKILL, the
# read returns and it kills the group. PR_SET_PDEATHSIG would fire as soon as the starting *thread* ends, would miss
# grandchildren, and exists only on Linux.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")


class Child:
    """Starts `command` at once, with its output appended to `log`. As a context manager, it stops on exit.

    Ctrl-C on the terminal does not reach it, so the parent can stop its children in order.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: int | None = None,
    ) -> None:
        self.name = Path(command[0]).name
        self.log = log
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._watchdog = subprocess.Popen(
                _WATCHDOG, stdin=subprocess.PIPE, stdout=output, stderr=output, process_group=0
            )
            try:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    cwd=cwd,
                    user=user,
                    group=user,
                    extra_groups=None if user is None else [],
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                self._watchdog.communicate()
                raise MissingToolError(f"Cannot start {self.name}: {error.strerror}. Is it on PATH?") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        """What it has written so far, without earlier runs that shared the log."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def stop(self, grace: float = 10) -> int:
        """Send SIGTERM, and after `grace` seconds kill whatever is left. Gives the exit code."""
        try:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
        finally:
            self.kill()
        return self.process.returncode

    def kill(self) -> None:
        """End it and its descendants at once, as a crash would."""
        # Until the watchdog is reaped, the group's id cannot pass to a stranger.
        if self._watchdog.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()
        self.process.kill()
        self.process.wait()


def free_port() -> int:
    """A loopback port for a child to listen on, with SO_REUSEADDR as servers do.

    It is left in TIME_WAIT, so for a minute the kernel gives it to nobody who asks for any free port.
    """
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])
