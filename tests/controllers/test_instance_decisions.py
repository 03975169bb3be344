"""What the owner loop decides for a template instance, one reconcile at a time."""

import pytest

from reconciler.api.names import API_VERSION
from reconciler.kube.client import CONFIG_MAPS, SECRETS
from reconciler.kube.templates import INSTANCES, TEMPLATES
from reconciler.runtime.controller import DONE
from tests.support.manifests import config_map, manifest
from tests.support.owners import SteppedOwner
from tests.support.waiting import eventually


@pytest.fixture
def app(crds, control_plane, namespace, tmp_path):
    with SteppedOwner(control_plane, namespace, tmp_path, INSTANCES) as owner:
        yield owner
        owner.admin.delete(TEMPLATES, "", namespace)


def publish(app):
    name = app.owner.namespace
    resources = {"manifests": [config_map("settings", colour="blue")]}
    app.admin.create(TEMPLATES, manifest(API_VERSION, "Template", name, resources=resources, allowedNamespaces={}))


def test_one_whose_template_is_missing_backs_off_and_no_finalizer_holds_it(app, namespace):
    app.create(template=namespace, sync=True)
    assert app.sync().after == pytest.approx(1)
    assert app.reconcile().reason("Ready") == "MissingReference"
    assert app.delete().body is None


def test_one_that_is_deleted_takes_its_objects_and_its_record_along(app, namespace):
    publish(app)
    app.create(template=namespace, sync=True).reconcile()
    assert app.delete().body and app.sync() == DONE
    assert (app.body, app.admin.get(CONFIG_MAPS, namespace, "settings")) == (None, None)
    assert not list(app.admin.objects(SECRETS, namespace))


def test_a_tenants_record_is_healed_only_once_its_template_is_known_to_allow_it(app, namespace, colour):
    publish(app)
    app.create(template=namespace, sync=True).reconcile()
    colour("red")
    app.restart()
    app.hear().check()
    assert (app.reason("Drifted"), colour()) == ("DriftDetected", "red")
    app.reconcile()
    assert colour() == "blue"

    # A spec that asks for the same objects needs no new pass, but another Template does.
    colour("red")
    app.patch(suspendReason="none")
    eventually(lambda: app.check() and colour() == "blue")
    app.patch(template="another").sync()
    app.patch(template=namespace)
    assert not app.state.gate.allows("heal")


def test_a_template_that_was_withdrawn_while_the_spec_was_invalid_is_not_healed(app, namespace):
    publish(app)
    app.create(template=namespace, sync=True).reconcile()
    app.patch(parameters=[{"name": "twice", "value": "1"}] * 2)
    app.admin.patch(TEMPLATES, "", namespace, b'{"allowedNamespaces": null}')
    assert app.reconcile().reason("Ready") == "InvalidInput"
    app.admin.delete(CONFIG_MAPS, namespace, "settings")
    eventually(lambda: app.state.tracker.is_dirty)
    app.patch(parameters=None).check()
    assert app.admin.get(CONFIG_MAPS, namespace, "settings") is None
