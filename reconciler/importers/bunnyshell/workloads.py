"""The manifests that Bunnyshell would generate for a Compose component, and for the environment's volumes."""

from reconciler.api.objects import Json
from reconciler.importers.bunnyshell.containers import Containers, service_ports
from reconciler.importers.bunnyshell.pods import Pod
from reconciler.importers.bunnyshell.variables import BunnyshellVariables
from reconciler.importers.fields import InputField
from reconciler.importers.naming import dns_label
from reconciler.importers.shaping import present

KINDS = ("Application", "Database", "Service", "StaticApplication")
CONTAINER_KINDS = ("InitContainer", "SidecarContainer")
_ALLOWED_IPS = "nginx.ingress.kubernetes.io/whitelist-source-range"


def workload(component: InputField, name: str, variables: BunnyshellVariables, inherited: dict[str, str]) -> list[Json]:
    pod = Pod(Containers(name, variables, inherited), claims_of(variables.top))
    labels, replicas = {"app.kubernetes.io/name": name}, component["dockerCompose"]["deploy"]["replicas"]
    template = {"metadata": {"labels": labels}, "spec": pod.spec(component)}
    spec = present(
        replicas=replicas.number() if replicas else None,
        strategy=_strategy(variables.top["deployment"]["strategy"], pod),
        selector={"matchLabels": labels},
        template=template,
    )
    secrets = present(env=pod.containers.secret_data, files=pod.files)
    objects = [_object("v1", "Secret", f"{name}-{use}", stringData=data) for use, data in secrets.items()]
    objects.append(_object("apps/v1", "Deployment", name, spec=spec))
    if ports := service_ports(component):
        objects.append(_object("v1", "Service", name, spec={"selector": labels, "ports": ports}))
    hosts = component["hosts"].items()
    return objects + [_ingress(host, number, name, component, variables) for number, host in enumerate(hosts, 1)]


def claims_of(top: InputField) -> dict[str, InputField]:
    return {volume["name"].required(): volume for volume in top["volumes"].items()}


def claim(volume: InputField) -> Json:
    if is_shared := volume["type"].text() == "network":
        volume["type"].note("give this claim a storageClassName that offers ReadWriteMany, unless the default does.")
    size = volume["size"].required().removesuffix("B")
    spec = {
        "accessModes": ["ReadWriteMany" if is_shared else "ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
    }
    return _object("v1", "PersistentVolumeClaim", dns_label(volume["name"].text()), spec=spec)


def _strategy(given: InputField, pod: Pod) -> Json:
    kind = given["type"].text()
    amounts = {key: given[key] for key in ("maxUnavailable", "maxSurge") if given[key]}
    limits = {key: amount.text() if amount.text().endswith("%") else amount.number() for key, amount in amounts.items()}
    # A second Pod could not mount the disk, or would write to it too.
    if any(dns_label(name) in pod.volumes and claim["type"].text() != "network" for name, claim in pod.claims.items()):
        if kind == "RollingUpdate":
            given.note(f"{pod.containers.name} has a disk, so it is re-created instead. Check that this suits it.")
        return {"type": "Recreate"}
    return present(type=kind, rollingUpdate=limits if kind != "Recreate" else None)


def _ingress(
    host: InputField, number: int, service: str, component: InputField, variables: BunnyshellVariables
) -> Json:
    if not host["hostname"]:
        raise host["hostname"].error("missing")
    hostname, path = (variables.text(host[key], component) for key in ("hostname", "path"))
    settings, backend = host["k8s"]["ingress"], {"name": service, "port": {"number": host["servicePort"].number()}}
    annotations = {key: variables.text(entry, component) for key, entry in settings["annotations"].entries().items()}
    allowed = variables.top["security"]["access"]["allowedIps"]
    if addresses := [variables.text(entry) for entry in allowed.items()]:
        allowed.note(f"became the annotation {_ALLOWED_IPS}. Any controller but ingress-nginx lets everyone in.")
    if not host["public"].flag() and addresses:
        annotations[_ALLOWED_IPS] = ",".join(addresses)
    certificate, ingress_class = (variables.text(settings[key], component) for key in ("tlsSecretName", "className"))
    if not certificate:
        host.note(
            "Bunnyshell no longer provides its DNS record and certificate. Provide them, and set the Ingress's tls."
        )
    paths = [{"path": path or "/", "pathType": "Prefix", "backend": {"service": backend}}]
    spec = present(
        ingressClassName=ingress_class if ingress_class != "bns-nginx" else "",
        tls=certificate and [{"hosts": [hostname], "secretName": certificate}],
        rules=[{"host": hostname, "http": {"paths": paths}}],
    )
    ingress = _object("networking.k8s.io/v1", "Ingress", service if number == 1 else f"{service}.{number}", spec=spec)
    ingress["metadata"] |= present(annotations=annotations)
    return ingress


def _object(version: str, kind: str, name: str, **fields: Json) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields
