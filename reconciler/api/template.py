"""The Template resource, and the instances that keep one true in namespaces."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from reconciler.api.cluster import NamespacedRef
from reconciler.api.environment import Drift, DriftMode, Snooze, SyncRequest
from reconciler.api.model import Model, Text
from reconciler.api.notify import NotifyTarget
from reconciler.api.selector import Selector
from reconciler.api.status import EnvironmentStatus

TEMPLATE, INSTANCE, CLUSTER_INSTANCE = "Template", "TemplateInstance", "ClusterTemplateInstance"


class TemplateParameter(Model):
    """A value for `${NAME}` or `${{NAME}}`."""

    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")]
    """Its name."""
    value: str = ""
    """Its default."""
    required: bool = False
    """Every instance has to pass a value that is not empty."""
    validation: str = ""
    """A regular expression, in RE2's syntax, that the value has to match. Anchor it with `^` and `$`."""

    @field_validator("name")
    @classmethod
    def _is_not_built_in(cls, name: str) -> str:
        if name in ("namespace", "tenant") or name.startswith("namespace."):
            raise ValueError(f"{name} is built in")
        return name


class SecretKey(Model):
    """One value of a Secret."""

    name: Text
    """The Secret."""
    key: Text
    """The key."""
    namespace: Text | None = None
    """The default is the daemon's namespace."""


class ChartRepository(Model):
    """A chart in a repository or a registry."""

    name: Text
    """The chart's name."""
    repo_url: Text
    """A chart repository (`https://`) or a registry (`oci://`), where it may end in the chart's name."""
    version: Text | None = None
    """A version or a range such as `15.x`. The default is the newest."""
    username: SecretKey | None = None
    """For a private repository."""
    password: SecretKey | None = None
    """For a private repository."""
    ca: SecretKey | None = None
    """The certificate of a private authority."""
    plain_http: bool = False
    """Reach an OCI registry without TLS."""


class TemplateChart(Model):
    """Where a chart is."""

    repository: ChartRepository
    """Its repository."""


class SetValue(Model):
    """One value, as for `helm --set`."""

    name: Text
    """Its path, such as `image.tag` or `hosts[0].name`."""
    value: str
    """Whole numbers, `true`, `false`, `null` and `{a,b}` are parsed. All else is text."""
    force_string: bool = False
    """Always text, as for `--set-string`."""


class TemplateHelm(Model):
    """A chart, rendered for each namespace."""

    chart: TemplateChart
    """Where it is."""
    release_name: Text | None = None
    """The default is the Template's name."""
    values: str = ""
    """The text of a values file."""
    set_values: list[SetValue] = Field(default_factory=list)
    """Values that win over `values`."""


class ResourceMappings(Model):
    """What is copied into each namespace, under the same name."""

    secrets: list[NamespacedRef] = Field(default_factory=list)
    """Secrets."""
    config_maps: list[NamespacedRef] = Field(default_factory=list)
    """ConfigMaps."""


class TemplateResources(Model):
    """What each namespace gets. The sources may be combined."""

    manifests: list[dict[str, Any]] = Field(default_factory=list)
    """Objects."""
    helm: TemplateHelm | None = None
    """A chart."""
    resource_mappings: ResourceMappings | None = None
    """Copies of Secrets and ConfigMaps."""


class Template(Model):
    """Objects with parameters, for instances to put into namespaces."""

    parameters: list[TemplateParameter] = Field(default_factory=list)
    """What an instance may pass."""
    resources: TemplateResources = Field(default_factory=TemplateResources)
    """What each namespace gets."""
    allowed_namespaces: Selector | None = None
    """The namespaces that may hold a TemplateInstance of it. The default is all, or none with `resourceMappings`."""

    @field_validator("parameters")
    @classmethod
    def _have_distinct_names(cls, parameters: list[TemplateParameter]) -> list[TemplateParameter]:
        _refuse_repeats([parameter.name for parameter in parameters])
        return parameters


class InstanceParameter(Model):
    """A value for one of the Template's parameters."""

    name: Text
    """Its name."""
    value: str = ""
    """Its value."""


class InstanceDrift(Drift):
    """What counts as drift, and what is done about it."""

    mode: DriftMode = "heal"
    """`heal` undoes it, `alert` only reports it, and `observe` compares with the Template and never applies."""


class InstanceRequests(Model):
    """What `reconciler sync` and `snooze` write."""

    sync: SyncRequest | None = None
    """The latest sync request."""
    snoozes: list[Snooze] = Field(default_factory=list)
    """Snoozes. Those that have ended do nothing."""


class InstanceSpec(Model):
    """Puts a Template's objects into the instance's own namespace."""

    template: Text
    """The Template's name."""
    parameters: list[InstanceParameter] = Field(default_factory=list)
    """Values that win over the Template's defaults."""
    sync: bool = False
    """Follow the Template and heal drift. Otherwise each namespace is filled once and then left alone."""
    drift: InstanceDrift = Field(default_factory=InstanceDrift)
    """What counts as drift, and what is done about it."""
    notify: list[NotifyTarget] = Field(default_factory=list)
    """Who hears of drift, plans and failures. A ClusterTemplateInstance's Secrets are in the daemon's namespace."""
    suspend: bool = False
    """Stop applies, heals and prunes. Detection goes on."""
    suspend_reason: str | None = None
    """Why, for whoever reads the status."""
    requests: InstanceRequests = Field(default_factory=InstanceRequests)
    """Requests from the CLI."""

    def selects(self, labels: Mapping[str, str]) -> bool:
        return True

    @field_validator("parameters")
    @classmethod
    def _have_distinct_names(cls, parameters: list[InstanceParameter]) -> list[InstanceParameter]:
        _refuse_repeats([parameter.name for parameter in parameters])
        return parameters


class ClusterInstanceSpec(InstanceSpec):
    """Puts a Template's objects into every namespace that matches."""

    selector: Selector
    """The namespaces. It may not be empty."""

    def selects(self, labels: Mapping[str, str]) -> bool:
        return self.selector.matches(labels)

    @model_validator(mode="after")
    def _selects_by_something(self) -> Self:
        if not (self.selector.match_labels or self.selector.match_expressions):
            raise ValueError(
                "the selector is empty. To pick every namespace, give it the expression "
                "{key: kubernetes.io/metadata.name, operator: Exists}"
            )
        return self


class InstanceHolder(Model):
    """Reads a resource's `spec`, so that the paths in errors start there."""

    spec: InstanceSpec


class ClusterInstanceHolder(InstanceHolder):
    spec: ClusterInstanceSpec


class NamespaceCounts(Model):
    """How the instance's namespaces stand."""

    matched: int = 0
    """Those that it is for."""
    deployed: int = 0
    """Those that have been given all their objects."""
    drifted: int = 0
    """Those with an object that is no longer what was applied."""
    failed: int = 0
    """Those that could not be brought up to date, and keep what they have."""


class NamespaceFailure(Model):
    """Why a namespace failed."""

    namespace: str
    """The namespace."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, for a person."""


class InstanceStatus(EnvironmentStatus):
    """What the daemon last saw and did."""

    namespaces: NamespaceCounts = Field(default_factory=NamespaceCounts)
    """How its namespaces stand."""
    failures: list[NamespaceFailure] = Field(default_factory=list)
    """The first namespaces that failed."""
    daemon_namespace: str | None = None
    """Where its record is, and the Approvals of a ClusterTemplateInstance."""


def instance_spec_of(body: dict[str, Any], *, place: str = "") -> InstanceSpec:
    holder = ClusterInstanceHolder if body["kind"] == CLUSTER_INSTANCE else InstanceHolder
    return holder.parse({"spec": body.get("spec")}, place=place).spec


def template_of(body: dict[str, Any], *, place: str = "") -> Template:
    fields = {name: value for name, value in body.items() if name not in ("apiVersion", "kind", "metadata")}
    return Template.parse(fields, place=place)


def _refuse_repeats(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} parameters are named {name}")
