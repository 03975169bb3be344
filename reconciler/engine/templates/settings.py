"""The settings that the engine runs an instance with."""

from pathlib import Path
from typing import Any, NoReturn

from reconciler.api.environment import Drift, EnvironmentSpec, Requests
from reconciler.api.instance import ClusterInstanceSpec, InstanceSpec
from reconciler.api.objects import Owner, digest
from reconciler.engine.context import Context, RenderOptions
from reconciler.engine.files import Files
from reconciler.engine.targets import Location
from reconciler.errors import InvalidInputError
from reconciler.hosts import Hosts
from reconciler.kube.client import Client

# For what a chart's version range means. All else that an instance reads is watched.
_INTERVAL = "5m"


def selector_digest(spec: InstanceSpec | None) -> str:
    return digest(spec.selector.to_json())[:16] if isinstance(spec, ClusterInstanceSpec) else ""


def instance_context(
    owner: Owner,
    spec: EnvironmentSpec,
    cluster: Client | None,
    cache_dir: Path,
    *,
    hosts: Hosts | None = None,
    read_only: bool = False,
    **parts: Any,
) -> Context:
    """An instance has no components, no repository and no other target. `parts` are further fields of the context."""

    def repositories() -> NoReturn:
        raise InvalidInputError("a template instance has no repository")

    render = RenderOptions(Files(repositories, 0), cache_dir, hosts or Hosts(), read_only=read_only)
    return Context(owner, spec, [], render, location=Location(cluster, owner) if cluster else None, **parts)


def engine_spec(spec: InstanceSpec) -> EnvironmentSpec:
    return EnvironmentSpec(
        interval=_INTERVAL,
        auto_approve=True,
        drift=Drift(**dict(spec.drift)),
        notify=spec.notify,
        suspend=spec.suspend,
        suspend_reason=spec.suspend_reason,
        suspend_until=spec.suspend_until,
        requests=Requests(sync=spec.requests.sync, snoozes=spec.requests.snoozes),
    )
