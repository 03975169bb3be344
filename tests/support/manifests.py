"""Small manifests for tests that are about something else."""

import base64
import json


def write_files(root, files):
    """A content is bytes, text, a manifest or a list of manifests. None deletes the file."""
    for name, content in files.items():
        path = root / name
        if content is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else as_text(content).encode())


def as_text(content):
    if isinstance(content, list):
        return "\n".join(map(as_text, content))
    return content if isinstance(content, str) else json.dumps(content)


def manifest(api_version, kind, name, annotations=None, namespace=None, labels=None, **fields):
    metadata = {"name": name, "annotations": annotations, "namespace": namespace, "labels": labels}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {key: value for key, value in metadata.items() if value},
        **fields,
    }


def config_map(name="settings", annotations=None, namespace=None, labels=None, **data):
    return manifest("v1", "ConfigMap", name, annotations, namespace, labels, data=data or {"colour": "green"})


def config_maps(count):
    return [config_map(f"map-{number}") for number in range(count)]


def encoded(**values):
    return {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}


def secret(name, **values):
    return manifest("v1", "Secret", name, data=encoded(**values))


def pairs(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def namespace_named(name, annotations=None):
    return manifest("v1", "Namespace", name, annotations)


def claim(name, annotations=None):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("v1", "PersistentVolumeClaim", name, annotations, spec=spec)


def service(name, node_port=None):
    port = {"port": 80} | ({"nodePort": node_port} if node_port else {})
    return manifest("v1", "Service", name, spec={"type": "NodePort" if node_port else "ClusterIP", "ports": [port]})


def pod_spec(image, **fields):
    return {"containers": [{"name": "app", "image": image}], **fields}


def deployment(name="web", image="app:1", annotations=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(image)}
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, annotations, spec=spec)


def job(name, annotations=None, image="job:1"):
    spec = {"backoffLimit": 0, "template": {"spec": pod_spec(image, restartPolicy="Never")}}
    return manifest("batch/v1", "Job", name, annotations, spec=spec)


def definition(group, versions=("v1",), **properties):
    """The CRD of the kind Widget."""
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"size": {"type": "integer"}} | properties}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {"name": version, "served": True, "storage": version == versions[0], "schema": schema}
            for version in versions
        ],
    }
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{group}", spec=spec)


def widget(group, size=1):
    return manifest(f"{group}/v1", "Widget", "gadget", size=size)


# As YAML text, for tests of line numbers, of templates and of what is not valid.


def config_map_yaml(name, data="{key: value}"):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata: {data}\n"


def config_map_template(name="{{ .Chart.Name }}", **expressions):
    """For a chart: its data are the given template expressions, as text."""
    lines = (f"\n  {key}: {{{{ {expression} | toString | quote }}}}" for key, expression in expressions.items())
    return config_map_yaml(name, "".join(lines))


def deployment_yaml(name="web", image="web:1"):
    return f"""\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  replicas: 1
  template:
    spec:
      containers:
        - name: app
          image: {image}
"""
