"""What becomes of an operation's arguments, variables and versions, with no cluster."""

import subprocess

import pytest

from reconciler.api.operation import OperationSpec
from reconciler.controllers.operations import inputs, kubespray, versions
from reconciler.controllers.operations.inputs import Snapshot, steps_of
from reconciler.errors import ReconcilerError
from tests.support.operations import resource

SPEC = {"cluster": "edge", "image": "spray-job:v1", "actionType": "playbook", "action": "cluster.yml"}
RELEASE = "kubean.io/sprayRelease"


def snapshot_of(group_vars="", hosts="", **spec):
    steps = steps_of(OperationSpec.parse(SPEC | spec))
    return Snapshot(
        steps, b"", b"", b"KEY\n", inputs.read_variables(hosts, "hosts"), inputs.read_variables(group_vars, "vars"), {}
    )


@pytest.mark.parametrize(
    "text",
    [
        "-e node=node2,node3  --limit=etcd,kube_control_plane\n",
        r"""-e "{repo_list: ['http://repo.example/\$releasever/os/\$basearch']}" """,
        "-e a=1 \\\n  -e 'b=two words' -e c=\"x\"'y'z '' \\$HOME \"\\\\ \\n \\\"\"",
    ],
)
def test_arguments_are_split_as_by_a_shell(text):
    printed = subprocess.run(["sh", "-c", f"printf '%s\\0' {text}"], capture_output=True, text=True, check=True).stdout
    assert inputs.split_arguments(text, "") == printed.split("\0")[:-1]


def test_a_playbook_gets_kubeans_command_line_and_the_rest_as_data():
    hook = {"actionType": "playbook", "action": "my play.yml"}
    spec = {"action": "remove-node.yml", "extraArgs": "-e node=$NODE; * \n-v", "postHook": [hook]}
    run = kubespray.run_of(OperationSpec.parse(SPEC | spec), snapshot_of(**spec))
    steps = "\n".join(run.steps).replace("ansible-playbook", "printf '%s|'")
    common = "-i|/conf/hosts.yml|-b|--become-user|root|-e|@/conf/group_vars.yml|--private-key|/auth/ssh-privatekey|"
    assert subprocess.run(["sh", "-c", steps], capture_output=True, text=True).stdout == (
        f"{common}-e|skip_confirmation=true|/kubespray/remove-node.yml|-e|node=$NODE;|*|-v|"
        f"{common}/kubespray/my play.yml|"
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"extraArgs": "-e 'pass=hunter2"}, "spec.extraArgs: the quote at character 4 is left open"),
        ({"extraArgs": "-e '{pass: [hunter2}'"}, "spec.extraArgs:1: is not valid YAML"),
        (
            {"actionType": "shell", "extraArgs": "-v"},
            "spec.extraArgs: shell commands take none. Write them in the action",
        ),
        (
            {"preHook": [{"actionType": "shell", "action": "a.sh", "actionSource": "configmap"}]},
            "spec.preHook[0]: actionSource: configmap and actionSourceRef go together",
        ),
        (
            {"action": "a/b.yml", "actionSource": "configmap", "actionSourceRef": {"namespace": "a", "name": "b"}},
            "spec.action: should be a key of the ConfigMap, such as hello.sh",
        ),
        ({"hosts": "all:\n  pass: hunter2: x"}, "hosts:2: is not valid YAML"),
        ({"hosts": "node1 ansible_password=hunter2"}, "hosts: should be a YAML map"),
    ],
)
def test_a_slip_is_named_and_never_quoted(given, message):
    with pytest.raises(ReconcilerError) as refusal:
        snapshot_of(**given)
    assert str(refusal.value) == message


def test_passwords_are_found_wherever_they_are_given():
    found = snapshot_of(
        hosts="all: {hosts: {a: {ansible_user: admin, ansible_password: 012345, ansible_become_pass: '{{ ours }}'}}}",
        group_vars="{ours: indirect, registry_auth: [{username: ci, password: listed}], make_token: true, x: !vault y}",
        extraArgs="""-e 'db_password="two words" node=a' --extra-vars='{"api_token": "json"}'""",
    ).secrets
    assert set(found) == {"012345", "{{ ours }}", "indirect", "listed", "two words", "json", "KEY\n"}


def manifest(name, release, kube, **spec):
    components = [{"name": "kube", "versionRange": kube}, {"name": "cilium", "versionRange": []}]
    spec |= {"components": components, "docker": [{"os": "debian", "versionRange": ["20.10"]}]}
    return resource("Manifest", name, spec, labels={RELEASE: release}, annotations={"kubean.io/sprayCommit": "abc"})


MANIFESTS = [
    manifest("new", "2.31", ["1.35.4", "1.35.10"]),
    manifest("old", "master", ["v1.25.8", "v1.25.9"], kubeanVersion="v1"),
]
SETS = [resource("LocalArtifactSet", "site", {"items": [{"name": "kube", "versionRange": ["1.25.8"]}]})]
NEW = {"image": "registry.example:5000/spray-job:2.31-abc"}


@pytest.mark.parametrize(
    ("given", "objection"),
    [
        ({"group_vars": "{kube_version: 1.25.8, cilium_version: 9.9, docker_version: 20.10, other_version: 1}"}, ""),
        ({"group_vars": "kube_version: v1.35.4"} | NEW, ""),
        (
            {"group_vars": "kube_version: 1.25.8"} | NEW,
            "group_vars.yml: kube_version 1.25.8 is outside the range of the Manifest new. Use 1.35.10, 1.35.4",
        ),
        (
            {"group_vars": "kube_version: v1.25.9"},
            "group_vars.yml: kube_version v1.25.9 is in no LocalArtifactSet for the Manifest old. Use 1.25.8",
        ),
        ({"group_vars": "kube_version: 1.35.4", "image": "own:1"}, ""),
        ({"group_vars": "kube_version: 1.0.0", "image": "own:1"}, "kube_version 1.0.0 is outside"),
        ({"group_vars": "docker_version: 19.03"}, "docker_version 19.03 is outside"),
        ({"group_vars": "kube_version: '{{ wanted }}'"}, ""),
        ({"group_vars": "kube_version: 1.0.0", "extraArgs": "-e kube_version=1.25.8"}, ""),
        ({"group_vars": "kube_version: 1.0.0", "actionType": "shell"}, ""),
        ({"group_vars": "kube_version: 1.25.8", "hosts": "all: {vars: {kube_version: 1.0.0}}"}, ""),
        ({"hosts": "all: {vars: {kube_version: 1.0.0}}"}, "hosts.yml: kube_version 1.0.0"),
        (
            {"postHook": [{"actionType": "playbook", "action": "a.yml", "extraArgs": "-e'{kube_version: 1.0.0}'"}]},
            "spec.postHook[0].extraArgs: kube_version 1.0.0",
        ),
    ],
)
def test_a_version_is_held_to_the_images_manifest_and_to_what_the_site_holds(given, objection):
    operation = resource("ClusterOperation", "upgrade", SPEC | given)
    if objection:
        with pytest.raises(versions.VersionError) as refusal:
            versions.check(operation, snapshot_of(**given), MANIFESTS, SETS)
        assert objection in str(refusal.value)
    else:
        versions.check(operation, snapshot_of(**given), MANIFESTS, SETS)
