"""A new kind of owner takes one class and one row, as CONTRIBUTING.md says."""

from functools import partial

from reconciler.api.environment import Drift, EnvironmentSpec
from reconciler.api.model import Model
from reconciler.api.objects import Origin
from reconciler.controllers.kinds import OWNER_KINDS
from reconciler.controllers.owner.kind import OwnerKind, Rendering
from reconciler.controllers.owner.resource import ParsedSpec
from reconciler.engine.desired import DesiredComponent, DesiredState
from reconciler.engine.passes import ComponentPlanner
from reconciler.engine.templates.settings import instance_context
from reconciler.kube.client import CONFIG_MAPS
from reconciler.kube.discovery import Resource
from reconciler.plan.model import Declared
from reconciler.plan.tracking import labelled
from reconciler.record.model import Release, Traits
from tests.support.manifests import config_map, definition
from tests.support.owners import SteppedOwner
from tests.support.waiting import eventually


class WidgetSpec(Model):
    colour: str


class WidgetKind(OwnerKind):
    """It owns one ConfigMap."""

    def parse_spec(self, live, skip_unknown):
        return ParsedSpec(WidgetSpec.parse(live["spec"]), EnvironmentSpec(auto_approve=True, drift=Drift(mode="heal")))

    def leaves_objects(self, resource):
        return False

    def context(self, attempt):
        state, services = self.state, self.services
        parts = {"masker": state.masker, "memory": state.memory, "check_halt": partial(state.gate.check, "apply")}
        return instance_context(state.owner, attempt.spec, services.cluster, services.settings.cache_dir, **parts)

    def render(self, attempt, context, record):
        desired, _ = self.observe(attempt, context)
        return Rendering(ComponentPlanner(desired), desired)

    def observe(self, attempt, context):
        if attempt.spec.teardown:
            return DesiredState({"main": DesiredComponent("main", "destroy", Traits(), True, 60)}), None
        colour = attempt.resource.own_spec.colour
        body = labelled(config_map("settings", namespace=context.owner.namespace, colour=colour), context.owner, "main")
        release = Release("main", colour, colour, (Declared.of(body, "main", Origin("widget")),))
        return DesiredState({"main": DesiredComponent("main", "apply", Traits(), True, 60, release=release)}), None


def test_a_new_kind_is_applied_healed_reported_and_destroyed(
    crds, control_plane, kubectl, namespace, tmp_path, monkeypatch, colour
):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    crd = definition(f"{namespace}.example.com", spec=free, status=free)
    crd["spec"]["versions"][0]["subresources"] = {"status": {}}
    kubectl("create", "-f-", stdin=crd)
    kubectl("wait", "--for=condition=Established", "crd", crd["metadata"]["name"])
    widgets = Resource(f"{namespace}.example.com/v1", "Widget", "widgets", True)
    monkeypatch.setitem(OWNER_KINDS, widgets, WidgetKind)
    with SteppedOwner(control_plane, namespace, tmp_path, widgets) as app:
        assert (app.create(colour="blue").reconcile().reason("Synced"), colour()) == ("Applied", "blue")
        colour("red")
        eventually(lambda: app.check() and colour() == "blue")
        app.delete().sync()
        assert (app.body, app.admin.get(CONFIG_MAPS, namespace, "settings")) == (None, None)
    kubectl("delete", "crd", crd["metadata"]["name"], "--wait=false")
