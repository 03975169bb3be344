"""What the owner loop does for an Environment: it follows Git, runs Jobs, and waits for other Environments."""

from functools import partial

from reconciler.api.environment import EnvironmentSpec, SpecHolder
from reconciler.api.objects import Json, labels_of
from reconciler.controllers.dependencies import after_dependencies
from reconciler.controllers.owner.kind import OwnerKind, Rendering, SyncAttempt
from reconciler.controllers.owner.resource import OwnerResource, ParsedSpec
from reconciler.engine.context import Context, RenderOptions, Runners
from reconciler.engine.desired import DesiredState, desired_state_of
from reconciler.engine.files import Files
from reconciler.engine.passes import ComponentPlanner
from reconciler.engine.targets import Location
from reconciler.errors import InvalidInputError, ReconcilerError, combine
from reconciler.kube.client import ENVIRONMENTS
from reconciler.record.model import Record
from reconciler.runners.job import JobRunner


class EnvironmentKind(OwnerKind):
    def parse_spec(self, live: Json, skip_unknown: bool) -> ParsedSpec:
        spec = SpecHolder.parse({"spec": live.get("spec")}, skip_unknown=skip_unknown).spec
        home = self.services.settings.namespace
        if spec.target.service_account_name is None and self.state.owner.namespace != home:
            raise InvalidInputError(
                "spec.target.serviceAccountName is needed: only an Environment in the daemon's namespace, "
                f"{home}, may act with the daemon's rights"
            )
        return ParsedSpec(spec, spec)

    def leaves_objects(self, resource: OwnerResource) -> bool:
        return resource.spec is not None and (resource.spec.deletion_policy != "destroy" or resource.is_observing)

    def context(self, attempt: SyncAttempt) -> Context:
        state, services, spec = self.state, self.services, attempt.spec
        state.memory.keep_only({component.name for component in spec.all_components})
        render = RenderOptions(
            Files(lambda: services.repositories, state.pending.fetched_since),
            services.settings.cache_dir,
            services.settings.hosts,
            labels_of(attempt.resource.body),
            read_only=attempt.resource.is_observing,
            seen=self._commits_seen(attempt.resource),
        )
        return Context(
            state.owner,
            spec,
            spec.all_components,
            render,
            home=services.cluster,
            location=Location(state.at_home(spec), state.owner),
            resolver=services.resolver,
            can_run=self._runners(spec),
            masker=state.masker,
            memory=state.memory,
            check_halt=partial(state.gate.check, "apply"),
        )

    def render(self, attempt: SyncAttempt, context: Context, record: Record) -> Rendering:
        read = partial(self.services.cluster.get, ENVIRONMENTS, self.state.owner.namespace)
        desired = after_dependencies(read, context, desired_state_of(context, record, self.state.store), record)
        return Rendering(ComponentPlanner(desired), desired, record_may_be_lost=attempt.resource.is_being_deleted)

    def observe(self, attempt: SyncAttempt, context: Context) -> tuple[DesiredState, ReconcilerError | None]:
        desired = desired_state_of(context, Record())
        return desired, combine(desired.errors)

    def _commits_seen(self, resource: OwnerResource) -> frozenset[str] | None:
        status = self.state.status
        if not status.observed_generation:
            return None
        commits = {"", status.applied_revision or "", (status.pending_plan and status.pending_plan.revision) or ""}
        return frozenset(commits if status.observed_generation == resource.generation else ())

    def _runners(self, spec: EnvironmentSpec) -> Runners:
        state, settings, account = self.state, self.services.settings, spec.target.service_account_name
        image, policy = settings.helper_image or "", settings.helper_pull_policy or "IfNotPresent"
        jobs = JobRunner(self.services.cluster, state.owner.namespace, account, image, policy, state.masker)
        mirror = settings.provider_mirror or ""
        return Runners(jobs, None, image, settings.terraform_image or image, mirror, settings.namespace)
