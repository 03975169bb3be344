"""The Pod of a Compose component: its own container, those that `pod` adds, and what they mount."""

from dataclasses import dataclass, field

from reconciler.api.objects import Json
from reconciler.importers.bunnyshell.containers import Containers, service_ports
from reconciler.importers.bunnyshell.variables import environment_of
from reconciler.importers.fields import InputField
from reconciler.importers.naming import dns_label, unused
from reconciler.importers.shaping import present

# Only root can keep the files' owners, and a server that drops root has to write to its own folders.
_FILL = '[ "$(id -u)" != 0 ] || keep=p; [ ! -d "$0" ] || cp -R$keep "$0/." /.shared'


@dataclass
class Pod:
    containers: Containers
    claims: dict[str, InputField]
    """The environment's volumes, by name."""
    files: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, Json] = field(default_factory=dict)
    _named: dict[str, Json] = field(default_factory=dict)
    _seeds: list[Json] = field(default_factory=list)

    def spec(self, component: InputField) -> Json:
        main = self._named["@parent"] = self._container(component, self.containers.name, {})
        uses = {key: component["pod"][key].items() for key in ("init_containers", "sidecar_containers")}
        added = {key: [self._added(entry, component) for entry in listed] for key, listed in uses.items()}
        for key, listed in uses.items():
            for entry, container in zip(listed, added[key], strict=True):
                for shared in entry["shared_paths"].items():
                    self._share(shared, container)
        return present(
            initContainers=self._seeds + added["init_containers"],
            containers=[main, *added["sidecar_containers"]],
            volumes=[{"name": name} | source for name, source in self.volumes.items()],
        )

    def _added(self, use: InputField, parent: InputField) -> Json:
        variables, origin = self.containers.variables, use["from"].required()
        variables.names.referred_to(origin, use["from"])
        component, name = variables.components[origin], use["name"].text(origin)
        for entry in use.entries().values():
            if entry.value in ({}, []):  # Bunnyshell exports every key, set or not.
                entry.take()
        published = {(port["targetPort"], port["protocol"]) for port in service_ports(parent)}
        for port in service_ports(component):
            if (port["targetPort"], port["protocol"]) not in published:
                use.note(f"its port {port['targetPort']} is in no Service. If others call it, add it to this one's.")
        valid = unused(dns_label(name), [container["name"] for container in self._named.values()])
        self._named[name] = self._container(component, valid, environment_of(use))
        return self._named[name]

    def _container(self, component: InputField, name: str, overrides: dict[str, InputField]) -> Json:
        container = self.containers.container(component, name, overrides)
        variables = self.containers.variables
        for volume in component["volumes"].items():
            if (claim := volume["name"].required()) not in self.claims:
                volume["name"].note(f"is not among the volumes. Create the PersistentVolumeClaim {dns_label(claim)}.")
            self.volumes[dns_label(claim)] = {"persistentVolumeClaim": {"claimName": dns_label(claim)}}
            volume["mount"].required()
            _mount(
                container, dns_label(claim), *(variables.text(volume[key], component) for key in ("mount", "subPath"))
            )
        for path, content in component["files"].entries().items():
            self.files[key := unused(dns_label(path), self.files)] = variables.text(content, component)
            self.volumes["inline-files"] = {"secret": {"secretName": f"{self.containers.name}-files"}}
            _mount(container, "inline-files", path, key)
        return container

    def _share(self, shared: InputField, container: Json) -> None:
        """A folder that both see. An init container fills it, since a mount hides what the image has there."""
        path, target_path = shared["path"].required(), shared["target"]["path"].required()
        if (target := self._named.get(shared["target"]["container"].text("@parent"))) is None:
            raise shared["target"]["container"].error("this Pod has no such container")
        filler = {"@self": (container, path), "@target": (target, target_path)}.get(shared["initial_contents"].text())
        mounted = next(
            (
                volume_mount
                for volume_mount in target.get("volumeMounts", ())
                if volume_mount["mountPath"] == target_path
            ),
            None,
        )
        if mounted:
            _mount(container, mounted["name"], path, mounted.get("subPath", ""))
            return
        self.volumes[volume := unused("shared", self.volumes)] = {"emptyDir": {}}
        _mount(container, volume, path)
        _mount(target, volume, target_path)
        if filler:
            command = ["sh", "-c", _FILL, filler[1]]
            self._seeds.append({"name": f"fill-{volume}", "image": filler[0]["image"], "command": command})
            _mount(self._seeds[-1], volume, "/.shared")


def _mount(container: Json, volume: str, path: str, part: str = "") -> None:
    container.setdefault("volumeMounts", []).append(present(name=volume, mountPath=path, subPath=part))
