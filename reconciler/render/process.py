"""Runs helm, kustomize and sops with bounded time, memory and output, and with none of our own environment."""

import mmap
import os
import re
import selectors
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import MappingProxyType

from reconciler.cache import cache_dir
from reconciler.errors import InvalidInputError, MissingToolError, RenderError
from reconciler.hosts import HostRule
from reconciler.hosts.gate import HostUnreachableError, gated_variables
from reconciler.render import limits

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE")
_INHERITED = ("PATH", *_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), *_CA_VARIABLES)
_VERSION_ARGUMENTS = {"helm": ("version", "--short"), "sops": ("--version", "--disable-version-check")}
_OUT_OF_MEMORY = re.compile(rb"^(fatal error|runtime)\b.*(out of memory|cannot allocate)", re.MULTILINE)
_MEASURE_EVERY = 0.02
_CHUNK = 65536

# Tools spend part of their time waiting for the network, so a few more than the cores may run.
_slots = threading.BoundedSemaphore(min(2 * (os.cpu_count() or 1), 8))


class ToolFailedError(RenderError):
    """The caller words `stderr`. It is no part of the message, since it may quote a secret."""

    def __init__(self, tool: str, returncode: int, stderr: str) -> None:
        super().__init__(f"{tool} failed with exit code {returncode}")
        self.tool = tool
        self.returncode = returncode
        self.stderr = stderr


def run_tool(
    argv: Sequence[str | Path],
    *,
    cwd: Path,
    env: Mapping[str, str] = MappingProxyType({}),
    stdin: bytes = b"",
    timeout: float = limits.TOOL_SECONDS,
    hosts: HostRule | None = None,
) -> bytes:
    """The tool's standard output. `hosts` says where it may connect."""
    try:
        with _slots, gated_variables(hosts or HostRule()) as proxy:
            return _run(argv, cwd, {**env, **proxy}, stdin, timeout)
    except HostUnreachableError as error:
        raise RenderError(f"{Path(argv[0]).name} cannot reach {error.message}") from None


def _run(argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str], stdin: bytes, timeout: float) -> bytes:
    tool, executable = Path(argv[0]).name, find_tool(str(argv[0]))
    memory = limits.tool_memory_mib()
    with tempfile.TemporaryDirectory(prefix="reconciler-home-", ignore_cleanup_errors=True) as home:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        # Go collects garbage harder near GOMEMLIMIT, so that only what is really in use meets the cap.
        own = {"HOME": home, "TMPDIR": home, "GOMEMLIMIT": f"{memory * 3 // 4}MiB"}
        with _start([executable, *argv[1:]], cwd, {**inherited, **own, **env}) as process:
            try:
                stdout, stderr = _exchange(process, tool, stdin, timeout)
            except subprocess.TimeoutExpired:
                raise RenderError(f"{tool} did not finish within the limit of {timeout:g} s") from None
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode and _OUT_OF_MEMORY.search(stderr):
        raise _out_of_memory(tool)
    if process.returncode:
        raise ToolFailedError(tool, process.returncode, stderr.decode(errors="replace"))
    return stdout


def find_tool(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found).absolute()
    fetched = [Path(path) for folder in cache_dir().glob("tools/*/bin") if (path := shutil.which(name, path=folder))]
    if fetched:
        return max(fetched, key=lambda path: path.parent.stat().st_mtime).absolute()
    raise MissingToolError(
        f"{name} is needed here but is not on PATH. Install it, or run `reconciler demo` once to fetch a copy."
    )


def tool_version(name: str) -> str:
    executable = find_tool(name)
    return _version(name, executable, executable.stat().st_mtime_ns)


@cache
def _version(name: str, executable: Path, _modified: int) -> str:
    arguments = _VERSION_ARGUMENTS.get(name, ("version",))
    return run_tool([executable, *arguments], cwd=executable.parent).decode(errors="replace").strip()


def _start(argv: list[str | Path], cwd: Path, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    except OSError as error:
        raise RenderError(f"{Path(argv[0]).name} could not be started: {error.strerror}") from None


def check_output(tool: str, size: int) -> None:
    if size > limits.TOOL_OUTPUT_BYTES:
        raise InvalidInputError(f"{tool} wrote more than the limit of {limits.TOOL_OUTPUT_BYTES // limits.MIB} MiB")


def _check_memory(process: subprocess.Popen[bytes], tool: str) -> None:
    # No rlimit can do this. Go reserves address space far ahead, and RLIMIT_DATA misses what is mapped over that.
    with suppress(OSError):  # Only Linux has the file.
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        if pages * mmap.PAGESIZE > limits.tool_memory_mib() * limits.MIB:
            raise _out_of_memory(tool)


def _out_of_memory(tool: str) -> InvalidInputError:
    return InvalidInputError(
        f"{tool} needs more than the limit of {limits.tool_memory_mib()} MiB of memory, "
        f"which {limits.TOOL_MEMORY_VARIABLE} sets"
    )


def _exchange(process: subprocess.Popen[bytes], tool: str, stdin: bytes, timeout: float) -> tuple[bytes, bytes]:
    """`Popen.communicate` with a cap on the output and the memory."""
    assert process.stdin and process.stdout and process.stderr
    deadline = time.monotonic() + timeout
    unsent, stdout, stderr = memoryview(stdin), bytearray(), bytearray()
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired(tool, timeout)
            for key, _ in selector.select(min(left, _MEASURE_EVERY)):
                if key.fileobj is process.stdin:
                    if not (unsent := _send(key.fd, unsent)):
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif chunk := os.read(key.fd, _CHUNK):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            check_output(tool, len(stdout) + len(stderr))
            _check_memory(process, tool)
    process.wait(max(deadline - time.monotonic(), 0))
    return bytes(stdout), bytes(stderr)


def _send(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent[:_CHUNK]) :]
    except BrokenPipeError:
        return unsent[:0]
