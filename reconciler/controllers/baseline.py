"""Points an Environment's tracker, and the shared watches, at what the cluster is to be held against."""

import re
from collections.abc import Mapping
from dataclasses import replace

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.names import ENVIRONMENT_LABEL
from reconciler.api.objects import ObjectKey
from reconciler.controllers.managed import Managed
from reconciler.controllers.tracker import Baseline
from reconciler.engine.context import policy_of
from reconciler.engine.desired import DesiredState
from reconciler.engine.releases import learn_record
from reconciler.engine.runs.script_objects import made_by_scripts
from reconciler.engine.targets import Location, TargetChangedError, TargetPendingError
from reconciler.errors import ClusterError, InvalidInputError
from reconciler.kube.client import AUTOSCALERS, Client
from reconciler.kube.discovery import Resource
from reconciler.kube.shared_watches import Interest
from reconciler.kube.transport import UnreachableError
from reconciler.kube.watch import WatchScope
from reconciler.plan.health import has_health
from reconciler.plan.model import Declared
from reconciler.record.model import Record
from reconciler.sync.health import rules_for
from reconciler.sync.live import resource_of
from reconciler.sync.settle import unsettled_objects

_TYPE = re.compile(r"(\w[\w.-]*/){1,2}[\w-]+")


def refresh(managed: Managed, spec: EnvironmentSpec, *, again: bool = False) -> None:
    """Cheap when nothing has changed. `again`: a kind may have come, or moved to another version."""
    observing, desired = spec.drift.mode == "observe", managed.sync.desired if managed.sync else None
    record = Record() if observing else managed.store.record
    source = (
        desired and [component.release for component in desired.components.values()]
        if observing
        else managed.store.version
    )
    location = _location(managed, spec, record)
    made_from = spec, source, managed.watching, location.remote
    if managed.tracked == made_from and not again:
        return
    objects = managed.to_watch(_observed(managed.tracker.baseline, desired) if observing else _applied(record))
    learn_record(managed.masker, record)
    watches = _watches(managed, location, objects, labelled=not observing)
    impersonates = location.cluster.transport.impersonated is not None
    policy = replace(policy_of(spec, record), snoozed_since=managed.memory.snoozed_since)
    rules = rules_for(location.cluster, spec.health, objects.values())
    managed.tracker.hold_against(
        Baseline(objects, policy, watches, location.owner, impersonates, rules, record.failed_keys)
    )
    managed.tracked = made_from
    _follow(managed)


def follow_unlabelled(managed: Managed) -> None:
    """What has lost our label, or may come back without it, is out of a labelled watch's sight until it is restored."""
    label = ("metadata", "labels", ENVIRONMENT_LABEL)
    unlabelled = {
        key
        for key, verdict in managed.tracker.findings().drift.items()
        if verdict.state == "missing" or any(change.path == label for change in verdict.fields)
    }
    if unlabelled != managed.unlabelled:
        new, managed.unlabelled = unlabelled - managed.unlabelled, unlabelled
        _follow(managed)
        managed.tracker.mark_dirty(new)


def _location(managed: Managed, spec: EnvironmentSpec, record: Record) -> Location:
    """Raises rather than hold a cluster against the record of another."""
    services, (target, location) = managed.services, managed.located or (None, None)
    if location is None or location.error or target != spec.target or _is_refused(managed):
        location = services.resolver.locate(managed.owner, spec.target, record, managed.at_home(spec))
        managed.located = spec.target, location
    move = location.move_from(record)
    watches = location.remote.watches if location.remote and not move else services.watches
    if watches is not managed.watches or move or (location.error and not location.remote):
        managed.watches.follow(managed.tracker, {})
        managed.tracker.hold_against(Baseline())
        managed.watches, managed.tracked = watches, None
    if move:
        raise TargetChangedError(f"{move}. Approve the plan to go ahead, or put the old target back.")
    if location.error and (record.live_keys or not isinstance(location.error, TargetPendingError)):
        raise location.error.with_traceback(None)
    return location


def _is_refused(managed: Managed) -> bool:
    watch_error = managed.tracker.findings().watch_error
    return watch_error is not None and watch_error.reason == "Unauthorized"


def _observed(before: Baseline, desired: DesiredState | None) -> dict[ObjectKey, Declared]:
    """For a component that cannot be rendered just now, the last render stands."""
    unknown = {name for name, component in desired.components.items() if component.is_unknown} if desired else None
    kept = {
        key: declared for key, declared in before.objects.items() if unknown is None or declared.component in unknown
    }
    return kept | {
        declared.key: declared for release in (desired.releases if desired else ()) for declared in release.objects
    }


def _applied(record: Record) -> dict[ObjectKey, Declared]:
    """After a crash, some objects may hold the old manifest or the new one. The sync finds out which."""
    unsettled = {declared.key for declared in unsettled_objects(record)} | record.deletions
    return made_by_scripts(record) | {key: declared for key, declared in record.objects.items() if key not in unsettled}


def _follow(managed: Managed) -> None:
    watches = managed.tracker.baseline.watches
    wanted = _with_autoscalers(managed, watches)
    for scope, keys in watches.items():
        for key in keys & managed.unlabelled if scope.selector else ():
            wanted.setdefault(WatchScope(scope.resource, managed.owner.namespace and key.namespace), set()).add(key)
    managed.watches.follow(managed.tracker, wanted)
    if managed.forgotten:  # It was deleted while we worked.
        managed.watches.follow(managed.tracker, {})


def _watches(
    managed: Managed, location: Location, objects: Mapping[ObjectKey, Declared], *, labelled: bool
) -> dict[WatchScope, frozenset[ObjectKey]]:
    resources: dict[tuple[str, str], Resource] = {}
    watches: dict[WatchScope, set[ObjectKey]] = {}
    # A cluster-scoped owner may have thousands of namespaces, too many for a watch each.
    everywhere = (labelled or not managed.owner.namespace) and _may_watch_everywhere(managed)
    cluster = location.cluster if location.remote else managed.services.cluster
    for key, declared in objects.items():
        kind = declared.api_version, key.kind
        if kind not in resources:
            resources[kind] = _resource(cluster, declared)
        scope = WatchScope(resources[kind], "" if everywhere else key.namespace, ENVIRONMENT_LABEL if labelled else "")
        watches.setdefault(scope, set()).add(key)
    return {scope: frozenset(keys) for scope, keys in watches.items()}


def _may_watch_everywhere(managed: Managed) -> bool:
    """Credentials that cannot read kube-system are taken to be for some namespaces only."""
    remote = managed.located[1].remote if managed.located else None
    return bool(remote.uid) if remote else not managed.services.settings.watched_namespaces


def _resource(cluster: Client, declared: Declared) -> Resource:
    """A kind that is not served has no plural yet. Its watch fails, and so keeps us asking."""
    try:
        found = resource_of(cluster, declared)
    except UnreachableError:
        raise
    except ClusterError:  # Only its own API is down, which must not blind us to the other kinds.
        found = None
    # These become a path that is read with the daemon's rights, and a tenant can edit its own record.
    if not (found or _TYPE.fullmatch(f"{declared.api_version}/{declared.key.kind}")):
        raise InvalidInputError("its apiVersion or kind is malformed", subject=str(declared.key))
    return found or Resource(
        declared.api_version, declared.key.kind, f"{declared.key.kind.lower()}s", bool(declared.key.namespace)
    )


def _with_autoscalers(
    managed: Managed, watches: Mapping[WatchScope, frozenset[ObjectKey]]
) -> dict[WatchScope, set[Interest]]:
    """Anyone may put an HPA on our workloads, so they are watched without a selector."""
    wanted = {scope: set[Interest](keys) for scope, keys in watches.items()}
    for namespace in {key.namespace for keys in watches.values() for key in keys if key.namespace and has_health(key)}:
        scope = WatchScope(AUTOSCALERS, "" if _may_watch_everywhere(managed) else namespace)
        wanted.setdefault(scope, set()).add(namespace)
    return wanted
