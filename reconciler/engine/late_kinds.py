"""Objects of a kind that the cluster has yet to get from an earlier wave or hook of their own component."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches

from reconciler.api.objects import CRD, Manifest, annotations_of, group_of
from reconciler.errors import UnknownKindError
from reconciler.kube.client import Client
from reconciler.plan.declare import Destination, declare
from reconciler.plan.health import has_health
from reconciler.plan.kinds import WORKLOAD_STAGE, is_built_in, stage_of
from reconciler.plan.model import Declared
from reconciler.plan.rollout_order import is_hook, steps_of

_Type = tuple[str, str]
"""An API version and a kind."""
_TYPO_SIMILARITY = 0.9


def declare_with_late_kinds(
    cluster: Client | None, manifests: Sequence[Manifest], destination: Destination
) -> list[Declared]:
    """A late kind is taken to be namespaced, which `rescoped` can undo."""
    if cluster is None:
        return declare(manifests, destination)
    unknown: set[_Type] = set()

    def declared_with(may_be_late: Callable[[_Type], bool]) -> list[Declared]:
        def is_namespaced(api_version: str, kind: str) -> bool:
            try:
                return destination.is_namespaced(api_version, kind)
            except UnknownKindError:
                if not may_be_late((api_version, kind)):
                    raise
            unknown.add((api_version, kind))
            served = cluster.discovery.find_any_version(group_of(api_version), kind)
            return served is None or served.namespaced

        return declare(manifests, replace(destination, is_namespaced=is_namespaced))

    declared = declared_with(lambda api_type: "." in group_of(api_type[0]) and not is_built_in(group_of(api_type[0])))
    late = unknown - _out_of_reach(cluster, declared, unknown) if unknown else unknown
    return declared if late == unknown else declared_with(late.__contains__)


def lacking(cluster: Client, declared: Declared) -> str | None:
    """Why it cannot be applied yet, if that is for want of its kind."""
    if is_built_in(declared.key.group):
        return None
    resource = cluster.discovery.find(declared.api_version, declared.key.kind)
    if resource and (resource.namespaced or not declared.key.namespace):
        return None
    return f"the cluster has no kind {declared.key.kind} in {declared.api_version} yet"


def rescoped(cluster: Client, objects: list[Declared]) -> dict[Declared, Declared]:
    """Those whose kind has turned out to be cluster-scoped, each without its namespace."""
    types = {
        _type_of(declared) for declared in objects if declared.key.namespace and not is_built_in(declared.key.group)
    }
    wrong = {
        api_type for api_type in types if (resource := cluster.discovery.find(*api_type)) and not resource.namespaced
    }

    def without_namespace(declared: Declared) -> Declared:
        body = declared.body()
        body["metadata"].pop("namespace", None)
        return Declared.of(body, declared.component, declared.origin)

    return {
        declared: without_namespace(declared)
        for declared in objects
        if declared.key.namespace and _type_of(declared) in wrong
    }


def _out_of_reach(cluster: Client, declared: list[Declared], unknown: set[_Type]) -> set[_Type]:
    """The kinds that look like a slip, or that are needed before anything could make them."""
    objects, hooks = [candidate for candidate in declared if not is_hook(candidate)], tuple(filter(is_hook, declared))
    too_early: set[Declared] = set()
    for trigger in ("install", "upgrade"):
        for step in steps_of(objects, hooks, trigger):
            together = [*step.objects, *(hook.declared for hook in step.hooks)]
            first = next(
                (
                    candidate
                    for candidate in together
                    if _type_of(candidate) not in unknown and _may_make_a_kind(candidate)
                ),
                None,
            )
            # Objects go together, and hooks one after the other.
            too_early.update(together if first is None else [*step.objects, *together[: together.index(first)]])
            if first:
                break
    typos = {api_type for api_type in unknown if _is_a_typo(cluster, *api_type)}
    suspect = (
        candidate
        for candidate in declared
        if _type_of(candidate) in unknown and (candidate in too_early or _type_of(candidate) in typos)
    )
    return {_type_of(candidate) for candidate in suspect if not _is_announced(candidate)}


def _may_make_a_kind(declared: Declared) -> bool:
    key = declared.key
    return is_hook(declared) if key.group_kind == CRD else has_health(key) and stage_of(key) >= WORKLOAD_STAGE


def _is_a_typo(cluster: Client, api_version: str, kind: str) -> bool:
    kinds = [
        served_kind
        for version, served_kind in cluster.discovery.catalogue().resources
        if group_of(version) == group_of(api_version)
    ]
    return bool(get_close_matches(kind, kinds, cutoff=_TYPO_SIMILARITY))


def _is_announced(declared: Declared) -> bool:
    options = annotations_of(declared.body()).get("argocd.argoproj.io/sync-options", "")
    return "SkipDryRunOnMissingResource=true" in options


def _type_of(declared: Declared) -> _Type:
    return declared.api_version, declared.key.kind
