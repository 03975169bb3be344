"""What the tests in this folder deploy, edit and read back."""

from tests.support.manifests import deployment

CONTAINER = "spec.template.spec.containers[app]"


def workload(image="app:1", env=("A", "B"), **spec):
    body = deployment(image=image, **{"replicas": 0} | spec)
    body["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": name, "value": "git"} for name in env]
    return body


def container_of(kubectl):
    return kubectl.json("deployment/web")["spec"]["template"]["spec"]["containers"][0]


def set_keys(kubectl, manager="kubectl-edit", name="settings", **data):
    patch = ", ".join(f"{key}: {value}" for key, value in data.items())
    kubectl("patch", "configmap", name, f"--field-manager={manager}", "--patch", f"data: {{{patch}}}")


def data_of(kubectl, name="settings"):
    return kubectl.json("configmap", name).get("data")
