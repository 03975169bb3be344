"""Whether a chart that is new to the record takes over from a real `helm install`, and what that leaves over."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from reconciler.api.objects import Json, ObjectKey, annotations_of, labels_of
from reconciler.engine.context import Context
from reconciler.errors import ClusterError, InvalidInputError
from reconciler.plan.model import Declared
from reconciler.plan.normalise import normalised
from reconciler.plan.prune import LEFT_BY_HELM, is_still_helms, may_outlive_its_component, reason_to_keep
from reconciler.plan.tracking import unlabelled, was_applied_by
from reconciler.render.helm.releases import StoredRelease, stored_release
from reconciler.sync import live as reading

_FLUX_NAMESPACE = "helm.toolkit.fluxcd.io/namespace"


@dataclass(frozen=True)
class Takeover:
    warning: str
    revision: int = 1
    """Helm's last."""
    objects: list[Json] = field(default_factory=list, repr=False)


def takeover_of(context: Context, release: str, namespace: str, live: Mapping[Declared, Json]) -> Takeover | None:
    """`live` holds those of the chart's objects that exist.

    Helm's Secrets are read only when one of them is not ours. So an owner that may not list them can still install,
    and a release that Helm merely remembers does not pass for an installed one.
    """
    foreign = {declared: body for declared, body in live.items() if not was_applied_by(body, context.owner)}
    marks = _marks(release, namespace).items()
    helms = [declared for declared, body in foreign.items() if marks <= annotations_of(body).items()]
    # Flux stores a release beside its HelmRelease, or wherever storageNamespace says.
    beside = sorted({labels_of(body).get(_FLUX_NAMESPACE, "") for body in foreign.values()} - {"", namespace})
    places = [namespace, *beside, *([""] if helms else [])] if foreign else []
    found, failure = _search(context, release, namespace, places)
    warning = (
        f"The Helm release {release} is taken over as an upgrade. "
        "Never run helm uninstall on it, which would delete its objects"
    )
    if found:
        forget = f"kubectl delete secret -n {found.storage_namespace} -l owner=helm,name={release}"
        takeover = Takeover(f"{warning}; to make Helm forget it: {forget}", found.revision, found.objects)
        return takeover if found.is_installed else None
    if not all(map(may_outlive_its_component, helms)):
        unread = "cannot be read" if failure else "is gone"
        return Takeover(f"{warning}. Helm's own record {unread}, so its objects that are no longer rendered stay.")
    if failure and not context.render.read_only:
        raise failure
    compared = f"Helm's own record cannot be read, so the chart is compared as an upgrade of the release {release}."
    return Takeover(compared) if failure else None


def leftovers_of(
    context: Context, takeover: Takeover, release: str, namespace: str, component: str, declared: Collection[ObjectKey]
) -> tuple[list[Declared], list[str]]:
    """The old release's objects that the chart no longer renders: those to delete, and a note on each that stays."""
    old = {stub.key: stub for stub in _stubs(context, takeover, namespace, component) if stub.key not in declared}
    to_delete, notes = [], []
    for stub, live in reading.scan(context.cluster, context.owner, old.values(), lambda *both: both):
        body = stub.body()
        body["metadata"] |= {"annotations": _marks(release, namespace), "uid": live and live["metadata"]["uid"]}
        if live is None or not is_still_helms(live, body):
            continue
        if reason := reason_to_keep("prune" if context.spec.prune else "keep", stub, live):
            notes.append(f"{stub.key} is left over from the Helm release {release}, and stays: {reason}.")
        else:
            to_delete.append(Declared.of(body, component, LEFT_BY_HELM))
    return to_delete, sorted(notes)


def predecessors_of(takeover: Takeover, namespace: str, objects: Collection[Declared]) -> Iterator[Declared]:
    """What Helm last wrote for these objects, where that differs. It shows which fields the chart has dropped."""
    old = {ObjectKey.of(body): body for body in takeover.objects}
    for declared in objects:
        bare = declared.key._replace(namespace="") if declared.key.namespace == namespace else declared.key
        if found := old.get(declared.key) or old.get(bare):
            with suppress(InvalidInputError):
                body = normalised(found)
                body["metadata"] |= {"namespace": declared.key.namespace} if declared.key.namespace else {}
                if body != unlabelled(declared.body()):
                    yield Declared.of(body, declared.component, LEFT_BY_HELM)


def _search(
    context: Context, release: str, namespace: str, places: list[str]
) -> tuple[StoredRelease | None, ClusterError | None]:
    failures = []
    for place in places:
        try:
            if found := stored_release(context.cluster, release, namespace, place):
                return found, None
        except ClusterError as error:
            failures += [error] if place else []  # Few owners may list all Secrets.
    return None, next(iter(failures), None)


def _marks(release: str, namespace: str) -> dict[str, str]:
    return {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": namespace}


def _stubs(context: Context, takeover: Takeover, namespace: str, component: str) -> Iterator[Declared]:
    for body in takeover.objects:
        key = ObjectKey.of(body)
        if resource := context.cluster.discovery.find_any_version(key.group, key.kind):
            metadata = {"name": key.name} | ({"namespace": key.namespace or namespace} if resource.namespaced else {})
            stub = {"apiVersion": resource.api_version, "kind": key.kind, "metadata": metadata}
            yield Declared.of(stub, component, LEFT_BY_HELM)
