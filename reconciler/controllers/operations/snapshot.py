"""An operation's inputs as they are at its start. They travel with the run, so a later edit does not reach it."""

import base64
import re
from dataclasses import dataclass, field
from typing import Self

from reconciler.api.cluster import ClusterSpec, NamespacedRef
from reconciler.api.objects import Json
from reconciler.api.operation import Action, OperationSpec
from reconciler.controllers.operations import arguments, variables
from reconciler.errors import InvalidInputError, MissingReferenceError, did_you_mean
from reconciler.kube.client import CLUSTERS, CONFIG_MAPS, SECRETS, Client
from reconciler.kube.discovery import Resource

HOSTS, GROUP_VARS, KEY = "hosts.yml", "group_vars.yml", "ssh-privatekey"
_CONFIG_MAP_KEY = re.compile(r"(?!\.\.?$)[-._a-zA-Z0-9]+")


@dataclass(frozen=True)
class OperationStep:
    """The action, or one of its hooks."""

    place: str
    """Such as `spec.preHook[0]`."""
    action: Action
    words: list[str] = field(repr=False)
    extra_vars: list[Json] = field(repr=False)

    @classmethod
    def of(cls, place: str, action: Action) -> Self:
        from_config_map = action.action_source == "configmap"
        if from_config_map != (action.action_source_ref is not None):
            raise InvalidInputError("actionSource: configmap and actionSourceRef go together", place=place)
        if from_config_map and not _CONFIG_MAP_KEY.fullmatch(action.action):
            raise InvalidInputError("should be a key of the ConfigMap, such as hello.sh", place=f"{place}.action")
        if action.action_type == "shell" and action.extra_args.strip() and not from_config_map:
            raise InvalidInputError("shell commands take none. Write them in the action", place=f"{place}.extraArgs")
        words = arguments.split(action.extra_args, f"{place}.extraArgs")
        is_playbook = action.action_type == "playbook"
        return cls(place, action, words, variables.of_arguments(words, f"{place}.extraArgs") if is_playbook else [])


def steps_of(spec: OperationSpec) -> list[OperationStep]:
    return [
        *(OperationStep.of(f"spec.preHook[{number}]", hook) for number, hook in enumerate(spec.pre_hook)),
        OperationStep.of("spec", spec),
        *(OperationStep.of(f"spec.postHook[{number}]", hook) for number, hook in enumerate(spec.post_hook)),
    ]


@dataclass(frozen=True, repr=False)
class Snapshot:
    steps: list[OperationStep]
    hosts: bytes
    group_vars: bytes
    key: bytes | None
    inventory: Json
    variables: Json
    scripts: dict[str, bytes]
    """The actions that come from ConfigMaps, by their steps' places."""

    @classmethod
    def take(cls, cluster: Client, spec: OperationSpec) -> Self:
        steps = steps_of(spec)
        body = cluster.get(CLUSTERS, "", spec.cluster)
        if body is None:
            raise MissingReferenceError(f"there is no Cluster {spec.cluster}")
        refs = ClusterSpec.parse(body["spec"], place=f"Cluster {spec.cluster}")
        if refs.hosts_conf_ref is None:
            raise MissingReferenceError(f"the Cluster {spec.cluster} has no hostsConfRef")
        hosts = _entry(cluster, CONFIG_MAPS, refs.hosts_conf_ref, HOSTS)
        inventory = _parsed(hosts, refs.hosts_conf_ref, HOSTS)
        group_vars = _entry(cluster, CONFIG_MAPS, refs.vars_conf_ref, GROUP_VARS) if refs.vars_conf_ref else b""
        values = _parsed(group_vars, refs.vars_conf_ref, GROUP_VARS) if refs.vars_conf_ref else {}
        # ssh takes a key without its last newline for a damaged one.
        key = _entry(cluster, SECRETS, refs.ssh_auth_ref, KEY).rstrip() + b"\n" if refs.ssh_auth_ref else None
        scripts = {
            step.place: _entry(cluster, CONFIG_MAPS, step.action.action_source_ref, step.action.action)
            for step in steps
            if step.action.action_source_ref
        }
        # Ansible refuses an empty file of variables.
        return cls(steps, hosts, group_vars if values else b"{}\n", key, inventory, values, scripts)

    @property
    def secrets(self) -> tuple[str, ...]:
        found = variables.secrets_in([self.inventory, self.variables, *(step.extra_vars for step in self.steps)])
        return tuple(sorted(found | ({self.key.decode(errors="replace")} if self.key else set())))


def _entry(cluster: Client, resource: Resource, ref: NamespacedRef, key: str) -> bytes:
    body, name = cluster.get(resource, ref.namespace, ref.name), f"{resource.kind} {ref.namespace}/{ref.name}"
    if body is None:
        raise MissingReferenceError(f"there is no {name}")
    text, encoded = (body.get("data"), body.get("binaryData")) if resource == CONFIG_MAPS else (None, body.get("data"))
    entries = {entry_key: value.encode() for entry_key, value in (text or {}).items()}
    entries |= {entry_key: base64.b64decode(value) for entry_key, value in (encoded or {}).items()}
    if key not in entries:
        raise MissingReferenceError(f"the {name} has no key {key}.{did_you_mean(key, entries)}")
    return bytes(entries[key])


def _parsed(data: bytes, ref: NamespacedRef, key: str) -> Json:
    place = f"ConfigMap {ref.namespace}/{ref.name}: {key}"
    tree = variables.read(data.decode(errors="replace"), place)
    for name, value in variables.settings_in(tree):
        if value.startswith("VAULT;"):
            message = f"{name} is encrypted for Kubean's operator, whose key we lack. Use sshAuthRef"
            raise InvalidInputError(message, place=place)
    return tree
