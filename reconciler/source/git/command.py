"""Runs Git in a known environment, under a timeout that ends every process it started."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from reconciler.errors import MissingToolError, SourceError
from reconciler.supervisor import ExitError, Supervisor, TimedOutError, start, supervised

if TYPE_CHECKING:
    from git import Repo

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
    """Git exited with an error. `message` is its raw output, of which `gist` makes one line."""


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
    def stream(self, *args: str, stdin: int = subprocess.DEVNULL) -> Iterator[IO[bytes]]:
        """Git's output, to be read to its end. A failure is raised when the block ends."""
        size = self.received()

        def check(supervisor: Supervisor) -> None:
            nonlocal size
            before, size, elapsed = size, self.received(), supervisor.elapsed
            if size > before:
                # Indexing what has come adds nothing to it, and takes longer the more has come.
                supervisor.timeout = min(elapsed + max(self.timeout, elapsed), _LONGEST_TRANSFER + 10 * self.timeout)
            if self.must_stop and self.must_stop():
                supervisor.stop()

        process = start([*self._program(), *args], os.environ | self._variables, stdin=stdin)
        try:
            with supervised(process, Supervisor(self.timeout, check=check)) as output:
                yield output
        except TimedOutError:
            raise GitTimeoutError(f"Git did not finish within {self.timeout:g} s.") from None
        except ExitError as failure:
            raise GitFailedError(failure.stderr.strip() or f"git {failure}") from None

    @contextmanager
    def objects(self) -> Iterator["Repo"]:
        """GitPython's view of a cache, for one thread: a `Repo` that threads share gives wrong objects.

        It suits a few commits. Its refs and trees cost a round trip each, so whatever lists them uses `stream`.
        """
        program, variables, timeout = self._program(), self._variables, self.timeout
        import git  # It takes longer than most commands that need none of it.

        class IsolatedCommands(git.Git):
            def execute(self, command: Any, *args: Any, **options: Any) -> Any:
                options["env"] = variables
                options["kill_after_timeout"] = None if options.get("as_process") else timeout
                return super().execute([*program, *command[1:]], *args, **options)

        class IsolatedRepo(git.Repo):
            GitCommandWrapperType = IsolatedCommands

        try:
            with IsolatedRepo(self.directory, expand_vars=False) as repo:
                yield repo
        except Exception as error:  # A damaged cache can fail in any of its parsers.
            said = re.search(r"(fatal|error): .*", str(error))
            raise GitFailedError(said[0] if said else f"the cache cannot be read: {type(error).__name__}") from None

    @property
    def _variables(self) -> dict[str, str]:
        return {**_ALWAYS_SET, **({} if self.ambient else _ISOLATION), **self.variables}

    def _program(self) -> list[str]:
        if shutil.which("git") is None:
            raise MissingToolError("git is not on PATH. Install Git 2.32 or newer.")
        # GitPython can only add to the environment, so `env` takes the rest away.
        hidden = _NEVER_INHERITED if self.ambient else os.environ.keys() - _ALWAYS_INHERITED - self._variables.keys()
        unset = [word for name in hidden for word in ("-u", name)]
        return ["/usr/bin/env", *unset, "git", "-C", str(self.directory), *self.options]


def gist(output: str) -> str:
    """Git's first complaint, as one short printable line."""
    lines = output.strip().splitlines() or [""]
    line = next((line for line in lines if re.match(r"(remote: )?(fatal|error):", line, re.IGNORECASE)), lines[0])
    line = re.sub(r"^(fatal|error): (unable to access '[^']*': )?", "", line)
    # It differs on every attempt, and would make each one look like a new failure.
    line = re.sub(r" after \d+ (ms|milliseconds)", "", line)
    return "".join(filter(str.isprintable, line))[:200].rstrip(". ")
