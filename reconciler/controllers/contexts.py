"""An Environment as the engine takes it, with the daemon's services."""

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.objects import labels_of
from reconciler.controllers.managed import Managed
from reconciler.engine.context import Context, RenderOptions, Runners
from reconciler.engine.files import Files
from reconciler.engine.targets import Location
from reconciler.runners.job import JobRunner


def context_of(managed: Managed, spec: EnvironmentSpec) -> Context:
    services = managed.services
    managed.memory.keep_only({component.name for component in spec.all_components})
    render = RenderOptions(
        Files(lambda: services.repositories, managed.requests.fetched_since),
        services.settings.cache_dir,
        services.settings.hosts,
        labels_of(managed.body),
        read_only=spec.drift.mode == "observe",
        seen=_seen(managed),
    )
    return Context(
        managed.owner,
        spec,
        spec.all_components,
        render,
        home=services.cluster,
        location=Location(managed.at_home(spec), managed.owner),
        resolver=services.resolver,
        can_run=_runners(managed, spec),
        masker=managed.masker,
        memory=managed.memory,
        check_halt=managed.check_halt,
    )


def _seen(managed: Managed) -> frozenset[str] | None:
    status = managed.status
    if not status.observed_generation:
        return None
    commits = {"", status.applied_revision or "", (status.pending_plan and status.pending_plan.revision) or ""}
    return frozenset(commits if status.observed_generation == managed.generation else ())


def _runners(managed: Managed, spec: EnvironmentSpec) -> Runners:
    settings, account = managed.services.settings, spec.target.service_account_name
    image, policy = settings.helper_image or "", settings.helper_pull_policy or "IfNotPresent"
    jobs = JobRunner(managed.services.cluster, managed.owner.namespace, account, image, policy, managed.masker)
    mirror = settings.provider_mirror or ""
    return Runners(jobs, None, image, settings.terraform_image or image, mirror, settings.namespace)
