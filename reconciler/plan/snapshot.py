"""A manifest for an object that has none: the fields that its makers wrote, without what Kubernetes added."""

from reconciler.api.objects import Json, Origin
from reconciler.plan.normalise import normalised
from reconciler.plan.ownership import Ownership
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
    body = Ownership(claims).written(live)
    names = {field: live["metadata"][field] for field in ("name", "namespace") if field in live["metadata"]}
    identity = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": body.get("metadata", {}) | names}
    return normalised(body | identity)
