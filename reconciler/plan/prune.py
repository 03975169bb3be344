"""What may be deleted. When unsure, nothing."""

from dataclasses import dataclass
from typing import Literal

from reconciler.api.names import ENVIRONMENT_LABEL
from reconciler.api.objects import Json, ObjectKey, Origin, Owner, annotations_of, labels_of
from reconciler.plan import marks, tracking
from reconciler.plan.data import holds_data
from reconciler.plan.kinds import is_built_in
from reconciler.plan.model import Declared, Verdict, Write
from reconciler.plan.ownership import Ownership
from reconciler.plan.policy import Policy

RemovalMode = Literal["prune", "destroy", "keep", "spare"]

# All that an automatic rollback deletes. It spares every other kind, known to hold data or not.
STATELESS = frozenset(
    {
        *(("", kind) for kind in ("ConfigMap", "Service", "ServiceAccount")),
        *(("apps", kind) for kind in ("Deployment", "DaemonSet")),
        *(("batch", kind) for kind in ("Job", "CronJob")),
        *(("networking.k8s.io", kind) for kind in ("Ingress", "NetworkPolicy")),
        *(("rbac.authorization.k8s.io", kind) for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")),
        ("autoscaling", "HorizontalPodAutoscaler"),
        ("gateway.networking.k8s.io", "HTTPRoute"),
        ("policy", "PodDisruptionBudget"),
    }
)

MASS_DELETION = 10
LEFT_BY_HELM = Origin("the Helm release that was taken over")
_KUBERNETES_FINALIZERS = ("foregroundDeletion", "orphan", "service.kubernetes.io/load-balancer-cleanup")


@dataclass(frozen=True, slots=True)
class Orphan:
    """An object on record that is no longer declared."""

    applied: Declared
    uid: str
    removal: RemovalMode
    is_in_use: bool = False
    """A Namespace that `createNamespace` made, and that declared objects are still in."""
    is_disposable: bool = False
    """A preview's Namespace, which goes with whatever it holds."""


def judge_orphan(orphan: Orphan, live: Json | None, owner: Owner, *, owns_claims: bool = False) -> Verdict:
    """Orphaned, with a delete; or kept or finalizing, with its UID; or no longer ours, with neither."""
    applied = orphan.applied
    if live is None or not orphan.uid:
        return Verdict(applied)
    finalizers = operator_finalizers(live)
    if "deletionTimestamp" in live["metadata"]:
        is_awaited = finalizers and live["metadata"]["uid"] == orphan.uid
        return Verdict(applied, uid=orphan.uid, finalizers=finalizers) if is_awaited else Verdict(applied)
    uid = live["metadata"]["uid"]
    if uid != orphan.uid and not _may_be_restored(live, owner):
        return Verdict(applied, note="is left alone: someone else has re-created it")
    if applied.origin == LEFT_BY_HELM:
        if not is_still_helms(live, applied.body()):
            return Verdict(applied, note="is left alone: it no longer belongs to the Helm release")
    elif not tracking.has_label(live, owner) or tracking.other_owner_of(live, applied.body(), owner):
        return Verdict(applied, note="is left alone: it no longer carries this environment's label alone")
    if orphan.is_in_use:
        return Verdict(applied, uid=orphan.uid)
    if reason := reason_to_keep(orphan.removal, applied, live, owns_claims=owns_claims):
        return Verdict(applied, uid=orphan.uid, note=f"is kept: {reason}")
    asking = marks.CONFIRM_DESTROY if orphan.removal == "destroy" else marks.CONFIRM_PRUNE
    return Verdict(
        applied,
        "orphaned",
        "git",
        writes=(Write("delete"),),
        uid=uid,
        restored=uid != orphan.uid,
        resource_version=live["metadata"]["resourceVersion"],
        confirm=str(marks.first_on(asking, live, applied.body()) or ""),
        finalizers=finalizers,
    )


def _may_be_restored(live: Json, owner: Owner) -> bool:
    """A backup tool brings an object back with our marks. So does a person's `kubectl replace --force`."""
    return tracking.has_marks(live, owner) and not Ownership.of(live).any(Policy().is_manual_tool)


def is_still_helms(live: Json, marked: Json) -> bool:
    """Whether it has the release's marks, which `marked` shows, and no environment has adopted it."""
    return annotations_of(marked).items() <= annotations_of(live).items() and ENVIRONMENT_LABEL not in labels_of(live)


def is_mass_deletion(deletions: int, recorded: int) -> bool:
    return deletions > MASS_DELETION and deletions * 2 > recorded


def may_outlive_its_component(declared: Declared) -> bool:
    """Then its being there does not show that the component is installed."""
    body = declared.body()
    return holds_data(body) or declared.is_shared or marks.first_on(marks.KEPT_BY_DESTROY, body) is not None


def reason_to_keep(removal: RemovalMode, applied: Declared, live: Json, *, owns_claims: bool = False) -> str | None:
    both = (live, applied.body())
    if mark := marks.first_on(marks.KEPT_BY_DESTROY if removal == "destroy" else marks.KEPT_BY_PRUNE, *both):
        return f"it is marked {mark}"
    if removal == "keep":
        return "pruning is off"
    if removal == "spare":
        return "an automatic rollback deletes nothing that could hold data"
    if removal == "destroy" or marks.first_on([marks.PRUNABLE], *both):
        return None
    advice = f"Annotate it {marks.PRUNABLE} to have it deleted"
    if owns_claims or holds_data(live):
        return f"it may hold data. {advice}"
    if (controller := _controller_of(live)) and controller != _controller_of(applied.body()):
        return f"{controller} has taken it over. {advice}"
    return None


def _controller_of(body: Json) -> str | None:
    owners = body["metadata"].get("ownerReferences") or ()
    return next((f"{owner.get('kind')} {owner.get('name')}" for owner in owners if owner.get("controller")), None)


def operator_finalizers(live: Json) -> tuple[str, ...]:
    """Operators put them on their own resources, and on what they make a load balancer for."""
    key = ObjectKey.of(live)
    if is_built_in(key.group) and key.kind not in ("Service", "Ingress"):
        return ()
    return tuple(
        finalizer for finalizer in live["metadata"].get("finalizers") or () if finalizer not in _KUBERNETES_FINALIZERS
    )
