"""Stops an environment's workloads, and starts them again at the size that they had."""

from typing import Any

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.objects import ObjectKey, canonical
from reconciler.engine.context import Context
from reconciler.kube.parallel import concurrently
from reconciler.plan.model import Declared
from reconciler.plan.paths import ABSENT, value_at, with_value
from reconciler.plan.replicas import stop_switch
from reconciler.plan.tracking import has_label
from reconciler.record.ledger import Ledger
from reconciler.record.model import Record
from reconciler.sync import live as reading
from reconciler.sync.compare import Comparer


def needs_switch(spec: EnvironmentSpec, record: Record) -> bool:
    if spec.stopped:
        return record.stopped is None or record.stopping
    return record.stopped is not None


def switch(context: Context, ledger: Ledger) -> list[ObjectKey]:
    """Only the count or the `suspend` field is patched, so that a snoozed fix outlives it."""
    record = ledger.record
    switches = {key: found for key in record.objects if (found := stop_switch(key))}
    running = dict(
        reading.scan(
            context.cluster,
            context.owner,
            (record.objects[key] for key in switches),
            lambda declared, live: (
                declared.key,
                value_at(live, switches[declared.key][0]) if live and has_label(live, context.owner) else ABSENT,
            ),
        )
    )
    running = {key: value for key, value in running.items() if value is not ABSENT}
    if context.spec.stopped:
        ledger.update(lambda _: {"stopped": {**running, **(record.stopped or {})}, "stopping": True})
        values = {key: switches[key][1] for key in running}
    else:
        comparer = Comparer(context.cluster, context.owner, context.policy(record), record.objects.get)
        values = {key: _started_value(record.objects[key], record, comparer) for key in running}

    def patch(key: ObjectKey) -> None:
        context.before_write(ledger)
        resource = context.cluster.discovery.require(record.objects[key].api_version, key.kind)
        context.cluster.patch(
            resource, key.namespace, key.name, canonical(with_value({}, switches[key][0], values[key]))
        )

    switched = [key for key, value in values.items() if value != running[key]]
    concurrently(patch, switched)
    ledger.update(lambda record: {"stopped": record.stopped if context.spec.stopped else None, "stopping": False})
    return switched


def _started_value(declared: Declared, record: Record, comparer: Comparer) -> Any:
    path, stopped_value = stop_switch(declared.key) or ((), 0)
    in_git, before = value_at(declared.body(), path), (record.stopped or {}).get(declared.key)
    if in_git is not ABSENT and not (before and comparer.autoscaler_of(declared.key)):
        return in_git
    if before is not None:
        return before
    return False if stopped_value is True else 1
