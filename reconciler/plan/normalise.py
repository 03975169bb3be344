"""Turns a manifest into what we send: no server metadata, no placeholders, nothing that only kubectl accepts."""

import base64
import binascii
from collections.abc import Callable, Iterator
from typing import Any

from reconciler.api.objects import Json, annotations_of, dig, group_of, maps_in
from reconciler.errors import InvalidInputError
from reconciler.plan.kinds import is_built_in
from reconciler.plan.paths import ItemKey, key_of

SERVER_METADATA = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
SERVER_ANNOTATIONS = (
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
)
# In chart values, null is an instruction: it removes a default.
_KEEPS_NULLS = ("values", "valuesObject")
_CA_INJECTORS = ("cert-manager.io/inject-", "service.beta.openshift.io/inject-cabundle")
_PORT_KEY = ("containerPort", "protocol")
_JOB_IDENTITY_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def normalised(manifest: Json) -> Json:
    """A copy of `manifest` that means the same to the server and owns only what its author meant."""
    group = group_of(manifest["apiVersion"])
    body: Json = _without_nulls(manifest, () if is_built_in(group) else _KEEPS_NULLS)
    body.pop("status", None)
    for name in SERVER_METADATA:
        body["metadata"].pop(name, None)
    for name in SERVER_ANNOTATIONS:
        annotations_of(body).pop(name, None)
    if rule := _RULES.get((group, body["kind"])):
        rule(body)
    if is_built_in(group):
        for pod in _pod_specs(body):
            _pod(pod)
    return body


def _without_nulls(value: Any, exempt: tuple[str, ...]) -> Any:
    if type(value) is dict:
        return {
            key: _without_nulls(item, exempt) if type(item) in (dict, list) and key not in exempt else item
            for key, item in value.items()
            if item is not None
        }
    return [_without_nulls(item, exempt) if type(item) in (dict, list) else item for item in value]


def _drop_empty(fields: Any, *names: str) -> None:
    for name in names:
        if isinstance(fields, dict) and name in fields and fields[name] in ("", 0, [], [""]):
            del fields[name]


def _pod_specs(body: Json) -> Iterator[Json]:
    for path in (("spec",), ("spec", "template", "spec"), ("spec", "jobTemplate", "spec", "template", "spec")):
        spec = dig(body, *path)
        if isinstance(spec, dict) and "containers" in spec:
            yield spec


def _pod(spec: Json) -> None:
    if "serviceAccount" in spec:  # The server prefers the newer spelling, which it fills in once and then keeps.
        spec.setdefault("serviceAccountName", spec["serviceAccount"])
    _keep_last(spec, "imagePullSecrets", ("name",))
    _merge_host_aliases(spec)
    for container in maps_in(spec["containers"]) + maps_in(spec.get("initContainers")):
        _keep_last(container, "env", ("name",))
        _merge_ports(container)


def _keep_last(parent: Json, name: str, key_names: tuple[str, ...]) -> None:
    """Client-side apply accepts a repeated key, and the last one wins. Server-side apply refuses it."""
    items = parent.get(name)
    if isinstance(items, list) and len(items) > 1:
        last = {key_of(item, key_names): index for index, item in enumerate(items)}
        if len(last) < len(items):
            places = {_place_of(items, index, key_names): index for index in last.values()}
            parent[name] = [items[places[place]] for place in sorted(places)]


def _place_of(items: list[Any], index: int, key_names: tuple[str, ...]) -> int:
    """`$(NAME)` sees only earlier variables, so one that is referred to between its repeats takes the first place."""
    key = key_of(items[index], key_names)
    first = next(at for at, item in enumerate(items) if key_of(item, key_names) == key)
    return first if any(f"$({key})" in str(item) for item in items[first + 1 : index]) else index


def _merge_ports(container: Json) -> None:
    """A probe or a Service may refer to a name that only the earlier of two equal ports has."""
    known: dict[ItemKey, Json] = {}
    for port in maps_in(container.get("ports")):
        key = key_of(port, _PORT_KEY)
        port |= known.get(key, {}) | port
        known[key] = port
    _keep_last(container, "ports", _PORT_KEY)


def _merge_host_aliases(spec: Json) -> None:
    names: dict[str, list[Any]] = {}
    for alias in maps_in(spec.get("hostAliases")):
        if isinstance(alias.get("hostnames"), list):
            known = names.setdefault(str(alias.get("ip")), [])
            known += alias["hostnames"]
            alias["hostnames"] = known
    _keep_last(spec, "hostAliases", ("ip",))


def _secret(body: Json) -> None:
    """Ownership of `stringData` says nothing about `data`, so a key that left Git would stay."""
    data = {key: _base64_of(key, value) for key, value in _text_entries(body, "data").items()}
    data |= {key: base64.b64encode(value.encode()).decode() for key, value in _text_entries(body, "stringData").items()}
    if data:
        body["data"] = data


def _text_entries(body: Json, field: str) -> dict[str, str]:
    entries = body.pop(field, {})
    if not isinstance(entries, dict):
        raise InvalidInputError(f"{field} should be a map of keys to text")
    for key, value in entries.items():
        if not isinstance(value, str):
            raise InvalidInputError(f"{field}.{key} is not text. Put its value in quotes")
    return entries


def _base64_of(key: str, value: str) -> str:
    try:
        return base64.b64encode(base64.b64decode(value.replace("\n", "").replace("\r", ""), validate=True)).decode()
    except (binascii.Error, ValueError):
        raise InvalidInputError(f"data.{key} is not base64. Encode it, or move it to stringData") from None


def _service(body: Json) -> None:
    _drop_empty(body.get("spec"), "clusterIP", "clusterIPs", "healthCheckNodePort", "ipFamilies")
    for port in maps_in(dig(body, "spec", "ports")):
        _drop_empty(port, "nodePort", "protocol")


def _claim(body: Json) -> None:
    _drop_empty(body.get("spec"), "volumeName")


def _cluster_role(body: Json) -> None:
    if "aggregationRule" in body:
        body.pop("rules", None)


def _job(body: Json) -> None:
    """An exported Job names the UID of the one that it was exported from."""
    selector = dig(body, "spec", "selector", "matchLabels")
    if isinstance(selector, dict) and not body["spec"].get("manualSelector") and selector.keys() & _JOB_IDENTITY_LABELS:
        del body["spec"]["selector"]
        for labels in (dig(body, "metadata", "labels"), dig(body, "spec", "template", "metadata", "labels")):
            for name in _JOB_IDENTITY_LABELS if isinstance(labels, dict) else ():
                labels.pop(name, None)


def _drop_ca_placeholder(body: Json, holder: Any) -> None:
    injected = any(name.startswith(_CA_INJECTORS) for name in annotations_of(body))
    # Generators write a base64 newline where the server insists on a value.
    if isinstance(holder, dict) and (injected or holder.get("caBundle") in ("", "Cg==", "XG4=")):
        holder.pop("caBundle", None)


def _webhooks(body: Json) -> None:
    for webhook in maps_in(body.get("webhooks")):
        _drop_ca_placeholder(body, webhook.get("clientConfig"))


def _definition(body: Json) -> None:
    _drop_ca_placeholder(body, dig(body, "spec", "conversion", "webhook", "clientConfig"))


def _api_service(body: Json) -> None:
    _drop_ca_placeholder(body, body.get("spec"))


_RULES: dict[tuple[str, str], Callable[[Json], None]] = {
    ("", "Secret"): _secret,
    ("", "Service"): _service,
    ("", "PersistentVolumeClaim"): _claim,
    ("batch", "Job"): _job,
    ("rbac.authorization.k8s.io", "ClusterRole"): _cluster_role,
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): _webhooks,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): _webhooks,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
    ("apiregistration.k8s.io", "APIService"): _api_service,
}
