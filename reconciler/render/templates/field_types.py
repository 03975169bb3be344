"""Which fields hold text, so that a parameter that reads as a number stays text there."""

import threading
from dataclasses import dataclass, field

import orjson

from reconciler.api.objects import Json, dig
from reconciler.errors import ClusterError
from reconciler.render.request import TargetCluster

SchemaPath = tuple[str | None, ...]
"""None stands for any item of a list."""
Answers = dict[tuple[str, str, SchemaPath], bool]

_HOLD_TEXT = (
    "labels",
    "annotations",
    "matchLabels",
    "nodeSelector",
    "selector",
    "data",
    "stringData",
    "args",
    "command",
)
_ARE_TEXT = ("name", "namespace", "image", "value", "key", "host", "path")


@dataclass
class FieldTypes:
    """The cluster's OpenAPI schema says. Without one, the usual names of such fields do."""

    cluster: TargetCluster | None = None
    answers: Answers = field(default_factory=dict)
    """Worth keeping for longer than the schemas, which are large."""
    _schemas: dict[str, Json] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def is_text(self, api_version: str, kind: str, path: SchemaPath) -> bool:
        if path[:1] == ("metadata",) and len(path) == 3 and path[1] in _HOLD_TEXT:
            return True
        question = api_version, kind, path
        if question not in self.answers:
            schemas = self._schemas_of(api_version)
            root = next((schema for schema in schemas.values() if _describes(schema, api_version, kind)), None)
            if root is None:
                return _is_usually_text(path)
            self.answers[question] = _holds_text(_at(root, path, schemas))
        return self.answers[question]

    def _schemas_of(self, api_version: str) -> Json:
        with self._lock:
            if self.cluster and api_version not in self._schemas:
                status, data = self.cluster.read(f"/openapi/v3/{'apis' if '/' in api_version else 'api'}/{api_version}")
                if status not in (200, 404):
                    raise ClusterError(f"the schema of {api_version} cannot be read: the server answered {status}")
                found = dig(orjson.loads(data), "components", "schemas") if status == 200 else None
                self._schemas[api_version] = found or {}
            return self._schemas.get(api_version, {})


def _describes(schema: Json, api_version: str, kind: str) -> bool:
    group, _, version = api_version.rpartition("/")
    return {"group": group, "version": version, "kind": kind} in schema.get("x-kubernetes-group-version-kind", ())


def _at(schema: Json, path: SchemaPath, schemas: Json) -> Json:
    for step in path:
        below = schema.get("items") if step is None else dig(schema, "properties", step)
        below = below or schema.get("additionalProperties")
        schema = below if isinstance(below, dict) else {}
        if reference := (schema.get("allOf") or [schema])[0].get("$ref"):
            schema = schemas.get(reference.rpartition("/")[2], {})
    return schema


def _holds_text(schema: Json) -> bool:
    """A quantity may be a number too, but is stored as text, and sent as text it needs no dry run to compare."""
    return schema.get("type") == "string" or {choice.get("type") for choice in schema.get("oneOf", ())} == {
        "string",
        "number",
    }


def _is_usually_text(path: SchemaPath) -> bool:
    if len(path) < 2 or path[-1] in ("matchLabels", "matchExpressions"):
        return False
    return path[-2] in _HOLD_TEXT or path[-1] in _ARE_TEXT
