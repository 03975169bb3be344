"""Finds the objects that a script has labelled as its own, and gives them our labels so that the watches see them."""

from collections.abc import Container, Iterable
from dataclasses import replace

from reconciler.api import names
from reconciler.api.objects import Json, ObjectKey, Owner, annotations_of, canonical, labels_of
from reconciler.errors import ClusterError, UnknownKindError
from reconciler.kube.client import Client
from reconciler.kube.parallel import concurrently
from reconciler.kube.transport import ApiError, UnreachableError
from reconciler.plan.snapshot import snapshot
from reconciler.plan.tracking import has_label, mark_of, other_owner_of
from reconciler.sync.search import find_labelled, searchable_kinds

_LONGEST_LABEL_NAME = 63


def claim_labelled(
    cluster: Client,
    owner: Owner,
    component: str,
    namespaces: Iterable[str],
    applied: Container[ObjectKey],
    former_names: Iterable[str] = (),
) -> tuple[list[Json], list[str]]:
    """Each as it is now, and why some may have been missed.

    Children, what we applied and what another owner tracks are passed over.
    """
    kinds, silent = searchable_kinds(cluster)
    gaps = [f"the API {version} does not answer" for version in silent]
    ours = {names.ENVIRONMENT_LABEL: owner.id, names.COMPONENT_LABEL: component}
    selectors = [
        f"{names.ENVIRONMENT_LABEL}={owner.id},{names.COMPONENT_LABEL}={name}" for name in (component, *former_names)
    ]
    if len(instance := f"instance-{component}") <= _LONGEST_LABEL_NAME:
        selectors.append(f"app.kubernetes.io/part-of=env-{owner.id[:8]},app.kubernetes.io/{instance}=bns")
    found = {
        ObjectKey.of(body): body
        for selector in selectors
        for body in find_labelled(cluster, selector, namespaces, kinds, gaps.append)
    }
    # Not our own field manager, whose objects may be pruned.
    labeller = replace(cluster, manager=names.CLI_FIELD_MANAGER)

    def claim(key: ObjectKey) -> Json | None:
        listed, resource = found[key], cluster.discovery.require(found[key]["apiVersion"], key.kind)
        if listed["metadata"].keys() & {"ownerReferences", "deletionTimestamp"} or snapshot(listed) is None:
            return None
        if key in applied or other_owner_of(listed, {}, owner):
            return None
        marks = {"labels": labels_of(listed) | ours, "annotations": {names.OWNER_ANNOTATION: mark_of(owner)}}
        is_marked = ours.items() <= labels_of(listed).items() and names.OWNER_ANNOTATION in annotations_of(listed)
        try:
            live = (
                cluster.get(resource, key.namespace, key.name)
                if is_marked
                else labeller.patch(resource, key.namespace, key.name, canonical({"metadata": marks}))
            )
        except ApiError as error:
            if error.code == 401:
                raise
            if error.code not in (403, 404):
                gaps.append(f"{key} cannot be labelled: {error.message}")
            return None
        return live and snapshot(live)

    return list(filter(None, concurrently(claim, sorted(found)))), sorted(gaps)


def read_again(cluster: Client, owner: Owner, claimed: Iterable[Json], *, must_read: bool) -> list[Json]:
    """Each as it is now, but for those that have gone, have lost our label or may not be read.

    Without `must_read`, one whose API fails counts as unchanged.
    """

    def read(body: Json) -> Json | None:
        key = ObjectKey.of(body)
        try:
            live = cluster.get(cluster.discovery.require(body["apiVersion"], key.kind), key.namespace, key.name)
        except UnknownKindError:
            return None
        except ClusterError as error:
            if error.reason == "Forbidden":
                return None
            if must_read or isinstance(error, UnreachableError):
                raise
            return body
        return snapshot(live) if live and has_label(live, owner) else None

    return list(filter(None, concurrently(read, claimed)))
