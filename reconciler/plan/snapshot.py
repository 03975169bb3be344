"""A manifest for an object that has none: the fields that its makers wrote, without what Kubernetes added."""

from typing import Any

from reconciler.api.objects import Json, Origin
from reconciler.plan.normalise import normalised
from reconciler.plan.ownership import Ownership
from reconciler.plan.paths import key_of
from reconciler.plan.policy import KUBERNETES_MANAGERS, matches_any

MADE_BY_A_SCRIPT = Origin("made by a script")
"""Such an object is watched, and never healed or pruned."""


def snapshot(live: Json) -> Json | None:
    """None for an object that Kubernetes made, such as the Endpoints that carry a Service's labels."""
    if not live["metadata"].get("managedFields"):  # The server tracks no writer of an object that was created empty.
        return normalised(live)
    claims = [claim for claim in Ownership.of(live).claims if not matches_any(claim[0].name, KUBERNETES_MANAGERS)]
    if not claims:
        return None
    body = _written(live, Ownership(claims))
    names = {field: live["metadata"][field] for field in ("name", "namespace") if field in live["metadata"]}
    identity = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": body.get("metadata", {}) | names}
    return normalised(body | identity)


def _written(value: Any, owners: Ownership) -> Any:
    if owners.is_leaf:
        return value
    if isinstance(value, dict):
        below = {name: owners.child(name) for name in value}
        return {name: _written(value[name], one) for name, one in below.items() if one.claims}
    names = owners.item_key_names
    if not isinstance(value, list) or names is None:
        return value
    items = [(item, owners.child(key_of(item, names))) for item in value]
    return [
        {name: item[name] for name in names if name in item} | _written(item, one) if names else item
        for item, one in items
        if one.claims
    ]
