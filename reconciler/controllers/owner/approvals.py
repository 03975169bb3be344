"""The Approvals or the WindowOverrides, by owner. Each is deleted once it is used or void, so none is used twice."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.api.objects import Json, ObjectKey, Owner, dig
from reconciler.engine.passes import PassResult
from reconciler.kube.client import Client
from reconciler.runtime.informer import Informer


@dataclass(frozen=True)
class Approvals:
    cluster: Client
    informer: Informer
    home: str
    """Those of a cluster-scoped owner count only in this namespace."""

    def given(self, owner: Owner, uid: str) -> list[Json]:
        return [
            approval
            for approval in self.informer.all()
            if approval["metadata"]["namespace"] == (owner.namespace or self.home)
            and dig(approval, "spec", "owner", "uid") == uid
        ]

    def of(self, owner: Owner, uid: str) -> dict[ObjectKey, str]:
        """The plan that each one names."""
        return {ObjectKey.of(approval): approval["spec"]["plan"] for approval in self.given(owner, uid)}

    def discard_spent(self, given: Mapping[ObjectKey, str], result: PassResult) -> None:
        for key, plan_id in given.items():
            if result.spends(plan_id):
                self.cluster.delete(self.informer.resource, key.namespace, key.name)
                self.informer.changed(key, None)


def named_by(approval: Json) -> tuple[Owner, Owner]:
    """Its owner if that kind is namespaced, and if it is not."""
    named = approval["spec"]["owner"]
    kind, namespace = named.get("kind", "Environment"), approval["metadata"]["namespace"]
    return Owner(kind, namespace, named["name"]), Owner(kind, "", named["name"])
