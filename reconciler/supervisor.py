"""Keeps a child process to its time, and ends it with all that it started: Git, a tool, a plugin or a run's shell."""

import io
import math
import os
import selectors
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals
from typing import IO, Any

_CHUNK = 65536
_STDERR_TAIL = 8192
_EXIT_POLL = 0.02
_LAST_WORDS = 2


class TimedOutError(Exception):
    pass


class TooMuchOutputError(Exception):
    pass


class ExitError(Exception):
    """`stderr` is no part of the message, since it may quote a secret."""

    def __init__(self, returncode: int, stderr: str) -> None:
        super().__init__(f"exited with {returncode}")
        self.returncode, self.stderr = returncode, stderr


@dataclass
class Supervisor:
    """Decides when one child is signalled. Whoever reads the child's output calls `tick` between reads."""

    timeout: float
    """In seconds from the first tick."""
    grace: float = 0
    """From SIGTERM to SIGKILL. Without any, there is no SIGTERM."""
    check: Callable[["Supervisor"], None] = lambda supervisor: None
    """Called `every` so many seconds. It may raise, call `stop`, or move the timeout."""
    every: float = 0.5
    elapsed: float = field(default=0, init=False)
    is_stopping: bool = field(default=False, init=False)
    has_timed_out: bool = field(default=False, init=False)
    has_killed: bool = field(default=False, init=False)
    _began: float | None = field(default=None, init=False)
    _checked_at: float = field(default=0, init=False)
    _kill_at: float | None = field(default=None, init=False)

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self.is_stopping = True

    def tick(self, send: Callable[[Signals], object]) -> float:
        """Sends the signal that is due, each at most once. Gives the seconds until it wants the next tick."""
        now = time.monotonic()
        self._began = now if self._began is None else self._began
        self.elapsed = now - self._began
        if self._kill_at is None:
            if self.elapsed >= min(self._checked_at + self.every, self.timeout):
                self._checked_at = self.elapsed
                self.check(self)
            self.has_timed_out = self.elapsed >= self.timeout
            if not (self.has_timed_out or self.is_stopping):
                return min(self.every, self.timeout - self.elapsed)
            self._kill_at = self.elapsed + self.grace
            if self.grace:
                send(SIGTERM)
        if self.elapsed >= self._kill_at and not self.has_killed:
            self.has_killed = True
            send(SIGKILL)
        return self.every


def start(
    argv: Sequence[str | Path], env: Mapping[str, str], *, cwd: Path | None = None, stdin: int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    """In a session of its own, so that one signal reaches all that it starts."""
    pipe = subprocess.PIPE
    return subprocess.Popen(argv, cwd=cwd, env=env, stdin=stdin, stdout=pipe, stderr=pipe, start_new_session=True)


@contextmanager
def supervised(
    process: subprocess.Popen[bytes],
    supervisor: Supervisor,
    *,
    stdin: bytes = b"",
    max_output: float = math.inf,
    kills_leftovers: bool = False,
) -> Iterator[IO[bytes]]:
    """The process's standard output, to be read to its end. A timeout or a failure is raised when the block ends.

    What a process that has exited leaves in the background, such as an SSH control master, lives on by default.
    """
    with process, _Pipes(process, supervisor, stdin, max_output) as pipes:
        try:
            yield io.BufferedReader(pipes, _CHUNK)
            pipes.await_exit()
        except Exception:
            if not supervisor.has_timed_out:  # Or the reader has only stumbled over output that was cut short.
                raise
        finally:
            if process.returncode is None or kills_leftovers:
                _signal(process, SIGKILL)
    if supervisor.has_timed_out:
        raise TimedOutError
    if process.returncode or supervisor.has_killed:
        raise ExitError(process.returncode, pipes.stderr.decode(errors="replace"))


def _signal(process: subprocess.Popen[bytes], signal: Signals) -> None:
    try:
        os.killpg(process.pid, signal)
    except (ProcessLookupError, PermissionError):  # It leads no group, as one that shares our terminal does not.
        process.send_signal(signal)


class _Pipes(io.RawIOBase):
    """Reads as the standard output. While it waits for that, it feeds the input, collects the errors and ticks."""

    def __init__(self, process: subprocess.Popen[bytes], supervisor: Supervisor, stdin: bytes, room: float) -> None:
        assert process.stdout
        self._process, self._supervisor, self._stdout = process, supervisor, process.stdout
        self._unsent, self._room = memoryview(stdin), room
        self.stderr = bytearray()
        self._selector = selectors.PollSelector()
        for pipe in filter(None, (process.stdout, process.stderr)):
            self._selector.register(pipe, selectors.EVENT_READ)
        if process.stdin:
            os.set_blocking(process.stdin.fileno(), False)
            self._selector.register(process.stdin, selectors.EVENT_WRITE)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            patience = self._tick()
            if self._supervisor.has_killed:  # A child that the signal has missed may hold the pipe.
                return 0
            if self._exchange(patience):
                return self._counted(os.readv(self._stdout.fileno(), [buffer]))

    def await_exit(self) -> None:
        self._selector.unregister(self._stdout)
        while self._process.poll() is None:
            patience = min(self._tick(), _EXIT_POLL)
            if self._selector.get_map():
                self._exchange(patience)
            else:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(patience)
        # A helper that went to the background may hold the pipe for good.
        for _ in range(int(_LAST_WORDS / _EXIT_POLL) if self._process.returncode else 0):
            if self._selector.get_map():
                self._exchange(_EXIT_POLL)

    def _tick(self) -> float:
        return self._supervisor.tick(lambda signal: _signal(self._process, signal))

    def _exchange(self, patience: float) -> bool:
        """Whether the standard output can be read."""
        ready = {key.fileobj for key, _ in self._selector.select(patience)}
        if (stdin := self._process.stdin) and stdin in ready:
            self._feed(stdin)
        if (stderr := self._process.stderr) and stderr in ready:
            self._collect(stderr)
        return self._stdout in ready

    def _feed(self, pipe: IO[bytes]) -> None:
        try:
            self._unsent = self._unsent[os.write(pipe.fileno(), self._unsent[:_CHUNK]) :]
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._selector.unregister(pipe)
            pipe.close()

    def _collect(self, pipe: IO[bytes]) -> None:
        chunk = os.read(pipe.fileno(), _CHUNK)
        if not self._counted(len(chunk)):
            self._selector.unregister(pipe)
        self.stderr += chunk
        if self._room == math.inf:  # Only the end is kept, since a server can make Git write without limit.
            del self.stderr[:-_STDERR_TAIL]

    def _counted(self, size: int) -> int:
        self._room -= size
        if self._room < 0:
            raise TooMuchOutputError
        return size
