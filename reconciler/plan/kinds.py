"""What is known of kinds without asking a server: their scope, and a safe order to apply them in."""

from collections.abc import Iterable
from itertools import groupby
from typing import Protocol, TypeVar

from reconciler.api.names import GROUP
from reconciler.api.objects import CRD, NAMESPACE, Json, ObjectKey, dig

GroupKind = tuple[str, str]

_BUILT_IN_GROUPS = frozenset(
    {"", "apps", "batch", "autoscaling", "policy"}
    | {
        f"{name}.k8s.io"
        for name in (
            *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination"),
            *("discovery", "events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization"),
            *("resource", "scheduling", "storage"),
        )
    }
)
_CLUSTER_SCOPED = frozenset(
    {
        *("Namespace", "Node", "PersistentVolume", "CustomResourceDefinition", "APIService", "PriorityClass"),
        *("StorageClass", "CSIDriver", "CSINode", "VolumeAttachment", "VolumeAttributesClass", "RuntimeClass"),
        *("IngressClass", "IPAddress", "ServiceCIDR", "FlowSchema", "PriorityLevelConfiguration", "DeviceClass"),
        *("CertificateSigningRequest", "ResourceSlice", "GatewayClass", "VolumeSnapshotClass"),
    }
)
_ADMISSION_GROUP = "admissionregistration.k8s.io"
_EARLY_KINDS = (
    ("ServiceAccount",),  # Kubernetes deletes a token Secret whose account does not exist yet.
    (
        *("Role", "ClusterRole", "ConfigMap", "Secret", "ResourceQuota", "LimitRange"),
        *("NetworkPolicy", "PriorityClass", "StorageClass", "RuntimeClass", "IngressClass", "PersistentVolume"),
    ),
    ("RoleBinding", "ClusterRoleBinding", "Service", "PersistentVolumeClaim"),
)
_EARLY_STAGES = {kind: stage for stage, kinds in enumerate(_EARLY_KINDS, start=1) for kind in kinds}
FOUNDATION_STAGE, WORKLOAD_STAGE, CUSTOM_STAGE, INTERCEPTOR_STAGE = 0, 4, 5, 6


class Keyed(Protocol):
    @property
    def key(self) -> ObjectKey: ...


K = TypeVar("K", bound=Keyed)


def is_built_in(group: str) -> bool:
    return group in _BUILT_IN_GROUPS


def guess_namespaced(group: str, kind: str) -> bool:
    """For `render` with no cluster. Custom kinds follow the custom that cluster-scoped ones start with Cluster."""
    return not (kind in _CLUSTER_SCOPED or kind.startswith("Cluster") or group == _ADMISSION_GROUP)


def defined_by(definition: Json) -> tuple[GroupKind, bool]:
    """The kind that a CRD defines, and whether it is namespaced."""
    kind = str(dig(definition, "spec", "group")), str(dig(definition, "spec", "names", "kind"))
    return kind, dig(definition, "spec", "scope") != "Cluster"


def stage_of(key: ObjectKey) -> int:
    """Webhooks and API services come last: until their Pods run, they refuse what they intercept."""
    if key.group_kind in (NAMESPACE, CRD):
        return FOUNDATION_STAGE
    if key.group in (_ADMISSION_GROUP, "apiregistration.k8s.io"):
        return INTERCEPTOR_STAGE
    if key.group_kind == (GROUP, "Template"):  # Before its instances, and pruned after them.
        return WORKLOAD_STAGE
    return _EARLY_STAGES.get(key.kind, WORKLOAD_STAGE) if is_built_in(key.group) else CUSTOM_STAGE


def in_stages(things: Iterable[K]) -> list[list[K]]:
    def stage(thing: K) -> int:
        return stage_of(thing.key)

    return [list(group) for _, group in groupby(sorted(things, key=stage), key=stage)]
