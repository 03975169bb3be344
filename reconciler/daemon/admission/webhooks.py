"""Which writes an API server is to show us: the `webhooks` of a ValidatingWebhookConfiguration."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlsplit

import orjson

from reconciler.api.admission import KUBERNETES_USERS
from reconciler.api.names import CLI_FIELD_MANAGER, ENVIRONMENT_LABEL, FIELD_MANAGER, GROUP
from reconciler.api.objects import NAMESPACE, Json, ObjectKey, digest
from reconciler.kube.client import APPROVALS, EVENTS, WINDOW_OVERRIDES
from reconciler.kube.discovery import Resource

PROBE_LABEL = f"{GROUP}/admission-probe"

_WRITES = ["CREATE", "UPDATE", "DELETE"]
_NAMESPACE_LABEL = "kubernetes.io/metadata.name"
_NAMESPACE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SERVICE_HOST = re.compile(r"([^.]+)\.([^.]+)\.svc")
# CEL takes 100,000 characters in an expression, and etcd 1.5 MB in an object.
_LONGEST_LIST, _MOST_LISTS, _LONGEST_NAME = 60_000, 12, 400
# The request of a Namespace has that as its namespace too, and one that deletes a collection has no name.
_NAME_OF_REQUEST = (
    "request.resource.resource + '/' + request.?namespace.orValue('') + '/' + "
    "(oldObject == null ? object : oldObject).metadata.name"
)
# A watch does not show who took an object out of its sight. Unheard, Kubernetes would pass for a user who was refused.
_DELETES = "object == null"
_DELETES_OR_UNLABELS = f"{_DELETES} || !('{ENVIRONMENT_LABEL}' in object.metadata.?labels.orValue({{}}))"


@dataclass
class Coverage:
    """What the owners of one shard have in one cluster."""

    accounts: set[str] = field(default_factory=set)
    """The users that the daemon writes as."""
    owner_ids: set[str] = field(default_factory=set)
    labelled: set[Resource] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    named: defaultdict[tuple[Resource, str], set[ObjectKey]] = field(default_factory=lambda: defaultdict(set))
    """By resource and subresource, what no label can select: a Scale has none, nor has an observed object."""

    def add(self, owner_id: str, resource: Resource, keys: Collection[ObjectKey], unlabelled: set[ObjectKey]) -> None:
        self.namespaces.update(key.name if key.group_kind == NAMESPACE else key.namespace for key in keys)
        if len(unlabelled) < len(keys):
            self.owner_ids.add(owner_id)
            self.labelled.add(resource)
        if unlabelled:
            self.named[resource, ""] |= unlabelled
        if resource.has_scale:
            self.named[resource, "scale"].update(keys)


def service_of(url: str) -> Json | None:
    """A managed control plane has neither the cluster's DNS nor a route to its Pods, but it can call a Service."""
    parts = urlsplit(url)
    found = _SERVICE_HOST.fullmatch(parts.hostname or "")
    return {"name": found[1], "namespace": found[2], "port": parts.port or 443, "path": parts.path} if found else None


def for_objects(coverage: Coverage) -> list[Json]:
    ids, namespaces = sorted(coverage.owner_ids), _in_namespaces(coverage.namespaces)
    by_others = partial(_by_others, coverage.accounts, (FIELD_MANAGER, CLI_FIELD_MANAGER))
    webhooks = []
    if ids:
        # The selector is held against the old object too, so an edit that removes the label is seen.
        rules = [_rule(resource) for resource in sorted(coverage.labelled, key=Resource.path)]
        ours = _selector(ENVIRONMENT_LABEL, "In", ids)
        webhooks.append(_webhook("labelled", rules, namespaces, ours, by_others(_DELETES_OR_UNLABELS)))
    others = _selector(ENVIRONMENT_LABEL, "NotIn", ids) if ids else {}
    for number, (rules, names) in zip(range(_MOST_LISTS), _name_lists(coverage), strict=False):
        listed = {"listed": f"{_NAME_OF_REQUEST} in {names}"}
        webhooks.append(_webhook(f"named-{number}", rules, namespaces, others, listed | by_others(_DELETES)))
    return webhooks


def for_owners(kinds: Iterable[Resource], namespaces: Collection[str], username: str) -> Json:
    """Our own resources, so that the change log can say who approved or suspended."""
    rules = [*map(_rule, kinds), *(_rule(kind, operations=["CREATE"]) for kind in (APPROVALS, WINDOW_OVERRIDES))]
    selector = _in_namespaces(namespaces) if namespaces else {}
    return _webhook("owners", rules, selector, {}, _by_others({username}, (FIELD_MANAGER,), _DELETES))


def addressed(webhooks: Sequence[Json], url: str, ca_bundle: str, probe_namespace: str) -> tuple[list[Json], str]:
    """With one more, for the probe, and the value of the label by which a probe selects just this version of them."""
    service, version = service_of(url), digest(webhooks, url, ca_bundle)[:32]
    client = ({"service": service} if service else {"url": url}) | {"caBundle": ca_bundle}
    probes = {"matchLabels": {PROBE_LABEL: version}}
    probe = _webhook("probe", [_rule(EVENTS, operations=["CREATE"])], _in_namespaces([probe_namespace]), probes, {})
    return [webhook | {"clientConfig": client} for webhook in (*webhooks, probe)], version


def _webhook(name: str, rules: list[Json], namespaces: Json, objects: Json, conditions: dict[str, str]) -> Json:
    return {
        "name": f"{name}.{GROUP}",
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Ignore",
        "timeoutSeconds": 1,
        "sideEffects": "NoneOnDryRun",
        # An object comes in the version that we watch, whichever the writer used.
        "matchPolicy": "Equivalent",
        "rules": rules,
        "namespaceSelector": namespaces,
        "objectSelector": objects,
        "matchConditions": [{"name": name, "expression": expression} for name, expression in conditions.items()],
    }


def _rule(resource: Resource, subresource: str = "", operations: list[str] = _WRITES) -> Json:
    group, _, version = resource.api_version.rpartition("/")
    plural = f"{resource.plural}/{subresource}" if subresource else resource.plural
    return {"apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": operations}


def _by_others(accounts: Collection[str], managers: Collection[str], vanishes: str) -> dict[str, str]:
    """A person may share a login with the daemon. Only we name our field manager, or delete with preconditions."""
    users = _list(accounts)
    is_our_login = f"request.userInfo.username in {users}"
    if len(users) > _LONGEST_LIST:
        is_our_login = "request.userInfo.username.startsWith('system:serviceaccount:')"
    is_our_way = (
        f"has(request.options.fieldManager) ? request.options.fieldManager in {_list(managers)} "
        ": has(request.options.preconditions)"
    )
    return {
        "not-kubernetes": f"!request.userInfo.username.matches('{KUBERNETES_USERS}') || {vanishes}",
        "not-reconciler": f"!({is_our_login} && ({is_our_way}))",
    }


def _name_lists(coverage: Coverage) -> Iterator[tuple[list[Json], str]]:
    """Scales come apart, and first. A labelled Deployment's name must select only its Scale."""
    for wanted in ("scale", ""):
        rules: dict[Resource, Json] = {}
        names, length = list[str](), 0
        resources = (resource for resource, subresource in coverage.named if subresource == wanted)
        for resource in sorted(resources, key=Resource.path):
            for key in sorted(coverage.named[resource, wanted]):
                name = f"{resource.plural}/{key.name if key.group_kind == NAMESPACE else key.namespace}/{key.name}"
                if len(name) > _LONGEST_NAME or not name.isprintable():
                    continue
                if resource not in rules:
                    rules[resource] = _rule(resource, wanted)
                names.append(name)
                if (length := length + len(orjson.dumps(name)) + 1) > _LONGEST_LIST:
                    yield list(rules.values()), _list(names)
                    rules, names, length = {}, [], 0
        if names:
            yield list(rules.values()), _list(names)


def _in_namespaces(names: Iterable[str]) -> Json:
    """A record may hold any name, and one that the server refuses would cost every owner its webhook."""
    valid = sorted(filter(_NAMESPACE_NAME.fullmatch, names))
    return _selector(_NAMESPACE_LABEL, "In" if valid else "DoesNotExist", valid)


def _selector(label: str, operator: str, values: list[str]) -> Json:
    return {"matchExpressions": [{"key": label, "operator": operator, "values": values}]}


def _list(words: Iterable[str]) -> str:
    """JSON's escapes are CEL's too."""
    return orjson.dumps(sorted(words)).decode()
