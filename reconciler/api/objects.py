"""Kubernetes objects stay plain dicts; these types say which object a dict is and where it came from."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import orjson

Json = dict[str, Any]


class ObjectKey(NamedTuple):
    """An object's identity. The API version is no part of it."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Json) -> Self:
        metadata = body["metadata"]
        return cls(group_of(body["apiVersion"]), body["kind"], metadata.get("namespace") or "", metadata["name"])

    @property
    def group_kind(self) -> tuple[str, str]:
        return self.group, self.kind

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a manifest starts. `file` is relative to the repository; line 0 means unknown."""

    file: str
    line: int = 0
    shared: str = ""
    """For what a chart's `crds/` folder holds, its `helm.crds`, if that is `own` or `create`."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True, slots=True)
class Manifest:
    """One object as its file, kustomization or chart gives it."""

    body: Json
    origin: Origin


@dataclass(frozen=True, slots=True)
class Owner:
    """The resource, or the CLI's `--env`, that a set of objects belongs to."""

    kind: str
    namespace: str
    """Empty for a cluster-scoped one."""
    name: str

    @property
    def spelled_out(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def id(self) -> str:
        return hashlib.sha256(self.spelled_out.encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


NAMESPACE = ("", "Namespace")
SECRET = ("", "Secret")
CLAIM = ("", "PersistentVolumeClaim")
VOLUME = ("", "PersistentVolume")
JOB = ("batch", "Job")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
AUTOSCALER = ("autoscaling", "HorizontalPodAutoscaler")


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def dig(value: Any, *keys: str) -> Any:
    """The value under nested keys, or None where anything on the way is absent or no map."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def maps_in(items: Any) -> list[Json]:
    """A value of the wrong type is left for the server to refuse."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def labels_of(body: Json) -> Json:
    return body["metadata"].get("labels") or {}


def annotations_of(body: Json) -> Json:
    return body["metadata"].get("annotations") or {}


def canonical(value: Any) -> bytes:
    """Equal values give equal bytes."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def digest(*values: Any) -> str:
    return hashlib.sha256(canonical(values)).hexdigest()


def clone(body: Json) -> Json:
    """A deep copy in which no two places share a value, as YAML aliases make them do."""
    copy: Json = orjson.loads(orjson.dumps(body))
    return copy
