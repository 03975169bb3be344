"""A Template in many namespaces: the first fill against kubectl, a new namespace, and the daemon at rest."""

import json
import queue
import resource
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.commands import spread
from reconciler.demo.control_plane import ControlPlane
from reconciler.demo.counters import server_requests
from reconciler.kube.client import NAMESPACES, Client
from reconciler.kube.parallel import concurrently
from reconciler.kube.watch import Watch, WatchScope
from tests.support.daemon import Daemon, cluster_of, install_crds
from tests.support.templates import Platform
from tests.support.waiting import eventually

_NEWCOMERS = 20
_PATIENCE = 900
_RESOURCES = ("networkpolicies", "resourcequotas", "rolebindings")
_RBAC = "rbac.authorization.k8s.io"
_SELECTOR = {"tier": "tenant"}
# The last of them is also the last to be applied.
_MANIFESTS = [
    {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "same-namespace"},
        "spec": {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]},
    },
    {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "compute"},
        "spec": {"hard": {"requests.cpu": "${{CPU}}", "requests.memory": "8Gi"}},
    },
    {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "editors"},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": "${namespace}-editors"}],
    },
]


class _Arrivals:
    """Notes when each namespace is seen to get an object."""

    def __init__(self) -> None:
        self.seen = queue.Queue[tuple[str, float]]()

    def changed(self, key, _live) -> None:
        self.seen.put((key.namespace, time.perf_counter()))

    def listed(self, _present) -> None:
        self.seen.put(("listed", 0))

    def broke(self, error) -> None:
        raise error

    def time_of(self, namespace: str) -> float:
        while (seen := self.seen.get(timeout=_PATIENCE))[0] != namespace:
            pass
        return seen[1]


class _Run:
    """A control plane of its own, with the namespaces in it."""

    def __init__(self, namespaces: int, running: ExitStack) -> None:
        self.folder, self._running = Path(running.enter_context(tempfile.TemporaryDirectory())), running
        self.plane = running.enter_context(ControlPlane(self.folder / "plane", controllers=False))
        self.cluster: Client = cluster_of(self.plane.kubeconfig)
        self.names = [f"tenant-{number:05}" for number in range(namespaces)]
        install_crds(self.plane.kubeconfig)
        concurrently(self._create, self.names)

    def fill_with_kubectl(self) -> tuple[float, float]:
        """The seconds that it took, and those of its own CPU."""
        text, items = json.dumps(_MANIFESTS).replace("${{CPU}}", "2"), []
        for name in self.names:
            bodies = json.loads(text.replace("${namespace}", name))
            items += [body | {"metadata": body["metadata"] | {"namespace": name}} for body in bodies]
        (file := self.folder / "objects.json").write_text("\n".join(map(json.dumps, items)))
        flags = [f"--kubeconfig={self.plane.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        cpu, started = _cpu_of_children(), time.perf_counter()
        subprocess.run(["kubectl", *flags, "apply", "--server-side", "-f", file], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started, _cpu_of_children() - cpu

    def fill_with_daemon(self) -> tuple[float, float]:
        """From creating the instance until its status says that all are deployed."""
        self.daemon = Daemon(self.plane.kubeconfig, "default", self.folder, forked=False)
        self.daemon.start()
        self._running.callback(self.daemon.child.kill)
        eventually(lambda: self.daemon.get("/readyz")[0] == 200, _PATIENCE)
        platform = Platform(self.daemon)
        template = platform.template(*_MANIFESTS, parameters=[{"name": "CPU", "value": "2"}])
        cpu, started = self.cpu_seconds(), time.perf_counter()
        self.instance = platform.instance(template, selector={"matchLabels": _SELECTOR})
        self.instance.until_counts(deployed=len(self.names), timeout=_PATIENCE)
        return time.perf_counter() - started, self.cpu_seconds() - cpu

    def serve_newcomers(self) -> list[float]:
        """From sending each namespace until a watch sees its last object."""
        arrivals, times = _Arrivals(), []
        watch = Watch(self.cluster, WatchScope(self.cluster.discovery.named(_MANIFESTS[-1]["kind"])), arrivals)
        arrivals.time_of("listed")
        for number in range(1, _NEWCOMERS + 1):
            started = time.perf_counter()
            self._create(name := f"new-{number}")
            times.append(arrivals.time_of(name) - started)
            self.instance.until_counts(deployed=len(self.names) + number, Drifted=False, timeout=_PATIENCE)
        watch.stop()
        return times

    def requests(self) -> Counter[str]:
        return server_requests(self.cluster, _RESOURCES)

    def own_requests(self) -> float:
        return self.daemon.metric("reconciler_api_requests_total")

    def cpu_seconds(self) -> float:
        return self.daemon.metric("process_cpu_seconds_total")

    def _create(self, name: str) -> None:
        self.cluster.create(NAMESPACES, {"metadata": {"name": name, "labels": _SELECTOR}})


def measure(namespaces: int, runs: int, rest: float) -> Iterator[str]:
    """The last daemon is the one that is watched at rest."""
    title, peer, ours, newcomers = f"{namespaces} namespaces x {len(_MANIFESTS)} objects", [], [], []
    for number in range(1, runs + 1):
        with ExitStack() as running:
            peer.append(_Run(namespaces, running).fill_with_kubectl())
        with ExitStack() as running:
            run = _Run(namespaces, running)
            before = run.requests()
            ours.append(run.fill_with_daemon())
            requests, cpu = run.requests() - before, run.cpu_seconds()
            newcomers += run.serve_newcomers()
            cpu = (run.cpu_seconds() - cpu) / _NEWCOMERS
            if number == runs:
                yield f"{title}, filled: {_against(ours, peer)}, {requests.total()} requests"
                times = f"median {1000 * median(newcomers):.0f} ms, slowest {1000 * max(newcomers):.0f} ms"
                yield f"{title}, a new namespace served: {times}, {1000 * cpu:.0f} ms of the daemon's CPU"
                yield f"{title}, at rest for {rest:g} s: {_at_rest(run, rest)}"


def _against(ours: list[tuple[float, float]], peer: list[tuple[float, float]]) -> str:
    (our_times, our_cpu), (peer_times, peer_cpu) = (map(list, zip(*runs, strict=True)) for runs in (ours, peer))
    ratio, cpu = median(peer_times) / median(our_times), f"{median(our_cpu):.1f} s against {median(peer_cpu):.1f} s"
    return f"{spread(our_times)} against {spread(peer_times)}, {ratio:.2f}x; own CPU {cpu}"


def _at_rest(run: _Run, rest: float) -> str:
    requests, own, cpu = run.requests(), run.own_requests(), run.cpu_seconds()
    time.sleep(rest)
    share, mebibytes = (run.cpu_seconds() - cpu) / rest, run.daemon.metric("process_resident_memory_bytes") / 2**20
    figures = f"{share:.2%} of a core, {mebibytes:.0f} MiB, {run.own_requests() - own:.0f} requests"
    return f"{figures}; on the server {dict(run.requests() - requests)}"


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
