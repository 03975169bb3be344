"""The Approvals that exist, by owner. Each is deleted once it is used or void, so none can be used twice."""

import threading
from collections.abc import Callable, Mapping

from reconciler.api.instance import CLUSTER_INSTANCE
from reconciler.api.objects import Json, ObjectKey, Owner, dig
from reconciler.engine.passes import PassResult
from reconciler.kube.client import APPROVALS, Client


class Approvals:
    def __init__(self, cluster: Client, on_new: Callable[[Owner], None]) -> None:
        self._cluster, self._on_new = cluster, on_new
        self._known: dict[ObjectKey, Json] = {}
        self._lock = threading.Lock()

    def changed(self, key: ObjectKey, live: Json | None) -> None:
        with self._lock:
            self._known.pop(key, None)
            if live is not None:
                self._known[key] = live["spec"]
        if live is not None:
            kind, name = live["spec"]["owner"].get("kind", "Environment"), live["spec"]["owner"]["name"]
            self._on_new(Owner(kind, "" if kind == CLUSTER_INSTANCE else key.namespace, name))

    def keys(self) -> set[ObjectKey]:
        with self._lock:
            return set(self._known)

    def of(self, owner: Owner, uid: str, home: str = "") -> dict[ObjectKey, str]:
        """The plan that each one names. Those of a cluster-scoped owner count only in `home`."""
        with self._lock:
            return {
                key: spec["plan"]
                for key, spec in self._known.items()
                if key.namespace == (owner.namespace or home) and dig(spec, "owner", "uid") == uid
            }

    def discard_spent(self, given: Mapping[ObjectKey, str], result: PassResult) -> None:
        for key, plan_id in given.items():
            if result.spends(plan_id):
                self._cluster.delete(APPROVALS, key.namespace, key.name)
                self.changed(key, None)
