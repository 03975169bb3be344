"""The latest log of each action of a component, in a ConfigMap: whoever may read a Pod's log usually may read that."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from reconciler.api.names import COMPONENT_LABEL
from reconciler.api.objects import Json, Owner, digest, labels_of
from reconciler.errors import RecordError
from reconciler.kube.client import CONFIG_MAPS, Client
from reconciler.kube.transport import ApiError
from reconciler.runners import labels
from reconciler.runners.model import RunKey
from reconciler.runners.transcript import KEPT_LINES

VERSION = 1
_KEPT_BYTES = 256 * 1024
_CUT = "==> Earlier lines were dropped"


@dataclass(frozen=True)
class KeptLog:
    component: str
    action: str
    run_id: str
    ended: str
    failed: bool
    text: str

    @classmethod
    def of(cls, body: Json) -> Self:
        data, found = body.get("data") or {}, labels_of(body)
        if data.get("version") != str(VERSION):
            raise RecordError(
                f"the log in the ConfigMap {body['metadata']['name']} is damaged, or was written by a newer release. "
                "Upgrade this one, or delete the ConfigMap."
            )
        identity = (found.get(label, "") for label in (COMPONENT_LABEL, labels.ACTION_LABEL, labels.RUN_ID_LABEL))
        component, action, run_id = identity
        return cls(component, action, run_id, data.get("ended", ""), data.get("failed") == "true", data.get("log", ""))


def bounded(text: str) -> str:
    lines = text.splitlines(keepends=True)
    end = "".join(lines[-KEPT_LINES:]).encode()
    if len(end) > _KEPT_BYTES:
        end = end[-_KEPT_BYTES:].partition(b"\n")[2]
    kept = end.decode()
    return text if kept == text else f"{_CUT}\n{kept}"


@dataclass(frozen=True)
class KeptLogs:
    cluster: Client
    namespace: str

    def keep(self, key: RunKey, text: str, *, failed: bool) -> None:
        # Two actions may well end within one second.
        ended = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        body = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": labels.metadata(key, self.namespace, _name(key)),
            "data": {"version": str(VERSION), "ended": ended, "failed": str(failed).lower(), "log": bounded(text)},
        }
        try:
            self.cluster.create(CONFIG_MAPS, body)
        except ApiError as error:
            if error.code != 409:
                raise
            self.cluster.replace(CONFIG_MAPS, body)

    def of_run(self, key: RunKey) -> KeptLog | None:
        body = self.cluster.get(CONFIG_MAPS, self.namespace, _name(key))
        return KeptLog.of(body) if body and labels_of(body).get(labels.RUN_ID_LABEL) == key.id else None

    def of_owner(self, owner: Owner) -> list[KeptLog]:
        """Oldest first."""
        found = self.cluster.objects(CONFIG_MAPS, self.namespace, labels.selecting(owner))
        return sorted(map(KeptLog.of, found), key=lambda log: log.ended)

    def forget(self, owner: Owner, component: str) -> None:
        selector = labels.selecting(owner, component)
        for body in list(self.cluster.objects(CONFIG_MAPS, self.namespace, selector, metadata_only=True)):
            self.cluster.delete(CONFIG_MAPS, self.namespace, body["metadata"]["name"])


def _name(key: RunKey) -> str:
    readable = labels.readable_name(key.owner.name, key.component, key.action, length=60)
    return f"reconciler-log-{readable}-{digest(key.owner.spelled_out, key.component, key.action)[:10]}"
