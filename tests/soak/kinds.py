"""The kinds that the soak deploys. Each object holds one value, by which its commit is known."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

from reconciler.api.objects import dig
from reconciler.kube.client import CONFIG_MAPS, SECRETS
from reconciler.kube.discovery import Resource
from tests.support.manifests import definition, deployment, manifest, service

SECRET_MARK = "s0ak-s3cr3t-"
WIDGET_DEFINITION = definition("soak.example")
WIDGET_DEFINITION["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["colour"] = {"type": "string"}


@dataclass(frozen=True)
class Kind:
    resource: Resource
    body: Callable[[str, str, str], dict]
    """From a name, a value and the environment's password."""
    edit: Callable[[str], dict]
    """The merge patch that sets the value."""
    values: Callable[[dict], list[str]]


def _deployment(name, value, password):
    """Outside a Secret, only the masker hides the password. With no replicas, it is healthy without a node."""
    body = deployment(name, value, replicas=0)
    body["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": password}]
    return body


def _in_containers(live):
    (container,) = dig(live, "spec", "template", "spec", "containers")
    return [container["image"], *(variable["value"] for variable in container.get("env", ()))]


def _service(name, value, _):
    body = service(name)
    body["spec"]["selector"] = {"app": value}
    return body


KINDS = {
    "Secret": Kind(
        SECRETS,
        lambda name, value, _: manifest("v1", "Secret", name, stringData={"key": value}),
        lambda value: {"stringData": {"key": value}},
        lambda live: [base64.b64decode(live["data"]["key"]).decode()],
    ),
    "ConfigMap": Kind(
        CONFIG_MAPS,
        lambda name, value, _: manifest("v1", "ConfigMap", name, data={"key": value}),
        lambda value: {"data": {"key": value}},
        lambda live: [live["data"]["key"]],
    ),
    "Deployment": Kind(
        Resource("apps/v1", "Deployment", "deployments", True),
        _deployment,
        lambda value: {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": value}]}}}},
        _in_containers,
    ),
    "Service": Kind(
        Resource("v1", "Service", "services", True),
        _service,
        lambda value: {"spec": {"selector": {"app": value}}},
        lambda live: [live["spec"]["selector"]["app"]],
    ),
    "Widget": Kind(
        Resource("soak.example/v1", "Widget", "widgets", True),
        lambda name, value, _: manifest("soak.example/v1", "Widget", name, colour=value),
        lambda value: {"colour": value},
        lambda live: [live["colour"]],
    ),
}


def values_of(live):
    try:
        return frozenset(KINDS[live["kind"]].values(live))
    except (KeyError, ValueError):
        return frozenset({"(mangled)"})
