"""Small manifests for tests that are about something else."""

import json


def config_map(name="settings", annotations=None, **data):
    metadata = {"name": name} | ({"annotations": annotations} if annotations else {})
    return json.dumps(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data or {"colour": "green"}}
    )


def deployment(name="web", image="registry.example/app:1", **spec):
    labels = {"app": name}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": image}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod} | spec
    return json.dumps({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})


def widget_definition(group, versions=("v1",), **properties):
    spec = {"type": "object", "properties": {"size": {"type": "integer"}} | properties}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return json.dumps(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"widgets.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [
                    {"name": version, "served": True, "storage": version == versions[0], "schema": schema}
                    for version in versions
                ],
            },
        }
    )


def widget(group, size=1):
    return json.dumps(
        {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "gadget"}, "spec": {"size": size}}
    )
