"""Gives a module's state to its new name, where that state is in the Kubernetes backend."""

from dataclasses import dataclass
from itertools import pairwise

from reconciler.api.objects import Json, Owner, canonical, dig, labels_of
from reconciler.kube.client import SECRETS, Client
from reconciler.kube.lease import LEASES
from reconciler.runners.terraform_state import SUFFIX_LABEL, delete_states, resources_in_state, state_suffix, states_of


def moved_blocks(names: list[str]) -> dict[str, bytes]:
    """A `module` is called under its component's name, which is therefore in every address. Oldest name first."""
    calls = [f"module.{'_' * name[0].isdigit()}{name}" for name in names]
    moves = [{"from": old, "to": new} for old, new in pairwise(calls)]
    return {"zzz_reconciler_moved.tf.json": canonical({"moved": moves})} if moves else {}


@dataclass(frozen=True)
class StateMove:
    cluster: Client
    owner: Owner
    old: str
    new: str

    @property
    def is_due(self) -> bool:
        return bool(self._states(self.old))

    @property
    def held_lock(self) -> str | None:
        names = (f"lock-{state['metadata']['name']}" for name in (self.old, self.new) for state in self._states(name))
        leases = {name: self.cluster.get(LEASES, self.owner.namespace, name) for name in names}
        return next((name for name, lease in leases.items() if dig(lease, "spec", "holderIdentity")), None)

    @property
    def would_overwrite(self) -> bool:
        """A copy of the old state is what a move that was cut short leaves."""
        new = {state["metadata"]["name"]: state.get("data") for state in self._states(self.new)}
        copies = (
            new.get(self._new_name(state), state.get("data")) == state.get("data") for state in self._states(self.old)
        )
        return not all(copies) and resources_in_state(self.cluster, self.owner, self.new) > 0

    def carry_out(self) -> None:
        """The old Secrets go last. Terraform may have split a large state over several."""
        namespace, parts = self.owner.namespace, self._states(self.old)
        for part in parts:
            labels = labels_of(part) | {SUFFIX_LABEL: state_suffix(self.owner, self.new)}
            metadata = {"name": self._new_name(part), "namespace": namespace, "labels": labels}
            self.cluster.delete(SECRETS, namespace, self._new_name(part))
            annotations = {"annotations": part["metadata"].get("annotations")}
            self.cluster.create(SECRETS, part | {"metadata": metadata | annotations})
        delete_states(self.cluster, parts)

    def _new_name(self, part: Json) -> str:
        old, new = (state_suffix(self.owner, name) for name in (self.old, self.new))
        return str(part["metadata"]["name"]).replace(old, new)

    def _states(self, component: str) -> list[Json]:
        return states_of(self.cluster, self.owner, component)
