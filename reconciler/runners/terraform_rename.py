"""Gives a module's state to its new name, where that state is in the Kubernetes backend."""

from dataclasses import dataclass
from itertools import pairwise

from reconciler.api.objects import Json, Owner, canonical, dig, labels_of
from reconciler.kube.cluster import SECRETS, Cluster
from reconciler.kube.lease import LEASES
from reconciler.kube.transport import ApiError
from reconciler.runners.terraform_state import resources_in_state, state_secret, state_suffix

_SUFFIX_LABEL = "tfstateSecretSuffix"


def moved_blocks(names: list[str]) -> dict[str, bytes]:
    """A `module` is called under its component's name, which is therefore in every address. Oldest name first."""
    calls = [f"module.{'_' * name[0].isdigit()}{name}" for name in names]
    moves = [{"from": old, "to": new} for old, new in pairwise(calls)]
    return {"zzz_reconciler_moved.tf.json": canonical({"moved": moves})} if moves else {}


@dataclass(frozen=True)
class StateMove:
    cluster: Cluster
    owner: Owner
    old: str
    new: str

    @property
    def is_due(self) -> bool:
        return self._state(self.old) is not None

    @property
    def held_lock(self) -> str | None:
        leases = {
            name: self.cluster.get(LEASES, self.owner.namespace, name) for name in map(self._lock, (self.old, self.new))
        }
        return next((name for name, lease in leases.items() if dig(lease, "spec", "holderIdentity")), None)

    @property
    def would_overwrite(self) -> bool:
        """A copy of the old state is what a move that was cut short leaves."""
        differs = dig(self._state(self.old), "data") != dig(self._state(self.new), "data")
        return differs and resources_in_state(self.cluster, self.owner, self.new) > 0

    def carry_out(self) -> None:
        """The old Secrets go last. Terraform may have split a large state over several."""
        namespace = self.owner.namespace
        old, new = (state_suffix(self.owner, name) for name in (self.old, self.new))
        parts = list(self.cluster.objects(SECRETS, namespace, f"{_SUFFIX_LABEL}={old}"))
        for part in parts:
            name = part["metadata"]["name"].replace(old, new)
            metadata = {"name": name, "namespace": namespace, "labels": labels_of(part) | {_SUFFIX_LABEL: new}}
            metadata["annotations"] = part["metadata"].get("annotations")
            self.cluster.delete(SECRETS, namespace, name)
            self.cluster.create(SECRETS, part | {"metadata": metadata})
        for metadata in (part["metadata"] for part in parts):
            self.cluster.delete(SECRETS, namespace, metadata["name"], resource_version=metadata["resourceVersion"])
        self.cluster.delete(LEASES, namespace, self._lock(self.old))

    def _lock(self, component: str) -> str:
        return f"lock-{state_secret(self.owner, component)}"

    def _state(self, component: str) -> Json | None:
        try:
            return self.cluster.get(SECRETS, self.owner.namespace, state_secret(self.owner, component))
        except ApiError as error:
            if error.code != 403:  # A module with a backend of its own needs no such right.
                raise
            return None
