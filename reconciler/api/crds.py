"""CustomResourceDefinitions and the JSON Schema for editors, generated from the models."""

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.kinds import KINDS, Kind
from reconciler.api.model import Model
from reconciler.api.names import API_VERSION, GROUP
from reconciler.api.objects import Json, dig

_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def definitions() -> list[Json]:
    return [_definition(kind) for kind in KINDS]


def editor_schema() -> Json:
    """Unlike a CRD's schema, this one can refuse unknown fields by itself."""
    spec = EnvironmentSpec.model_json_schema()
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Environment",
        "type": "object",
        "$defs": spec.pop("$defs"),
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "additionalProperties": False,
        "properties": {
            "apiVersion": {"const": API_VERSION},
            "kind": {"const": "Environment"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": {"type": "object"},
        },
    }


def structural_schema(model: type[Model], *, defaults: bool = False) -> Json:
    """Defaults stay out of CRDs: the server would store them, and a later release could not tell them from choices."""
    schema = model.model_json_schema()
    return _inline(schema, schema.get("$defs", {}), defaults)


def _inline(schema: Json, known: Json, defaults: bool) -> Json:
    node = dict(schema)
    if choices := node.pop("anyOf", None):
        # A CRD cannot say "one of these types", so the daemon checks such a field.
        types = [choice for choice in choices if choice.get("type") != "null"]
        node = (types[0] if len(types) == 1 else {}) | node
    if reference := node.pop("$ref", None):
        node = known[reference.rpartition("/")[2]] | node
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if "type" not in node or node.get("additionalProperties") is True:
        node["x-kubernetes-preserve-unknown-fields"] = True
    if "properties" in node:
        node["properties"] = {name: _inline(field, known, defaults) for name, field in node["properties"].items()}
    if "items" in node:
        node["items"] = _inline(node["items"], known, defaults)
    if isinstance(values := node.pop("additionalProperties", None), dict):
        node["additionalProperties"] = _inline(values, known, defaults)
    dropped = {"title", "$defs"} | (set() if defaults else {"default"})
    return {key: value for key, value in node.items() if key not in dropped}


def _definition(kind: Kind) -> Json:
    properties = {name: structural_schema(model) for name, model in kind.parts.items()}
    for part, field, key in (("spec", "components", "name"), ("status", "conditions", "type")):
        if keyed := dig(properties, part, "properties", field):
            keyed |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    with_spec: Json = {"type": "object", "required": ["spec"], "properties": {}}
    root = structural_schema(kind.body) if kind.body else with_spec
    root["properties"] |= properties
    root |= {"x-kubernetes-validations": list(kind.rules)} if kind.rules else {}
    columns = [_column(name, path) for name, path in kind.columns.items()]
    columns += [_column(name, path) | {"priority": 1} for name, path in kind.wide_columns.items()]
    version = {
        "name": API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [*columns, dict(_AGE)],
        "schema": {"openAPIV3Schema": root},
    }
    names = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower(), "categories": ["reconciler"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": names | ({"shortNames": list(kind.short_names)} if kind.short_names else {}),
            "versions": [version | ({"subresources": {"status": {}}} if "status" in properties else {})],
        },
    }


def _column(name: str, path: str) -> Json:
    return {"name": name, "type": "string", "jsonPath": path}
