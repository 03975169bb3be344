"""The CLI against kubectl: each command a fresh process, each tool on a fresh control plane."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.workload import write_apps
from reconciler.demo.control_plane import ControlPlane
from reconciler.demo.counters import server_requests
from reconciler.kube.client import Client
from reconciler.kube.config import connect
from reconciler.kube.transport import Transport

_OURS = [sys.executable, "-m", "reconciler"]
_TOOLS = {
    "kubectl": {
        "apply": ["kubectl", "apply", "--server-side", "-f", "apps"],
        "diff": ["kubectl", "diff", "--server-side", "--concurrency", "8", "-f", "apps"],
    },
    "reconciler": {verb: [*_OURS, verb, "apps", "--env", "bench"] for verb in ("apply", "diff")},
}
_WORK = {"first apply": "apply", "diff, nothing changed": "diff", "apply, nothing changed": "apply"}
_WRITES = ("APPLY", "PATCH", "POST", "PUT", "DELETE")
_COUNTED = ("serviceaccounts", "configmaps", "services", "deployments", "secrets")


def measure(objects: int, runs: int) -> Iterator[str]:
    seconds: dict[tuple[str, str], list[float]] = {}
    writes = Counter[str]()
    for _ in range(runs):
        for tool in _TOOLS:
            for work, took, written in _run(tool, objects):
                seconds.setdefault((work, tool), []).append(took)
                writes[work] = max(writes[work], written if tool == "reconciler" else 0)
    for work in _WORK:
        ours, peer = seconds[work, "reconciler"], seconds[work, "kubectl"]
        ratio = median(peer) / median(ours)
        yield f"{objects} objects, {work}: {spread(ours)} against {spread(peer)}, {ratio:.2f}x, {writes[work]} writes"


def _run(tool: str, objects: int) -> Iterator[tuple[str, float, int]]:
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder) / "plane", controllers=False) as plane:
        write_apps(Path(folder) / "apps", objects)
        cluster = Client.over(Transport(connect(str(plane.kubeconfig))))
        environment = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "KUBECACHEDIR": f"{folder}/cache"}
        for work, verb in _WORK.items():
            before, started = server_requests(cluster, _COUNTED), time.perf_counter()
            subprocess.run(
                _TOOLS[tool][verb],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                check=True,
            )
            took, requests = time.perf_counter() - started, server_requests(cluster, _COUNTED) - before
            yield work, took, sum(count for name, count in requests.items() if name.startswith(_WRITES))


def spread(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
