import json

import pytest

from tests.support.manifests import claim, config_map, config_maps, definition, manifest, namespace_named, service
from tests.support.project import PRUNE, component


def test_what_leaves_the_files_is_deleted(project):
    project.deploy(config_map("a"), config_map("b"))
    assert "1 deleted" in project.deploy(config_map("a")).out
    assert project.names() == {"a"}


def test_a_copy_that_carries_our_marks_survives_a_prune_and_a_destroy_without_a_record(project, kubectl):
    project.deploy(config_map("a"), config_map("b"))
    marks = {name: project.live()["b"]["metadata"][name] for name in ("labels", "annotations")}
    kubectl("create", "-f-", stdin=json.dumps(config_map("copy") | {"metadata": {"name": "copy", **marks}}))
    project.deploy(config_map("a"))
    project.lose_record()
    project.destroy()
    assert project.names() == {"copy"}


def test_an_object_that_was_recreated_or_unlabelled_is_left_alone(project, kubectl):
    project.deploy(config_map("a"), config_map("recreated"), config_map("unlabelled"))
    kubectl("replace", "--force", "-f-", stdin=kubectl("get", "configmap/recreated", "-oyaml"))
    kubectl("label", "configmap/unlabelled", "reconciler.dev/environment-id-")
    assert project.deploy(config_map("a")).out.count("is left alone") == 2
    kubectl("get", "configmap/recreated", "configmap/unlabelled")


def test_an_object_that_another_environment_adopted_is_left_alone(project, cli, namespace, kubectl):
    project.deploy(config_map("a"), config_map("shared"))
    project.write(config_map("shared"), to="next")
    takeover = ("apply", project.root / "next", "--env=next")
    assert f"belongs to Environment {namespace}/shop" in cli(*takeover, code=2).err
    cli(*takeover, f"--adopt-from={namespace}/shop")
    project.destroy()
    kubectl("get", "configmap/shared")


def test_a_terminating_object_counts_as_pruned(project, kubectl):
    project.deploy(config_map("a"), config_map("b"))
    kubectl("patch", "configmap/b", "-p", '{"metadata": {"finalizers": ["example.com/hold"]}}')
    project.deploy(config_map("a"))
    project.diff()
    kubectl("patch", "configmap/b", "-p", '{"metadata": {"finalizers": null}}')


def test_what_may_hold_data_is_kept_until_a_destroy(project, other_namespace, group):
    kinds = "pvc,namespaces,crds"
    project.deploy(config_map("a"), claim("data"), namespace_named(other_namespace), definition(group))
    assert project.deploy(config_map("a")).out.count("it may hold data") == 3
    assert len(project.names(kinds)) == 3
    project.diff()
    project.destroy()
    assert not project.names(kinds)


def test_a_claim_is_pruned_once_it_is_annotated(project, kubectl):
    project.deploy(config_map("a"), claim("in-git", {PRUNE: "true"}), claim("by-hand"))
    project.deploy(config_map("a"))
    assert project.names("pvc") == {"by-hand"}
    kubectl("annotate", "pvc/by-hand", f"{PRUNE}=true")
    project.apply()
    assert not project.names("pvc")


def test_an_annotation_keeps_an_object_through_prune_and_destroy(project):
    marks = [{PRUNE: "false"}, {"helm.sh/resource-policy": "keep"}]
    marks.append({"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"})
    project.deploy(config_map("a"), *(config_map(f"kept-{index}", mark) for index, mark in enumerate(marks)))
    project.deploy(config_map("a"))
    project.destroy()
    assert project.names() == {"kept-0", "kept-1", "kept-2"}
    assert not project.record_secrets()


def test_with_pruning_off_an_object_stays_and_is_not_forgotten(project):
    project.deploy(config_map("a"), config_map("b"))
    project.write(config_map("a"))
    assert "pruning is off" in project.apply("--no-prune").out
    assert project.names() == {"a", "b"}
    project.destroy()
    assert not project.names()


def test_destroy_keeps_a_namespace_and_a_crd_that_hold_foreign_objects(project, kubectl, other_namespace, group):
    project.deploy(namespace_named(other_namespace), definition(group), manifest(f"{group}/v1", "Widget", "ours"))
    kubectl("create", "configmap", "theirs", "-n", other_namespace)
    kubectl("create", "-f-", stdin=json.dumps(manifest(f"{group}/v1", "Widget", "theirs")))
    said = project.destroy().out
    assert f"it still holds ConfigMap {other_namespace}/theirs" in said
    assert "it still holds Widget" in said
    assert len(project.names("namespaces,crds")) == 2
    assert not project.names(f"widgets.{group}")


def test_a_namespace_that_existed_before_is_not_ours_to_destroy(project, kubectl, other_namespace):
    kubectl("create", "namespace", other_namespace)
    project.describe(component("app"), target={"namespace": other_namespace, "createNamespace": True})
    project.deploy(config_map("a"))
    project.destroy()
    assert kubectl.json("namespace", other_namespace)["status"]["phase"] == "Active"


@pytest.mark.parametrize(("before", "after", "is_mass"), [(21, 10, True), (22, 11, False), (11, 1, False)])
def test_deleting_over_half_and_over_ten_needs_approval(project, before, after, is_mass):
    project.deploy(*config_maps(before))
    result = project.deploy(*config_maps(after), code=2 if is_mass else 0)
    assert ("--allow-mass-prune" in result.err) == is_mass
    assert len(project.names()) == (before if is_mass else after)


def test_an_empty_render_needs_its_own_flag_even_under_auto_approve(project):
    project.describe(component("app"), autoApprove=True)
    project.deploy(config_map("a"))
    project.write()
    assert "renders no objects" in project.apply("--yes", code=2).err
    assert project.names() == {"a"}
    project.apply("--allow-mass-prune")
    assert not project.names()


def test_nothing_is_pruned_while_a_component_cannot_be_rendered(project):
    project.describe(component("app"), component("other"))
    project.write(config_map("b"), to="other")
    project.deploy(config_map("a"), config_map("moving"))
    (project.root / "other/moving.yaml").write_text("kind: [")
    project.deploy(config_map("a"), code=2)
    assert project.names() == {"a", "b", "moving"}


def test_an_apply_that_stops_part_way_prunes_nothing_and_loses_track_of_nothing(project, namespace):
    port = 30000 + int(namespace[-4:], 16) % 80  # Below the ports that the server hands out itself.
    project.deploy(config_map("old"))
    refused = project.deploy(config_map("new"), service("one", port), service("two", port), code=2)
    assert "already allocated" in refused.err
    assert project.names() == {"old", "new"}
    assert len(project.names("services")) == 1
    project.deploy(config_map("old"))
    assert project.names("configmaps,services") == {"old"}


def test_deleting_half_of_a_protected_component_needs_approval(project):
    project.describe(component("app", destroyProtection=True), autoApprove=True)
    project.deploy(*config_maps(3))
    project.deploy(*config_maps(2))
    assert "half or more of the protected component app" in project.deploy(*config_maps(1), code=2).err
    assert len(project.names()) == 2


def test_a_mass_deletion_that_shows_only_in_a_later_plan_still_needs_approval(project):
    def describe(source):
        outputs = [{"name": "key", "fromObject": {"kind": "ConfigMap", "name": source, "path": "data.colour"}}]
        reader = component("reader", variables=[{"name": "KEY", "valueFrom": "app.key"}])
        project.describe(component("app", outputs=outputs), reader, autoApprove=True)

    project.write(config_map("reader", key="value"), to="reader")
    describe("map-0")
    project.deploy(*config_maps(11))
    describe("new-0")
    refused = project.deploy(*(config_map(f"new-{number}") for number in range(11)), code=2)
    assert "it deletes 11 of 12 objects" in refused.err
    assert len(project.names()) == 23


def test_a_file_that_is_mangled_past_recognition_needs_approval_and_an_emptied_one_does_not(project):
    project.deploy(config_map("a"), config_map("emptied"), config_map("mangled"))
    (project.root / "app/configmap-emptied.json").write_text("# Gone for now\n")
    project.apply()
    (project.root / "app/configmap-mangled.json").write_text('{"x": "v1", "y": "ConfigMap", "z": {"name": "mangled"}}')
    assert "app/configmap-mangled.json, which is still there but no longer reads" in project.apply(code=2).text
    assert project.names() == {"a", "mangled"}
    project.apply("--allow-mass-prune")
    assert project.names() == {"a"}


def test_a_mangled_file_needs_approval_also_under_a_new_name_or_from_another_directory(project, cli, monkeypatch):
    app, mangled = project.root / "app", '{"x": "v1", "y": "ConfigMap"}'
    project.write(*map(config_map, ("a", "b", "c", "d")))
    (app / "notes.json").write_text('{"owner": "shop"}')
    monkeypatch.chdir(project.root)
    cli("apply", "app", "--env=shop")

    monkeypatch.chdir(app)
    (app / "configmap-d.json").unlink()
    (app / "values-prod.yaml").write_text("replicas: 3")
    cli("apply", ".", "--env=shop")
    assert project.names() == {"a", "b", "c"}

    monkeypatch.chdir(project.root)
    (app / "configmap-c.json").write_text(mangled)
    assert "app/configmap-c.json, which is still there" in cli("apply", "app", "--env=shop", code=2).text
    (app / "configmap-c.json").rename(app / "renamed.json")
    assert "app/renamed.json, which is still there" in cli("apply", "app", "--env=shop", code=2).text
    assert project.names() == {"a", "b", "c"}


def test_an_object_that_moves_to_another_api_group_is_not_pruned_under_its_old_name(project, namespace):
    about = {"kind": "Pod", "name": "web", "namespace": namespace}
    facts = {"eventTime": "2026-01-05T09:30:00.000000Z", "action": "Start", "reason": "Test", "type": "Normal"}
    facts["reportingInstance"] = "one"
    project.deploy(manifest("v1", "Event", "e", involvedObject=about, reportingComponent="a.example/b", **facts))
    project.deploy(
        manifest("events.k8s.io/v1", "Event", "e", regarding=about, reportingController="a.example/b", **facts)
    )
    project.apply()
    assert project.names("events") == {"e"}
    project.destroy()
    assert not project.names("events")


def test_an_object_that_a_controller_has_taken_over_is_kept(project, kubectl):
    project.deploy(config_map("parent"), config_map("linked"), config_map("taken"))
    parent = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "parent",
        "uid": project.live()["parent"]["metadata"]["uid"],
    }
    for name in ("linked", "taken"):
        patch = {"metadata": {"ownerReferences": [parent | {"controller": name == "taken"}]}}
        kubectl("patch", "configmap", name, "--field-manager=operator", "-p", json.dumps(patch))
    assert "ConfigMap parent has taken it over" in project.deploy(config_map("parent")).text
    assert project.names() == {"parent", "taken"}
