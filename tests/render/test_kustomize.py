import base64
import subprocess

import pytest

from reconciler.errors import RenderError
from reconciler.render.manifests import manifests_in
from tests.support.age_keys import AgeKey
from tests.support.git_servers import HttpGitServer
from tests.support.manifests import config_map_yaml, deployment_yaml
from tests.support.rendering import SECRET_TEXT

REPLICAS = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 3}\n"
BUILTIN = "apiVersion: builtin\nkind: PatchTransformer\nmetadata: {name: a}\ntarget: {kind: Deployment}\npath: %s\n"
SHOP = {
    "base/kustomization.yaml": "resources: [all.yaml]\nconfigMapGenerator: [{name: made, files: [a.txt, b=a.txt]}]",
    "base/all.yaml": config_map_yaml("plain", "{a: 'on', b: no}") + "---\n" + deployment_yaml(),
    "base/a.txt": "text",
    "extra/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [c.json]",
    "extra/c.json": '{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "c", "annotations": {"port": 80}}}',
    "app/kustomization.yaml": """\
namePrefix: x-
resources: [../base]
components: [../extra]
patches: [{path: replicas.yaml}]
secretGenerator: [{name: keys, envs: [keys.env]}]
transformers: [pause.yaml, plugins]
""",
    "app/replicas.yaml": REPLICAS,
    "app/keys.env": "KEY=value\n",
    "app/pause.yaml": BUILTIN % "pause.json",
    "app/pause.json": '[{"op": "add", "path": "/spec/paused", "value": true}]',
    "app/plugins/kustomization.yaml": "resources: [history.yaml]",
    "app/plugins/history.yaml": BUILTIN.replace("name: a", "name: b") % "history.json",
    "app/history.json": '[{"op": "add", "path": "/spec/revisionHistoryLimit", "value": 2}]',
}


def kustomize_build(folder):
    built = subprocess.run(["kustomize", "build", folder], capture_output=True, check=True, timeout=60).stdout
    return [manifest.body for manifest in manifests_in(built, "built")]


@pytest.mark.parametrize("addition", ["", "buildMetadata: [originAnnotations]"])
def test_the_result_is_what_kustomize_builds(tree, addition):
    tree.write(SHOP).write({"app/kustomization.yaml": SHOP["app/kustomization.yaml"] + addition})
    assert list(tree.objects().values()) == kustomize_build(tree.root / "app")


def test_each_object_names_the_file_that_it_came_from(tree):
    assert {name.split("-")[1]: origin for name, origin in tree.write(SHOP).origins().items()} == {
        "plain": "base/all.yaml:1",
        "web": "base/all.yaml:7",
        "made": "base/kustomization.yaml",
        "c": "extra/c.json",
        "keys": "app/kustomization.yaml",
    }


@pytest.mark.parametrize("name", SHOP)
def test_the_digest_covers_every_file_that_is_read(tree, name):
    before = tree.write(SHOP).digest()
    assert tree.write({name: SHOP[name] + "\n"}).digest() != before


def test_files_may_lie_above_the_kustomization_or_behind_a_symlink(tree):
    tree.write(
        {"app/kustomization.yaml": "resources: [../a.yaml, link]", "a.yaml": config_map_yaml("a").encode("utf-16")}
    )
    tree.write({"deep/base/kustomization.yaml": "resources: [../b.yaml]", "deep/b.yaml": config_map_yaml("b")})
    (tree.root / "app/link").symlink_to("../deep/base")
    assert tree.origins() == {"a": "a.yaml:1", "b": "deep/b.yaml:1"}


@pytest.mark.parametrize(
    "kustomization",
    [
        "resources: [../../outside]",
        "Resources: [../../outside]",
        "bases: [OUTSIDE]",
        "components: [link]",
        "resources: [link/a.yaml]",
        "patches: [{path: OUTSIDE/a.yaml}]",
        "secretGenerator: [{name: a, files: [key=link/a.yaml]}]",
        "configMapGenerator: [{name: a, envs: [../../outside/a.yaml]}]",
        "transformers: ['{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: link/a.yaml}']",
    ],
)
def test_nothing_outside_the_repository_is_read(tree, tmp_path, kustomization):
    tree.write({"../outside/kustomization.yaml": "resources: [a.yaml]", "../outside/a.yaml": config_map_yaml("a")})
    tree.write({"app/kustomization.yaml": kustomization.replace("OUTSIDE", str(tmp_path / "outside"))})
    (tree.root / "app/link").symlink_to(tmp_path / "outside")
    assert tree.error().endswith("this path leads outside the repository")


@pytest.mark.parametrize(
    ("kustomization", "expected"),
    [
        ("resources:\n- web.yaml\n- wbe.yaml", ":3: app/wbe.yaml: no such file or folder. Did you mean app/web.yaml?"),
        ("resources: [.]", ":1: . leads back to this kustomization"),
        ("resources: [..]", ":1: .. has no kustomization.yaml"),
        ("resources: ['file:///absent/repo']", ":1: a remote base must be a public https://"),
        ("resources: ['git@git.invalid:a/b.git']", ":1: a remote base must be a public https://"),
        ("resources: ['https://git.invalid/../../a']", ":1: a remote base may neither hold .."),
        ("resourcez: [web.yaml]", ": unknown field resourcez"),
        ("", ": a kustomization must be one map"),
        ("commonLabels: {a: 1}", ": commonLabels holds a number where string belongs"),
        ("helmCharts: [{name: a}]", ": helmCharts is off"),
        ("generators: ['{apiVersion: a.example/v1, kind: Own}']", ": only kustomize's built-in"),
        ("secretGenerator: [{name: a, literals: [SECRET]}]", ": a generator's literal is not of the form key=value"),
        ("secretGenerator: [{name: a, behavior: merge, literals: [a=SECRET]}]", ": a generator is to merge into"),
        ("resources: [web.yaml]\npatches: [{patch: 'a: SECRET'}]", ": a patch is neither an object"),
        ("patches: [{path: web.yaml}]", ": a patch matches no object: there is no Deployment web"),
        ("resources: [web.yaml]\nsortOptions: {order: SECRET}", ": kustomize failed: "),
    ],
)
def test_a_flawed_kustomization_gives_one_line_without_its_content(tree, kustomization, expected):
    tree.write(
        {"app/kustomization.yaml": kustomization.replace("SECRET", SECRET_TEXT), "app/web.yaml": deployment_yaml()}
    )
    message = tree.error()
    assert message.startswith(f"app/kustomization.yaml{expected}")
    assert "\n" not in message


def test_a_flaw_in_a_base_names_the_base(tree):
    tree.write({"app/kustomization.yaml": "resources: [../base]", "base/kustomization.yaml": "resourcez: []"})
    assert tree.error() == "base/kustomization.yaml: unknown field resourcez"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("  name", "\tname", "4: a tab"),
        ("kind", "knid", "2: kind is missing"),
        ("apiVersion", "apiversion", "1: apiVersion is missing"),
        ("name", "nmae", "4: metadata.name is missing"),
    ],
)
def test_a_damaged_resource_names_its_file_and_line(tree, old, new, expected):
    damaged = config_map_yaml("a", f"{{key: {SECRET_TEXT}}}").replace(old, new)
    tree.write({"app/kustomization.yaml": "resources: [a.yaml]", "app/a.yaml": damaged})
    assert tree.error().startswith(f"app/a.yaml:{expected}")


def test_two_objects_of_one_identity_name_both_files(tree):
    tree.write({"app/kustomization.yaml": "resources: [../base, b.yaml]", "app/b.yaml": config_map_yaml("a.b")})
    tree.write({"base/kustomization.yaml": "resources: [a.yaml]", "base/a.yaml": config_map_yaml("a.b")})
    assert tree.error().endswith("ConfigMap a.b is declared twice: in base/a.yaml:1 and app/b.yaml:1")


def test_encrypted_resources_patches_and_sources_are_decrypted_in_a_copy(tree):
    key = AgeKey()
    kustomization = "resources: [web.yaml]\npatches: [{path: p.yaml}]\nsecretGenerator: [{name: a, envs: [a.env]}]"
    encrypted = {
        "app/web.yaml": key.encrypt(deployment_yaml()),
        "app/p.yaml": key.encrypt(REPLICAS),
        "app/a.env": key.encrypt(f"KEY={SECRET_TEXT}\n", form="dotenv"),
    }
    rendered = tree.write({"app/kustomization.yaml": kustomization, **encrypted}).render(age_keys=(key.text,))
    secret, web = (manifest.body for manifest in rendered.manifests)
    assert secret["data"] == {"KEY": base64.b64encode(SECRET_TEXT.encode()).decode()}
    assert web["spec"]["replicas"] == 3
    assert SECRET_TEXT in rendered.secrets
    assert {name: (tree.root / name).read_text() for name in encrypted} == encrypted


def test_a_remote_base_that_moves_changes_the_digest(tree, repo):
    first = repo.commit({"base/kustomization.yaml": "resources: [a.yaml]", "base/a.yaml": config_map_yaml("old")})
    with HttpGitServer(repo, tls=False, private=False) as server:
        tree.write({"app/kustomization.yaml": f"resources: ['{server.url}//base?ref=main']"})
        tree.write({"pinned/kustomization.yaml": f"resources: ['{server.url}//base?ref={first}']"})
        before = tree.digest()
        assert tree.digest() == before
        repo.commit({"base/a.yaml": config_map_yaml("new")})
        assert tree.digest() != before
        assert tree.origins() == {"new": f"{server.url}//base/a.yaml"}
    assert tree.digest("pinned")
    with pytest.raises(RenderError, match="a remote base cannot be fetched"):
        tree.digest()


def test_a_remote_base_cannot_name_a_local_repository(tree, repo):
    repo.commit({"a/kustomization.yaml": f"resources: ['{repo.url}//b']", "b/kustomization.yaml": "resources: []"})
    with HttpGitServer(repo, tls=False, private=False) as server:
        tree.write({"app/kustomization.yaml": f"resources: ['{server.url}//a?ref=main']"})
        assert "transport 'file' not allowed" in tree.error()
