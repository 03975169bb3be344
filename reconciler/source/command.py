"""Runs Git in a known environment, under a timeout that ends every process it started."""

import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from reconciler.errors import MissingToolError, SourceError

_ASK_EVERY = 0.5
# With ten timeouts on top, it is over before the daemon takes its worker to be stuck.
_LONGEST_TRANSFER = 600
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_ALWAYS_INHERITED = {
    "PATH",
    *_PROXY_VARIABLES,
    *map(str.upper, _PROXY_VARIABLES),
    *("GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GIT_PROXY_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR"),
}
# Set when the CLI runs in a Git hook. They would point every call at that repository.
_NEVER_INHERITED = {
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_NAMESPACE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_SHALLOW_FILE"),
}
_ALWAYS_SET = {"LC_ALL": "C", "LANGUAGE": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
# HOME hides ~/.netrc, which curl reads whatever Git's configuration says.
_ISOLATION = {"HOME": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitFailedError(SourceError):
    """Git exited with an error. `message` is its raw output, for `failures.explain`."""


class GitTimeoutError(SourceError):
    pass


@dataclass(frozen=True)
class Git:
    """Git as `git -C directory OPTIONS`. Unless `ambient`, this process's configuration and environment stay out."""

    directory: Path
    timeout: float
    options: Sequence[str] = ()
    ambient: bool = False
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    must_stop: Callable[[], bool] | None = None
    """Asked now and then while Git runs. Stopping it raises GitFailedError."""
    received: Callable[[], int] = lambda: 0
    """While this grows, the timeout starts again."""

    def run(self, *args: str) -> bytes:
        with self.stream(*args) as output:
            return output.read()

    @contextmanager
    def stream(self, *args: str, stdin: int | None = None) -> Iterator[IO[bytes]]:
        """Git's output, to be read to its end. A failure is raised when the block ends."""
        command = self._command(args)
        import git

        # GitPython's own timeout needs `ps` and misses grandchildren, so only the start is left to it.
        started: Any = git.Git().execute(
            command, as_process=True, istream=stdin, env=self._variables, start_new_session=True
        )
        with _supervised(started.proc, self.timeout, self.must_stop, self.received) as output:
            yield output

    def ask(self, *args: str) -> bytes:
        """`run` for a short local question, whose answer takes far less time than importing GitPython."""
        process = subprocess.Popen(
            self._command(args),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | self._variables,
            start_new_session=True,
        )
        with _supervised(process, self.timeout) as output:
            return output.read()

    @property
    def _variables(self) -> dict[str, str]:
        return {**_ALWAYS_SET, **({} if self.ambient else _ISOLATION), **self.variables}

    def _command(self, args: Sequence[str]) -> list[str]:
        if shutil.which("git") is None:
            raise MissingToolError("git is not on PATH. Install Git 2.32 or newer.")
        # GitPython can only add to the environment, so `env` takes the rest away.
        hidden = _NEVER_INHERITED if self.ambient else os.environ.keys() - _ALWAYS_INHERITED - self._variables.keys()
        unset = [word for name in hidden for word in ("-u", name)]
        return ["/usr/bin/env", *unset, "git", "-C", str(self.directory), *self.options, *args]


@contextmanager
def _supervised(
    process: subprocess.Popen[bytes],
    timeout: float,
    must_stop: Callable[[], bool] | None = None,
    received: Callable[[], int] = lambda: 0,
) -> Iterator[IO[bytes]]:
    assert process.stdout and process.stderr
    began = time.monotonic()
    complaints, timed_out, ended = bytearray(), threading.Event(), threading.Event()

    def watch() -> None:
        deadline, size = began + timeout, received()
        while not ended.wait(min(deadline - time.monotonic(), _ASK_EVERY)):
            now = time.monotonic()
            before, size = size, received()
            if size > before:
                # Indexing what has come adds nothing to it, and takes longer the more has come.
                deadline = min(now + max(timeout, now - began), began + _LONGEST_TRANSFER + 10 * timeout)
            if now >= deadline:
                timed_out.set()
            if timed_out.is_set() or (must_stop and must_stop() and not ended.is_set()):
                _kill_group(process)
                return

    # The collector gets a descriptor of its own, since it may outlast the process's.
    collector = threading.Thread(target=_keep_tail, args=(os.dup(process.stderr.fileno()), complaints), daemon=True)
    watcher = threading.Thread(target=watch, daemon=True)
    with process:
        try:
            collector.start()
            watcher.start()
            yield process.stdout
            process.wait()
        finally:
            ended.set()
            if process.returncode is None:
                _kill_group(process)
    if timed_out.is_set():
        raise GitTimeoutError(f"Git did not finish within {timeout:g} s.")
    if process.returncode:
        # A helper that went to the background, such as an SSH control master, may hold the pipe for good.
        collector.join(2)
        raise GitFailedError(complaints.decode(errors="replace").strip() or f"git exited with {process.returncode}")


def _keep_tail(descriptor: int, tail: bytearray) -> None:
    """Only the end is kept, since a server can make Git write without limit."""
    with os.fdopen(descriptor, "rb", buffering=0) as pipe:
        while chunk := pipe.read(4096):
            tail[:] = tail[-4096:] + chunk


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
