"""What the admission webhook adds to a person's write."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks.workload import APP
from reconciler.api.objects import canonical
from reconciler.demo.control_plane import ControlPlane
from reconciler.demo.counters import samples
from reconciler.kube.client import Client
from tests.support.daemon import Daemon, cluster_of, install_crds
from tests.support.git_repo import GitRepo
from tests.support.kubectl import Kubectl
from tests.support.waiting import eventually

_APPS, _REQUESTS, _COMMANDS = 50, 50, 10
# People do not write back to back, so each write finds the daemon done with the one before.
_PAUSE = 0.1
_MANAGED, _UNMANAGED = "app-0", "other"


def measure(runs: int) -> Iterator[str]:
    """On one control plane, a daemon without the webhook and one with it take turns. Both report each edit."""
    seconds, calls = defaultdict[tuple[str, bool], list[float]](list), defaultdict[str, int](int)
    with tempfile.TemporaryDirectory() as name, ControlPlane(Path(name) / "plane", controllers=False) as plane:
        install_crds(plane.kubeconfig)
        repo, person = GitRepo(Path(name) / "repo"), cluster_of(plane.kubeconfig, "kubectl-patch")
        revision = repo.commit({f"{number}.yaml": APP.format(name=f"app-{number}") for number in range(_APPS)})
        kubectl = Kubectl(plane.kubeconfig)
        kubectl("create", "--filename=-", stdin=APP.format(name=_UNMANAGED))
        writes, env = _writes(person, kubectl), None
        for admission in (False, True) * runs:
            daemon = Daemon(
                plane.kubeconfig, "default", Path(name), "--allow-local-repos", forked=False, admission=admission
            )
            daemon.start()
            try:
                env = env or daemon.deploy(repo, interval="1h")
                env.until_applied(revision)
                eventually(partial(daemon.reconciles, "drift"))
                if admission:
                    daemon.until_admitting("deployments/scale")
                for title, (write, times) in writes.items():
                    before = _webhook_calls(person)
                    seconds[title, admission] += [_timed(write) for _ in range(times)]
                    calls[title] += _webhook_calls(person) - before
                daemon.stop()
            finally:
                daemon.child.kill()
    for title, (_, times) in writes.items():
        without, with_it = (median(seconds[title, admission]) for admission in (False, True))
        yield (
            f"{title}: {without * 1000:.1f} ms without admission, {with_it * 1000:.1f} ms with it, "
            f"{with_it / without:.2f} times; {calls[title]} calls of the webhook for {times * runs} writes"
        )


def _writes(person: Client, kubectl: Kubectl) -> dict[str, tuple[Callable[[], object], int]]:
    deployments, numbers = person.discovery.named("deployments"), count(3)

    def patch() -> bytes:
        return canonical({"spec": {"replicas": next(numbers)}})

    def ways(name: str) -> dict[str, tuple[Callable[[], object], int]]:
        return {
            "kubectl patch": (lambda: kubectl("patch", "deployment", name, "--patch", patch().decode()), _COMMANDS),
            "one PATCH": (lambda: person.patch(deployments, "default", name, patch()), _REQUESTS),
            "one PATCH of the Scale": (
                lambda: person.patch(deployments, "default", name, patch(), subresource="scale"),
                _REQUESTS,
            ),
        }

    return {
        f"{way}, {'managed' if name == _MANAGED else 'unmanaged'} Deployment": write
        for name in (_MANAGED, _UNMANAGED)
        for way, write in ways(name).items()
    }


def _timed(write: Callable[[], object]) -> float:
    time.sleep(_PAUSE)
    started = time.perf_counter()
    write()
    return time.perf_counter() - started


def _webhook_calls(cluster: Client) -> int:
    """By the API server's own count, without the daemon's probes."""
    found = samples(cluster.read("/metrics")[1].decode(), "apiserver_admission_webhook_request_total")
    return int(sum(sample.value for sample in found if not sample.labels["name"].startswith("probe.")))
