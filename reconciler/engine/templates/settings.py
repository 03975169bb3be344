"""The settings that the engine runs an instance with."""

from typing import NoReturn

from reconciler.api.environment import Drift, EnvironmentSpec, Requests
from reconciler.api.instance import ClusterInstanceSpec, InstanceSpec
from reconciler.api.objects import digest
from reconciler.engine.files import Files
from reconciler.errors import InvalidInputError

# For what a chart's version range means. All else that an instance reads is watched.
_INTERVAL = "5m"


def selector_digest(spec: InstanceSpec | None) -> str:
    return digest(spec.selector.to_json())[:16] if isinstance(spec, ClusterInstanceSpec) else ""


def no_files() -> Files:
    """An instance has no source, and so never asks for the repositories."""

    def repositories() -> NoReturn:
        raise InvalidInputError("a template instance has no repository")

    return Files(repositories, 0)


def engine_spec(spec: InstanceSpec) -> EnvironmentSpec:
    return EnvironmentSpec(
        interval=_INTERVAL,
        auto_approve=True,
        drift=Drift(**dict(spec.drift)),
        notify=spec.notify,
        suspend=spec.suspend,
        suspend_reason=spec.suspend_reason,
        requests=Requests(sync=spec.requests.sync, snoozes=spec.requests.snoozes),
    )
