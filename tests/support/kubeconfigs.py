"""A kubeconfig with its credentials embedded, as a Secret or a run would hold it."""

import base64

import yaml


def flattened(plane, token=None, **user):
    cluster = {"server": plane.url, "certificate-authority-data": base64.b64encode(plane.ca_file.read_bytes()).decode()}
    parts = {
        "cluster": cluster,
        "user": user or {"token": token or plane.token},
        "context": {"cluster": "a", "user": "a"},
    }
    named = {f"{part}s": [{"name": "a", part: fields}] for part, fields in parts.items()}
    return yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": "a"} | named)
