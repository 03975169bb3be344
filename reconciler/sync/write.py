"""Sends a manifest by server-side apply, with what that refuses and kubectl accepts: repeats, and idle nulls."""

from dataclasses import dataclass
from typing import Any

import orjson

from reconciler.api.objects import Json, ObjectKey, canonical
from reconciler.kube.client import Client
from reconciler.kube.discovery import Resource
from reconciler.kube.transport import ApiError
from reconciler.plan.blame import field_named
from reconciler.plan.kinds import is_built_in
from reconciler.plan.merge import content, merge_patch
from reconciler.plan.paths import ABSENT, FieldPath, key_of, nulls_in, value_at, with_value
from reconciler.plan.refusal import Refusal
from reconciler.plan.repeats import lists_with_repeats, with_repeats, without_repeats


def send(cluster: Client, resource: Resource, key: ObjectKey, data: bytes, *, how: str, dry_run: bool = False) -> Json:
    """`how` is `apply` or `patch`."""
    target = _Target(cluster, resource, key)
    if how == "apply" and not is_built_in(key.group) and b":null" in data:
        data = canonical(target.without_idle_nulls(orjson.loads(data)))
    elif how == "apply" and b'"containers"' in data and lists_with_repeats(body := orjson.loads(data)):
        return target.apply_with_repeats(body, dry_run=dry_run)
    return cluster.patch(resource, key.namespace, key.name, data, how=how, dry_run=dry_run)


@dataclass(frozen=True)
class _Target:
    cluster: Client
    resource: Resource
    key: ObjectKey

    def without_idle_nulls(self, body: Json) -> Json:
        """Only the schema knows where a null means something. Elsewhere the server refuses it, or puts a default."""
        while nulls := list(nulls_in(body)):
            try:
                answer = self._patch(body, "apply", dry_run=True)
            except ApiError as error:
                refusal = Refusal.of(error.code, error.status)
                blamed = {field_named(text, body) for text in refusal.fields_blamed}
                if not (idle := [path for path in nulls if path in blamed]):
                    raise
            else:
                if not (idle := [path for path in nulls if _like(path, body, answer) not in (None, ABSENT)]):
                    break
            for path in idle:
                body = with_value(body, path, ABSENT)
        return body

    def apply_with_repeats(self, body: Json, *, dry_run: bool) -> Json:
        """A create or a patch makes the whole change in one step. The apply after it only takes the other fields."""
        rest = without_repeats(body)
        applied = self._patch(rest, "apply", dry_run=True)
        live = self.cluster.get(self.resource, self.key.namespace, self.key.name)
        if live is None:
            new = with_value(body, ("metadata", "resourceVersion"), ABSENT)
            stored = self.cluster.create(self.resource, new, dry_run=dry_run)
        else:
            patch = merge_patch(content(live), content(with_repeats(applied, body)))
            version = ("metadata", "resourceVersion")
            stored = self._patch(with_value(patch, version, value_at(applied, version)), "patch", dry_run=dry_run)
        if dry_run:
            owners = {"managedFields": applied["metadata"].get("managedFields")}
            return stored | {"metadata": stored["metadata"] | owners}
        # The workload's controller answers the first write at once, so its version is no condition.
        metadata = {name: value for name, value in rest["metadata"].items() if name != "resourceVersion"}
        return self._patch(rest | {"metadata": metadata | {"uid": stored["metadata"]["uid"]}}, "apply", dry_run=False)

    def _patch(self, body: Json, how: str, *, dry_run: bool) -> Json:
        key = self.key
        return self.cluster.patch(self.resource, key.namespace, key.name, canonical(body), how=how, dry_run=dry_run)


def _like(path: FieldPath, body: Any, answer: Any) -> Any:
    """The answer's value at the body's path. Others may have added items, so those with a name go by it."""
    for step in path:
        body = body[step]
        is_named = isinstance(step, int) and isinstance(body, dict) and "name" in body
        answer = value_at(answer, [key_of(body, ("name",)) if is_named else step])
    return answer
