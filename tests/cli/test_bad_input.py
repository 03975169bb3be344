"""Each gives one message, and changes nothing."""

import json
import socket
from pathlib import Path

import pytest
import yaml

from reconciler.cli.selection import resources_in
from reconciler.errors import InvalidInputError
from tests.support.caps import capped
from tests.support.manifests import config_map, manifest
from tests.support.project import component


@pytest.fixture
def refusal(project):
    """The one message of an apply that would otherwise change one object and prune another."""
    project.deploy(config_map("a"), config_map("b"))
    project.write(config_map("a", key="new"))
    versions = project.versions()

    def refusal(*flags):
        [message] = project.apply(*flags, code=2).text.splitlines()
        assert project.versions() == versions
        return message

    return refusal


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: [", ["app/bad.yaml:"]),
        (manifest("apps/v1", "Deploymnet", "web"), ["app/bad.yaml", "Did you mean Deployment?"]),
        (config_map("c") | {"dtaa": {}}, ["app/bad.yaml", "dtaa"]),
        (config_map("a"), ["app/bad.yaml", "app/configmap-a.json"]),
        (config_map("c", namespace="no-such-namespace"), ["no-such-namespace does not exist"]),
        (config_map("c", {"reconciler.dev/wave": "first"}), ["app/bad.yaml", "whole number"]),
        (config_map("c", {"reconciler.dev/prune": "no"}), ["app/bad.yaml", "true, false"]),
        (config_map("c", {"helm.sh/hook": "post-upgrade"}) | {"dtaa": {}}, ["app/bad.yaml", "dtaa"]),
    ],
    ids=["yaml", "kind", "field", "duplicate", "namespace", "wave", "prune", "hook"],
)
def test_a_bad_manifest(project, refusal, text, words):
    (project.root / "app/bad.yaml").write_text(text if isinstance(text, str) else json.dumps(text))
    message = refusal()
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"path": "nowhere"}, "nowhere"),
        ({"dependson": []}, "spec.components[0].dependson"),
        ({"wait": "soon"}, "spec.components[0].wait"),
        ({"timeout": "5 minutes"}, "spec.components[0].timeout"),
        ({"variables": [{"name": "X", "valueFrom": "app.host"}]}, "app.exported.host"),
        ({"decryption": {"secretRef": {"name": "keys"}}}, "keys does not exist"),
    ],
    ids=["path", "field", "type", "duration", "output", "secret"],
)
def test_a_bad_component(project, refusal, fields, words):
    project.describe(component("app", **fields))
    assert words in refusal()


@pytest.fixture
def kubeconfig(control_plane, tmp_path):
    def changed(user=None, **cluster):
        config = yaml.safe_load(control_plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= cluster
        config["users"][0]["user"] |= user or {}
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        return f"--kubeconfig={tmp_path / 'kubeconfig'}"

    return changed


def test_refused_credentials(refusal, kubeconfig):
    assert "credentials" in refusal(kubeconfig({"token": "wrong"}))


def test_a_missing_permission(refusal, kubeconfig, kubectl):
    kubectl.service_account("reader", {"secrets,configmaps": "get,list"})
    assert "cannot patch" in refusal(kubeconfig({"token": kubectl("create", "token", "reader").strip()}))


def test_an_unreachable_cluster(refusal, kubeconfig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert address in refusal(kubeconfig(server=f"https://{address}"))


def test_an_lfs_pointer_in_a_folder_matters_only_if_the_environment_is_not_found(project, cli):
    project.write(config_map("a"))
    project.file.with_name("other.yaml").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
    )
    arguments = "render", project.root, "-f", project.file.parent
    assert "name: a" in cli(*arguments).out
    assert "other.yaml:1: this is a Git LFS pointer" in cli(*arguments, "--env=other", code=2).err


def names_or_error(*filenames):
    def read(filename):
        try:
            return [manifest.body["metadata"]["name"] for manifest in resources_in(Path(filename))]
        except InvalidInputError as error:
            return str(error)

    return list(map(read, filenames))


def test_a_huge_file_is_not_read_whole(project):
    dump = project.file.with_name("dump.json")
    with dump.open("wb") as file:
        file.truncate(100 << 30)
    in_folder, named = capped(names_or_error, dump.parent, dump, mib=400)
    assert in_folder == ["shop"]
    assert "dump.json: the file is larger than the limit of 64 MiB" in named


def test_with_a_local_path_an_absolute_one_may_name_a_folder_of_this_machine(project, cli, tmp_path):
    project.write(config_map("a"))
    (elsewhere := tmp_path / "elsewhere").mkdir()
    app, source = str(project.root / "app"), {"repo": "https://git.example/shop.git"}
    for components, start in (
        ([component("app", path=app)], "deploy"),
        ([component("app")], str(project.root)),
        ([], app),
    ):
        project.describe(*components, source=source | {"path": start})
        assert "name: a" in cli("render", elsewhere, "-f", project.file).out

    (elsewhere / app.lstrip("/")).mkdir(parents=True)
    assert "which the daemon would read" in cli("render", elsewhere, "-f", project.file, code=2).err


def test_a_leading_slash_is_the_repositorys_root_unless_it_could_be_source_path(project, cli, repo):
    repo.commit(
        {
            "shop-deploy/shop-app/a.json": json.dumps(config_map("inner")),
            "shop-app/a.json": json.dumps(config_map("outer")),
        }
    )

    def render(start, *components, code=0):
        project.describe(*components, source={"repo": repo.url, "path": start})
        from_git = cli("render", "-f", project.file, code=code).text
        assert cli("render", repo.path, "-f", project.file, code=code).text == from_git
        return from_git

    assert "name: outer" in render("/shop-app")
    assert "name: outer" in render("/", component("shop-app", path="/shop-app/"))
    assert "name: inner" in render("/shop-deploy", component("shop-app"))
    advice = "Write shop-app for the one in shop-deploy, or ../shop-app for the one at the repository's root."
    assert advice in render("shop-deploy", component("shop-app", path="/shop-app"), code=2)
    project.describe(source={"repo": repo.url, "path": "/../shop-app"})
    assert "../shop-app: this path leads outside the repository" in cli("render", "-f", project.file, code=2).err
