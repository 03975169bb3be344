"""What an API group that does not answer holds is unknown, never absent."""

import json

import pytest

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.names import COMPONENT_LABEL, ENVIRONMENT_LABEL
from reconciler.engine.context import Context
from reconciler.engine.desired import DesiredState
from reconciler.engine.orphans import with_strays
from reconciler.engine.targets import Location
from reconciler.errors import ClusterError
from reconciler.record.model import Record
from tests.support.api_groups import unanswering
from tests.support.daemon import cluster_of
from tests.support.manifests import config_map, definition, manifest, namespace_named
from tests.support.project import PRUNE


@pytest.fixture
def widget(kubectl, group):
    kubectl("create", "-f-", stdin=json.dumps(definition(group)))
    kubectl("wait", "--for=condition=Established", "--timeout=120s", f"crd/widgets.{group}")
    return lambda name: manifest(f"{group}/v1", "Widget", name, size=1)


def test_nothing_is_pruned_or_forgotten_until_the_group_answers(project, kubectl, group, widget):
    project.deploy(config_map("a"), config_map("b"), widget("declared"), widget("leaving"))
    with unanswering(kubectl, group):
        assert "does not answer" in project.deploy(config_map("a"), widget("declared"), code=2).err
        assert "does not answer" in project.deploy(config_map("a"), code=2).err
        assert project.names() == {"a", "b"}
    project.deploy(config_map("a"), widget("declared"))
    assert project.names(f"configmaps,widgets.{group}") == {"a", "declared"}


def test_a_lost_record_is_completed_once_the_group_answers(project, kubectl, group, widget):
    project.deploy(config_map("a"), widget("stray"))
    project.lose_record()
    with unanswering(kubectl, group):
        assert f"The API {group} does not answer" in project.deploy(config_map("a"), config_map("b")).text
        assert project.names() == {"a", "b"}
    assert "the record was lost" in project.apply(code=2).err
    assert "does not answer" not in project.apply("--allow-mass-prune").text
    assert project.names(f"configmaps,widgets.{group}") == {"a", "b"}
    assert not project.store().load().unsearched


def test_what_a_script_labelled_is_found_once_the_group_answers(project, kubectl, group, widget, tmp_path):
    def found():
        return [body["metadata"]["name"] for body in project.store().load().runs["job"].objects.found]

    kubectl("create", "-f-", stdin=json.dumps(widget("made")))
    kubectl("label", f"widgets.{group}", "made", f"{ENVIRONMENT_LABEL}={project.owner.id}", f"{COMPONENT_LABEL}=job")
    project.write()
    project.describe({"name": "job", "type": "script", "deploy": ["true"], "destroy": [f"touch {tmp_path}/undone"]})
    with unanswering(kubectl, group):
        assert f"the API {group}/v1 does not answer" in project.apply().text
        assert found() == []
    assert "does not answer" not in project.apply().text
    assert found() == ["made"]
    with unanswering(kubectl, group):
        project.destroy()
    assert (tmp_path / "undone").exists()


def test_a_teardown_without_a_record_waits_for_a_group_that_is_known_to_hold_objects(project, kubectl, group, widget):
    cluster = cluster_of(kubectl.kubeconfig)
    project.deploy(widget("a"))
    cluster.discovery.catalogue(max_age=0)
    context = Context(
        project.owner, EnvironmentSpec.parse({"teardown": True}), [], None, location=Location(cluster, project.owner)
    )
    with unanswering(kubectl, group):
        cluster.discovery.catalogue(max_age=0)
        with pytest.raises(ClusterError, match=f"the API {group} does not answer"):
            with_strays(context, DesiredState({}), Record())
        with pytest.raises(ClusterError, match="does not answer"):
            cluster.discovery.find_any_version(group, "Gadget")


@pytest.mark.usefixtures("widget")
def test_a_namespace_is_kept_while_a_group_cannot_say_what_it_holds(project, kubectl, group, other_namespace):
    project.deploy(config_map("a"), namespace_named(other_namespace, {PRUNE: "true"}))
    with unanswering(kubectl, group):
        assert f"what it holds is unknown: the API {group}/v1 does not answer" in project.deploy(config_map("a")).out
        assert project.names("namespaces") == {other_namespace}
    project.apply()
    assert not project.names("namespaces")
