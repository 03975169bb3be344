"""The table of the kinds that own objects."""

from collections.abc import Mapping

from reconciler.controllers.environment import EnvironmentKind
from reconciler.controllers.environment_set import SetKind
from reconciler.controllers.instance import InstanceKind
from reconciler.controllers.owner.kind import OwnerKind
from reconciler.kube.client import ENVIRONMENTS, SETS
from reconciler.kube.discovery import Resource
from reconciler.kube.templates import CLUSTER_INSTANCES, INSTANCES

OWNER_KINDS: Mapping[Resource, type[OwnerKind]] = {
    ENVIRONMENTS: EnvironmentKind,
    SETS: SetKind,
    INSTANCES: InstanceKind,
    CLUSTER_INSTANCES: InstanceKind,
}
