"""Validates the hooks of a plan, so that a slip in a late hook does not show only once the objects are applied."""

from collections.abc import Iterable

from reconciler.api.objects import canonical
from reconciler.kube.client import Client
from reconciler.kube.parallel import concurrently
from reconciler.kube.transport import ApiError
from reconciler.plan.kinds import FOUNDATION_STAGE, WORKLOAD_STAGE, stage_of
from reconciler.plan.model import Declared, Verdict
from reconciler.plan.refusal import Refusal
from reconciler.sync.write import send


def refused_hooks(cluster: Client, hooks: Iterable[Declared]) -> list[Verdict]:
    checked = concurrently(lambda hook: _refusal(cluster, hook), filter(_may_be_renamed, hooks))
    return [verdict for verdict in checked if verdict]


def _may_be_renamed(hook: Declared) -> bool:
    """Other kinds may prescribe their name, and a Service's twin would clash with its ports."""
    return FOUNDATION_STAGE < stage_of(hook.key) <= WORKLOAD_STAGE and hook.key.kind != "Service"


def _refusal(cluster: Client, hook: Declared) -> Verdict | None:
    """Under another name, since the hook's last run may still be there, and a Job cannot be changed."""
    body, key = hook.body(), hook.key
    body["metadata"]["name"] = name = f"{key.name[:40].rstrip('.-')}-dry-run"
    try:
        resource = cluster.discovery.require(hook.api_version, key.kind)
        send(cluster, resource, key._replace(name=name), canonical(body), how="apply", dry_run=True)
    except ApiError as error:
        refusal = Refusal.of(error.code, error.status)
        # Any other refusal may be for want of something that is there by the hook's turn.
        if refusal.is_invalid:
            return Verdict(hook, problem=refusal.error(hook))
    return None
