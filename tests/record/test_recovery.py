import base64
import json
import re
import subprocess

import pytest

from reconciler.errors import LockedError
from reconciler.record.ledger import Ledger
from tests.support.manifests import config_map, namespace_named
from tests.support.project import component
from tests.support.waiting import eventually


def rewrite_head(project, kubectl, change):
    name = f"reconciler-record-{project.owner.id}"
    head = json.loads(base64.b64decode(project.record_secrets()[name]["data"]["head"]))
    kubectl("patch", f"secret/{name}", "-p", json.dumps({"stringData": {"head": change(head)}}))


def test_after_a_lost_record_objects_are_found_again_and_pruned_only_with_approval(project):
    project.describe(component("app"), autoApprove=True)
    project.deploy(config_map("a"), config_map("stray"))
    project.lose_record()
    assert "the record was lost" in project.deploy(config_map("a"), code=2).err
    assert "stray" in project.diff(code=1).out
    project.apply("--allow-mass-prune")
    assert project.names() == {"a"}


def test_what_was_found_again_still_needs_approval_once_a_new_record_exists(project):
    project.deploy(config_map("a"), config_map("stray"))
    project.lose_record()
    project.write(config_map("a"))
    project.apply("--no-prune")
    assert project.record_secrets()
    assert "the record was lost" in project.apply(code=2).err
    assert project.names() == {"a", "stray"}


def test_a_created_namespace_is_still_ours_after_a_lost_record(project, other_namespace):
    project.describe(component("app"), target={"namespace": other_namespace, "createNamespace": True})
    project.deploy(config_map("a"))
    project.lose_record()
    project.apply()
    assert project.names("namespaces") == {other_namespace}
    project.destroy()
    assert not project.names("namespaces")


@pytest.mark.parametrize("damage", ["missing chunk", "wrong chunk", "not json", "[]", '{"version": 1}'])
def test_a_damaged_record_changes_nothing_and_its_advice_works(project, kubectl, damage):
    project.deploy(config_map("a"))
    chunks = [secret for secret in project.record_secrets().values() if "chunk" in secret["data"]]
    if damage == "missing chunk":
        kubectl("delete", "secret", chunks[0]["metadata"]["name"])
    elif damage == "wrong chunk":
        kubectl("replace", "--force", "-f-", stdin=json.dumps(chunks[0] | {"data": chunks[1]["data"]}))
    else:
        rewrite_head(project, kubectl, lambda _: damage)
    versions = project.versions()
    advice = re.search("run: kubectl (.*)", project.deploy(config_map("a", key="new"), code=2).err)[1]
    project.destroy(code=2)
    assert project.versions() == versions
    kubectl(*advice.split())
    project.apply()
    project.diff()


def test_a_record_of_a_newer_release_is_not_touched(project, kubectl):
    project.deploy(config_map("a"))
    rewrite_head(project, kubectl, lambda head: json.dumps(head | {"version": 99}))
    refusal = project.destroy(code=2).err
    assert "newer release" in refusal
    assert "kubectl delete" not in refusal


def test_a_writer_that_read_an_older_record_is_refused_before_its_first_change(project):
    project.deploy(config_map("a"))
    store = project.store()
    ledger = Ledger(store, store.load())
    project.deploy(config_map("a"), config_map("b"))
    with pytest.raises(LockedError):
        ledger.before_write()
    assert len(project.store().load().objects) == 2


def test_a_killed_apply_holds_the_lock_until_it_lapses_and_loses_track_of_nothing(project, kubectl):
    def replaced(value):
        return config_map("slow", {"reconciler.dev/replace": "true"}, key=value) | {"immutable": True}

    # The finalizer holds the process in the middle of a stage, waiting to re-create this object.
    project.deploy(config_map("a"), replaced("first"))
    kubectl("patch", "configmap/slow", "-p", '{"metadata": {"finalizers": ["example.com/hold"]}}')
    project.write(config_map("a"), replaced("second"), config_map("half-way"))
    with subprocess.Popen(project.command("apply")) as process:
        try:
            eventually(lambda: project.names() == {"a", "half-way"})
        finally:
            process.kill()
    store = project.store()
    with pytest.raises(LockedError, match=f"process {process.pid}"):
        Ledger(store, store.load()).before_write()
    kubectl("patch", "configmap/slow", "-p", '{"metadata": {"finalizers": null}}')
    assert "is locked by" in project.deploy(config_map("a")).err
    assert project.names() == {"a"}


def test_a_declared_namespace_can_hold_the_record_and_goes_with_it(project, kubectl, crds, other_namespace):
    project.write(namespace_named(other_namespace), config_map("a"))
    project.apply("-n", other_namespace)
    project.diff("-n", other_namespace)
    project.destroy("-n", other_namespace)
    eventually(lambda: not kubectl("get", "namespace", other_namespace, "--ignore-not-found"), 120, longest_pause=1)


def test_a_namespace_is_kept_while_its_record_is_needed(project, kubectl, namespace, other_namespace):
    project.write(namespace_named(other_namespace))
    project.write(config_map("db", namespace=namespace), to="db")
    project.describe(component("app"), component("db", destroyProtection=True))
    project.apply("-n", other_namespace)
    assert "it holds the record" in project.destroy("-n", other_namespace).out
    assert kubectl.json("namespace", other_namespace)["status"]["phase"] == "Active"


def test_a_namespace_that_holds_another_record_is_kept(project, cli, kubectl, crds, namespace, other_namespace):
    project.deploy(namespace_named(other_namespace))
    project.write(config_map("b"), to="next")
    cli("apply", project.root / "next", "--env=next", "-n", other_namespace, "--target-namespace", namespace)
    kubectl("delete", "changelogs", "--all", "-n", other_namespace)  # They would keep it too.
    assert "it still holds Secret" in project.destroy().out
    assert project.names("namespaces") == {other_namespace}


def test_a_new_record_also_knows_the_objects_of_components_that_were_skipped(project):
    project.describe(component("app"), component("other"))
    project.write(config_map("b"), to="other")
    project.deploy(config_map("a"))
    project.lose_record()
    project.apply("--only=app")
    project.destroy()
    assert not project.names()
