"""What may be deleted. When unsure, nothing."""

from dataclasses import dataclass
from typing import Literal

from reconciler.api.names import PRUNE_ANNOTATION
from reconciler.api.objects import CLAIM, CRD, NAMESPACE, Json, Owner, annotations_of
from reconciler.plan import tracking
from reconciler.plan.model import Declared, Verdict, Write

Removal = Literal["prune", "destroy", "keep"]

MASS_DELETION = 10
_HOLD_DATA = (NAMESPACE, CRD, CLAIM)


@dataclass(frozen=True, slots=True)
class Orphan:
    """An object on record that is no longer declared."""

    applied: Declared
    uid: str
    removal: Removal
    is_in_use: bool = False
    """A Namespace that `createNamespace` made, and that declared objects are still in."""


def judge_orphan(orphan: Orphan, live: Json | None, owner: Owner) -> Verdict:
    """Orphaned, with a delete; or kept, with its UID; or no longer ours, with neither."""
    applied = orphan.applied
    if live is None or "deletionTimestamp" in live["metadata"]:
        return Verdict(applied)
    if live["metadata"]["uid"] != orphan.uid:
        return Verdict(applied, note="is left alone: someone else has re-created it")
    if not tracking.has_label(live, owner) or tracking.rival_of(live, applied.body(), owner):
        return Verdict(applied, note="is left alone: it no longer carries this environment's label alone")
    if orphan.is_in_use:
        return Verdict(applied, uid=orphan.uid)
    if reason := reason_to_keep(orphan.removal, applied, live):
        return Verdict(applied, uid=orphan.uid, note=f"is kept: {reason}")
    version = live["metadata"]["resourceVersion"]
    return Verdict(applied, "orphaned", "git", writes=(Write("delete"),), uid=orphan.uid, resource_version=version)


def is_mass_deletion(deletions: int, recorded: int) -> bool:
    return deletions > MASS_DELETION and deletions * 2 > recorded


def may_outlive_its_component(declared: Declared) -> bool:
    """Then its being there does not show that the component is installed."""
    return declared.key.group_kind in _HOLD_DATA or bool(annotated_to_stay("destroy", declared.body()))


def annotated_to_stay(removal: Removal, *bodies: Json) -> str | None:
    marks = [annotations_of(body) for body in bodies]
    if any(annotations.get(PRUNE_ANNOTATION) == "false" for annotations in marks):
        return f'it is annotated {PRUNE_ANNOTATION}: "false"'
    if any(annotations.get("helm.sh/resource-policy", "").strip().lower() == "keep" for annotations in marks):
        return "it is annotated helm.sh/resource-policy: keep"
    argo_option = "Delete=false" if removal == "destroy" else "Prune=false"
    if any(argo_option in annotations.get("argocd.argoproj.io/sync-options", "") for annotations in marks):
        return f"its Argo CD sync options say {argo_option}"
    return None


def reason_to_keep(removal: Removal, applied: Declared, live: Json) -> str | None:
    both = (live, applied.body())
    if reason := annotated_to_stay(removal, *both):
        return reason
    if removal == "keep":
        return "pruning is off"
    allowed = any(annotations_of(body).get(PRUNE_ANNOTATION) == "true" for body in both)
    if removal == "prune" and applied.key.group_kind in _HOLD_DATA and not allowed:
        return f'it may hold data. Annotate it {PRUNE_ANNOTATION}: "true" to have it deleted'
    return None
