"""Jobs and cluster operations: to create one again is to run it again."""

from collections.abc import Container

from reconciler.api.names import GROUP
from reconciler.api.objects import JOB, ObjectKey, dig
from reconciler.plan.model import Declared

OPERATION = (GROUP, "ClusterOperation")


def is_one_off(key: ObjectKey) -> bool:
    return key.group_kind in (JOB, OPERATION)


def has_had_its_run(declared: Declared, completed: Container[ObjectKey] = ()) -> bool:
    """For one that is gone. A Job with a TTL may be removed before anyone has seen it complete."""
    expires = declared.key.group_kind == JOB and dig(declared.body(), "spec", "ttlSecondsAfterFinished") is not None
    return expires or declared.key in completed


def stays_gone(declared: Declared, completed: Container[ObjectKey]) -> bool:
    """Even an operation that was cut short has changed the hosts, so whether it runs again is for a person to say."""
    return declared.key.group_kind == OPERATION or has_had_its_run(declared, completed)
