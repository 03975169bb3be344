"""A run as a process of the user who asked, in a copy of the checkout. The image plays no part."""

import atexit
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from reconciler.api.objects import Owner
from reconciler.errors import InvalidInputError
from reconciler.kube.cluster import Cluster
from reconciler.kube.kubeconfig import credentials_in
from reconciler.kube.transport import ApiError
from reconciler.masking import Masker
from reconciler.runners import bundle, kubeconfigs
from reconciler.runners.kept_logs import KeptLogs, bounded
from reconciler.runners.model import Failed, Result, Run, RunKey, Running, State
from reconciler.runners.supervision import Orders, Supervision
from reconciler.runners.transcript import KEPT_LINES


class LocalRunner:
    """Its runs end with this process, so another process finds no trace of them."""

    def __init__(self, cluster: Cluster, kubeconfig: bytes, masker: Masker, on_line: Callable[[str], None]) -> None:
        self._cluster, self._kubeconfig, self._masker, self._on_line = cluster, kubeconfig, masker, on_line
        self._processes: dict[RunKey, _Process] = {}
        self._released: dict[RunKey, str] = {}
        self._starting = threading.Lock()

    def start(self, key: RunKey, run: Run) -> None:
        if absolute := [name for name in run.files if name.startswith("/")]:
            raise InvalidInputError(f"a local run cannot be given a file at {absolute[0]}. That takes the daemon.")
        with self._starting:
            if key not in self._processes and key not in self._released:
                self._processes[key] = _Process(run, self._kubeconfig, self._masker, self._on_line)

    def state(self, key: RunKey) -> State | None:
        process = self._processes.get(key)
        return process.state() if process else None

    def log(self, key: RunKey) -> str:
        process = self._processes.get(key)
        return bounded(self._masker.text(process.log())) if process else self._released.get(key, "")

    def release(self, key: RunKey) -> None:
        if process := self._processes.get(key):
            process.stop()
            self._released[key] = text = self.log(key)
            del self._processes[key]
            if process.keeps_log:
                with suppress(ApiError):  # The user has seen the log, and may have no right to store it.
                    self._logs(key.owner).keep(key, text, failed=isinstance(process.state(), Failed))

    def forget(self, owner: Owner, component: str) -> None:
        with suppress(ApiError):
            self._logs(owner).forget(owner, component)

    def _logs(self, owner: Owner) -> KeptLogs:
        return KeptLogs(self._cluster, owner.namespace)


class _Process:
    def __init__(self, run: Run, kubeconfig: bytes, masker: Masker, on_line: Callable[[str], None]) -> None:
        self._lines: deque[str] = deque(maxlen=KEPT_LINES + 1)
        self._on_line, self.keeps_log = on_line, run.keeps_log
        self._result: Result | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="reconciler-run-", ignore_cleanup_errors=True)
        folder = Path(self._scratch.name)
        try:
            with tempfile.TemporaryFile() as packed:
                bundle.pack(run, packed, compression=0)
                packed.seek(0)
                bundle.unpack(packed, folder)
            kubeconfigs.write(folder, kubeconfig, run.target_namespace, 0o600)
            orders = Orders.of(run, [*credentials_in(kubeconfig), *credentials_in(run.kubeconfig)])
            self._supervision = Supervision(folder, orders, masker, self._write)
        except BaseException:
            self._scratch.cleanup()
            raise
        # After Ctrl-C, the steps get their time to tidy up. The watcher starts them, since Ctrl-C cannot cut it short.
        self._ended = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=(folder,), name="run", daemon=True)
        atexit.register(self.stop)
        self._watcher.start()

    def state(self) -> State:
        transcript = self._supervision.transcript
        return self._result or Running(transcript.current_step() if transcript.step else "starting")

    def log(self) -> str:
        return "".join(f"{line}\n" for line in self._lines.copy())

    def stop(self) -> None:
        self._supervision.stop()
        if self._watcher.ident:
            self._ended.wait()  # A `join` that Ctrl-C has cut short would return at once the next time.
        atexit.unregister(self.stop)

    def _write(self, line: str) -> None:
        self._lines.append(line)
        with suppress(OSError):  # A closed terminal is no reason to break off a deployment.
            self._on_line(line)

    def _watch(self, folder: Path) -> None:
        command = ["/bin/sh", str(folder / "supervisor.sh"), str(folder)]
        result: Result = Failed("the run could not be watched to its end")
        try:
            with self._scratch, subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as shell:
                assert shell.stdin
                result = self._supervision.watch(shell.stdin.fileno())
        except OSError as error:
            result = Failed(f"the run's shell could not be started or watched: {error.strerror}")
        finally:
            self._result = result
            self._ended.set()
