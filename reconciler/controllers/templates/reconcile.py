"""Reconciles an instance with its Template and its namespaces: one pass of the engine, and when to come back."""

import time
from contextlib import suppress
from dataclasses import replace

import structlog

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.instance import InstanceSpec
from reconciler.api.names import MAIN_COMPONENT
from reconciler.api.objects import ObjectKey
from reconciler.api.template import template_of
from reconciler.controllers import finalizer, pacing
from reconciler.controllers.approvals import Approvals
from reconciler.controllers.managed import SyncResult
from reconciler.controllers.templates.instance import Instance
from reconciler.controllers.templates.summary import NamespaceSummary
from reconciler.engine.context import Context
from reconciler.engine.outcome import Outcome
from reconciler.engine.passes import PassOptions, PassResult, run_pass
from reconciler.engine.releases import learn_release
from reconciler.engine.templates.planner import InstancePlanner
from reconciler.engine.templates.rendering import RenderedInstance, render_instance
from reconciler.engine.templates.resolved import NotAllowedError, ResolvedTemplate, TemplateSettings, admit, sources_of
from reconciler.engine.templates.settings import instance_context, selector_digest
from reconciler.errors import HaltedError, MissingReferenceError, RecordError
from reconciler.kube.client import NAMESPACES
from reconciler.kube.templates import TEMPLATES
from reconciler.record.model import Record
from reconciler.render.templates.parameters import Namespace
from reconciler.render.templates.substitution import names_in
from reconciler.report.resources import summary
from reconciler.report.wording import titled

log = structlog.get_logger()

_WAIT_FOR_SUCCESSORS, _WAIT_FOR_DELETIONS = 0.3, 5


def reconcile_instance(instance: Instance, approvals: Approvals) -> None:
    generation, previous = instance.generation, instance.sync
    began, is_due = time.monotonic(), time.monotonic() >= instance.retry_at
    try:
        with instance.syncing(generation):
            _reconcile(instance, approvals, generation)
    finally:
        instance.tried_at = began if is_due else instance.tried_at
        instance.services.wake_drift(instance.owner, 0)  # It checks what was written, and publishes the status.
    if instance.sync and instance.sync is not previous:
        _plan_next(instance, instance.sync, previous)


def _reconcile(instance: Instance, approvals: Approvals, generation: int) -> None:
    own, deleting = instance.own_spec, instance.is_being_deleted
    if deleting and _has_nothing_to_delete(instance):
        finalizer.set_held(instance, False)
        return
    if not deleting and instance.spec_error:
        raise instance.spec_error
    # A spec that has never been valid must not keep its instance from being deleted.
    spec = (instance.spec or EnvironmentSpec()).model_copy(update={"teardown": deleting})
    request = spec.requests.sync.id if spec.requests.sync else None
    if request not in (None, instance.acknowledged):
        with instance.writing:  # A drift check under way would clear the request as it ends.
            instance.requests.heal, instance.failures = True, {}
    context, namespaces = _context(instance, spec), _namespaces(instance)
    if not instance.is_observing:
        with instance.writing:
            instance.store.load()
    if deleting and _waits_for_successors(instance):
        return
    # Rendering a chart for each namespace is slow, and heals must not wait for it.
    rendered = _rendered_instance(instance, context, own, namespaces)
    may_patch = not (deleting or instance.services.settings.read_only)
    if may_patch and not finalizer.set_held(instance, not instance.is_observing):
        return
    if instance.is_observing:
        _observe(instance, context, rendered, SyncResult(generation, spec, request=request))
        return
    given = approvals.of(instance.owner, instance.uid, instance.services.settings.namespace)
    new = {
        declared.key for share in rendered.wanted.values() for declared in share.objects
    } - instance.store.record.objects.keys()
    with instance.shared.claims.held(new), instance.writing:
        if instance.generation != generation:
            return  # The new spec has queued a pass of its own.
        successors = (
            {key: titled(successor.owner) for successor in instance.successors for key in successor.lacks}
            if deleting
            else {}
        )
        planner = InstancePlanner(rendered, namespaces, selector_digest(own), successors)
        options = PassOptions(
            set(given.values()),
            writes=not instance.is_suspended,
            deleting=deleting,
            record_may_be_lost=bool(instance.status.history),
            follows_health=True,
        )
        applied = instance.store.record.objects
        result = run_pass(context, instance.store, planner, options)
        instance.announce_overwritten(result.outcome, applied, rendered.revision)
        instance.lacks = (
            (instance.lacks | new) - instance.store.record.objects.keys() if rendered.failures else frozenset()
        )
        _conclude(instance, rendered, result, SyncResult(generation, spec, request=request))
    _tell(instance, result.outcome, rendered.revision)
    approvals.discard_spent(given, result)
    if deleting and result.outcome.is_complete and not instance.store.exists:
        finalizer.set_held(instance, False)


def _tell(instance: Instance, outcome: Outcome, revision: str | None) -> None:
    if done := summary([*outcome.written, *outcome.removed], done=True):
        log.info("applied", revision=revision, changes=done)
        instance.announcer.applied(done, revision, None)
    kept = sorted(str(verdict.key) for verdict in outcome.removed if verdict.uid and not verdict.writes)
    if kept and instance.is_being_deleted:  # Its status and its record go, so nothing else will tell what stays.
        instance.announcer.applied(f"{len(kept)} kept, and no longer managed: {', '.join(kept)}", None, None)
    if any(verdict.adoptable for verdict in outcome.written):
        for peer in (peer for peer in instance.peers if peer.is_being_deleted):
            peer.retry_now()  # It has less to delete now, and may need no approval.


def _has_nothing_to_delete(instance: Instance) -> bool:
    """A namespace takes its objects with it, and must not be held up by a suspension or a damaged record."""
    if instance.is_observing or not finalizer.is_held(instance):
        return True
    if not (instance.owner.namespace and finalizer.namespace_is_terminating(instance)):
        return False
    with instance.writing, suppress(RecordError):
        instance.store.load()
        instance.store.remove()
    return True


def _waits_for_successors(instance: Instance) -> bool:
    """After a rename the new instance takes over first, so that nothing is deleted only to be made again."""
    late = [successor for successor in instance.successors if successor.tried_at < instance.updated_at]
    for successor in late:
        successor.retry_now()
    if late:
        instance.services.wake_sync(instance.owner, _WAIT_FOR_SUCCESSORS)
    return bool(late)


def _namespaces(instance: Instance) -> dict[str, Namespace]:
    namespaces, own = instance.shared.namespaces.current(), instance.owner.namespace
    # The instance may have been heard of before its namespace.
    if own and own not in namespaces and (found := Namespace.of(instance.services.cluster.get(NAMESPACES, "", own))):
        namespaces[own] = found
    return namespaces


def _rendered_instance(
    instance: Instance, context: Context, own: InstanceSpec | None, namespaces: dict[str, Namespace]
) -> RenderedInstance:
    is_due = time.monotonic() >= instance.retry_at
    failed = {name: failure for name, failure in instance.failures.items() if not (is_due and failure.error.retryable)}
    if own is None or context.spec.teardown:
        return RenderedInstance(failures={name: failure for name, failure in failed.items() if not failure.attempt})
    chosen = {name: namespace for name, namespace in namespaces.items() if instance.is_for(namespace, own)}
    record = Record() if instance.is_observing else instance.store.record
    return render_instance(
        context, lambda: _resolve_template(instance, context, own, chosen), chosen, record, failed, follows=own.sync
    )


def _resolve_template(
    instance: Instance, context: Context, own: InstanceSpec, chosen: dict[str, Namespace]
) -> ResolvedTemplate:
    """Each thing is followed before it is read, so that no change falls in between."""
    settings, key = instance.services.settings, ObjectKey(*TEMPLATES.group_kind, "", own.template)
    template_settings = TemplateSettings(settings.namespace, settings.tenant_label, instance.field_types)
    instance.follow({*instance.sources, (TEMPLATES, key)})
    body = context.cluster.get(TEMPLATES, "", own.template)
    if body is None:
        raise MissingReferenceError(f"the {key} does not exist. Nothing is changed until it does.")
    template = template_of(body, place=str(key))
    try:
        for namespace in chosen.values() if instance.owner.namespace else ():
            admit(own.template, template, namespace)
    except NotAllowedError:
        instance.admitted = None
        raise
    instance.note_read(names_in(template.resources.to_json()))
    instance.follow({*sources_of(template, template_settings), (TEMPLATES, key)})
    return ResolvedTemplate(context, own, template, str(body["metadata"]["generation"]), template_settings)


def _observe(instance: Instance, context: Context, rendered: RenderedInstance, begun: SyncResult) -> None:
    desired = rendered.desired(context, {}, "")
    instance.memory.releases[MAIN_COMPONENT] = desired.releases[0]
    learn_release(instance.masker, desired.releases[0])
    instance.failures, instance.namespace_summary = rendered.failures, NamespaceSummary.of(rendered, Record())
    instance.sync = replace(begun, desired=desired, error=instance.namespace_summary.error)


def _conclude(instance: Instance, rendered: RenderedInstance, result: PassResult, begun: SyncResult) -> None:
    # One that began to terminate during the pass has refused its objects, which is no failure.
    for name in (
        rendered.failures.keys() & rendered.namespaces.keys()
    ) - instance.shared.namespaces.last_known().keys():
        del rendered.failures[name]
    if rendered.follows and instance.owner.namespace in rendered.wanted and result.outcome.is_complete:
        instance.admitted = begun.generation
        instance.requests.heal |= begun.request not in (None, instance.acknowledged)  # It could not be granted before.
    namespace_summary = NamespaceSummary.of(rendered, instance.store.record)
    instance.failures, instance.namespace_summary = rendered.failures, namespace_summary
    whole = result.outcome.error
    error = whole if whole and whole.reason != HaltedError.reason else namespace_summary.error
    instance.sync = replace(
        begun, desired=result.desired, outcome=_described(result.outcome, namespace_summary), error=error
    )


def _described(outcome: Outcome, namespace_summary: NamespaceSummary) -> Outcome:
    """To the engine, a namespace that keeps what it has is applied."""
    problem = namespace_summary.error or next(iter(namespace_summary.snoozed.values()), None)
    state = {"state": "Failed" if namespace_summary.error else "Waiting", "message": str(problem)} if problem else {}
    components = [component.model_copy(update=state) for component in outcome.components]
    return replace(outcome, components=components, written=[], removed=[])


def _context(instance: Instance, spec: EnvironmentSpec) -> Context:
    services = instance.services
    return instance_context(
        instance.owner,
        spec,
        services.cluster,
        services.settings.cache_dir,
        masker=instance.masker,
        memory=instance.memory,
        read_only=instance.is_observing,
        check_halt=instance.check_halt,
        hosts=services.settings.hosts,
    )


def _plan_next(instance: Instance, result: SyncResult, previous: SyncResult | None) -> None:
    pacing.note_result(instance, result, previous)
    if (result.error and result.error.retryable) or any(
        failure.error.retryable for failure in instance.failures.values()
    ):
        pacing.back_off(instance, time.monotonic(), up_to=len(instance.failures))  # A second for each namespace.
    else:
        instance.sync_failures, instance.retry_at = 0, 0.0
    if result.outcome and result.outcome.again:
        instance.services.wake_sync(instance.owner, 0)
    elif result.outcome and result.outcome.waits:  # For a finalizer, which no watch of ours need cover.
        instance.services.wake_sync(instance.owner, _WAIT_FOR_DELETIONS)
    elif result.outcome and result.outcome.pending_deletions:
        pacing.return_to_deletions(instance, result.outcome)
