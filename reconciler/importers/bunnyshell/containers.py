"""A `dockerCompose` block as a container."""

import re
import shlex
from dataclasses import dataclass, field

from reconciler.api.model import seconds
from reconciler.api.objects import Json
from reconciler.errors import InvalidInputError
from reconciler.importers.bunnyshell.variables import BunnyshellVariables, environment_of
from reconciler.importers.fields import InputField
from reconciler.importers.naming import shell_name, unused
from reconciler.importers.shaping import present
from reconciler.render.interpolate import REFERENCE

_PORT = re.compile(r"(?:(?:[0-9.]+:)?([0-9]{1,5}):)?([0-9]{1,5})(?:/(tcp|udp))?", re.I)
_BYTES = re.compile(r"([0-9.]+)\s*([kmg])b?", re.I)
_PROBE = "kompose.service.healthcheck.%s.%s"
_PROBE_TIMES = {"interval": "periodSeconds", "timeout": "timeoutSeconds", "start_period": "initialDelaySeconds"}
_STATIC_PORT = 8080


@dataclass
class Containers:
    """Those of one Pod."""

    name: str
    variables: BunnyshellVariables
    inherited: dict[str, str]
    secret_data: dict[str, str] = field(default_factory=dict)

    def container(self, component: InputField, name: str, overrides: dict[str, InputField]) -> Json:
        compose, built = component["dockerCompose"], self.variables.images.get(component["name"].text())
        if not built and not compose["image"].marked_text():
            raise compose.error("needs an image or a build")
        values = self.inherited | self.variables.of_groups(compose["environmentVariablesGroups"])
        for key, value in (environment_of(component) | overrides).items():
            values[key] = self.variables.value(key, value, component)
        limits = compose["deploy"]["resources"]
        return present(
            name=name,
            image=f"{{{{ components.{built}.image }}}}" if built else self.variables.text(compose["image"], component),
            command=self._words(compose["entrypoint"], component),
            args=self._words(compose["command"], component),
            workingDir=self.variables.text(compose["working_dir"], component),
            env=[self._variable(name, key, value) for key, value in values.items()],
            resources=present(requests=_amounts(limits["reservations"]), limits=_amounts(limits["limits"])),
            readinessProbe=self._probe(component, "readiness"),
            livenessProbe=self._probe(component, "liveness"),
            securityContext=_security(compose),
            stdin=compose["stdin_open"].flag(),
            tty=compose["tty"].flag(),
        )

    def _variable(self, container: str, name: str, value: str) -> Json:
        if not self.variables.holds_secret(value):
            return {"name": name, "value": value}
        is_free = self.secret_data.get(name, value) == value
        key = name if is_free else unused(shell_name(container, name), self.secret_data, "_")
        self.secret_data[key] = value
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": f"{self.name}-env", "key": key}}}

    def _words(self, given: InputField, component: InputField) -> list[str]:
        if isinstance(given.value, list):
            return [self.variables.text(word, component) for word in given.items()]
        try:
            return shlex.split(REFERENCE.sub(r"{{\1}}", self.variables.text(given, component)))
        except ValueError:
            raise given.error("has a quote that is not closed") from None

    def _probe(self, component: InputField, kind: str) -> Json:
        labels = component["dockerCompose"]["labels"]
        if not isinstance(labels.value, dict) or not (words := self._words(labels[_PROBE % (kind, "test")], component)):
            return {}
        first, rest = words[0], words[1:]
        command = {"CMD": rest, "CMD-SHELL": ["sh", "-c", " ".join(rest)]}.get(first, words)
        times = {
            ours: _seconds(label) for theirs, ours in _PROBE_TIMES.items() if (label := labels[_PROBE % (kind, theirs)])
        }
        retries = labels[_PROBE % (kind, "retries")]
        return {"exec": {"command": command}} | times | present(failureThreshold=retries.number() if retries else None)


def service_ports(component: InputField) -> list[Json]:
    """A range or a variable stays unread."""
    compose = component["dockerCompose"]
    found = [(_STATIC_PORT, _STATIC_PORT, "TCP")] if component["kind"].text() == "StaticApplication" else []
    for entry in compose["ports"].items() + compose["expose"].items():
        if isinstance(entry.value, dict):
            outer = entry["published"] or entry["target"]
            found.append((outer.number(), entry["target"].number(), entry["protocol"].text("tcp").upper()))
        elif (port := _PORT.fullmatch(str(entry.value))) and entry.text():
            found.append((int(port[1] or port[2]), int(port[2]), (port[3] or "tcp").upper()))
    ports = {(outer, protocol): inner for outer, inner, protocol in reversed(found)}
    return [
        {"name": f"{protocol.lower()}-{outer}", "port": outer, "targetPort": inner, "protocol": protocol}
        for (outer, protocol), inner in sorted(ports.items())
    ]


def _seconds(given: InputField) -> int:
    try:
        return round(seconds(given.text()))
    except (InvalidInputError, OverflowError):
        raise given.error("is not a duration. Write it like 30s") from None


def _amounts(given: InputField) -> Json:
    """Compose's `1G` is 1Gi."""
    size = _BYTES.fullmatch(memory := given["memory"].text())
    return present(cpu=given["cpus"].text(), memory=f"{size[1]}{size[2].upper()}i" if size else memory)


def _security(compose: InputField) -> Json:
    ids = re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", str(compose["user"].value))
    if ids:
        compose["user"].take()
    return present(
        runAsUser=ids and int(ids[1]),
        runAsGroup=int(ids[2]) if ids and ids[2] else None,
        privileged=compose["privileged"].flag(),
        capabilities=present(add=compose["cap_add"].texts(), drop=compose["cap_drop"].texts()),
    )
