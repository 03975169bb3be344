"""How a run's Job, inputs and log are found. None has the environment label, so nothing prunes or heals them."""

import re

from reconciler.api.names import COMPONENT_LABEL, GROUP, OWNER_ANNOTATION, RUN_LABEL
from reconciler.api.objects import Json, Owner, digest
from reconciler.runners.model import RunKey

RUN_ID_LABEL = f"{GROUP}/run-id"
ACTION_LABEL = f"{GROUP}/action"
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")


def metadata(key: RunKey, namespace: str, name: str) -> Json:
    labels = {
        RUN_LABEL: key.owner.id,
        RUN_ID_LABEL: key.id,
        COMPONENT_LABEL: label_value(key.component),
        ACTION_LABEL: label_value(key.action),
    }
    annotations = {OWNER_ANNOTATION: key.owner.spelled_out}
    return {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}


def selecting(owner: Owner, component: str = "", action: str = "") -> str:
    wanted = {RUN_LABEL: owner.id, COMPONENT_LABEL: component, ACTION_LABEL: action}
    return ",".join(f"{label}={label_value(value)}" for label, value in wanted.items() if value)


def selecting_run(run_id: str) -> str:
    return f"{RUN_ID_LABEL}={run_id}"


def readable_name(*words: str, length: int) -> str:
    return re.sub("[^a-z0-9]+", "-", "-".join(words).lower())[:length].strip("-")


def label_value(text: str) -> str:
    return text if _LABEL_VALUE.fullmatch(text) else digest(text)[:32]
