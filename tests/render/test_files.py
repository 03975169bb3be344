import os

import pytest

from reconciler.render import limits
from reconciler.render.prepare import input_type, prepare
from tests.support.age_keys import AgeKey
from tests.support.manifests import config_map_yaml
from tests.support.rendering import SECRET_TEXT

SECRET = f"apiVersion: v1\nkind: Secret\nmetadata:\n  name: keys\nstringData:\n  key: {SECRET_TEXT}\n"


def test_a_folder_is_read_recursively_in_order(tree):
    as_json = '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}'
    tree.write(
        {
            "app/z.YML": config_map_yaml("z"),
            "app/b ü/c.json": as_json,
            "app/a.yaml": config_map_yaml("a").encode("utf-16"),
        }
    )
    tree.write({"app/README.md": "text", "app/empty.yaml": "# none", "app/.git/x.yaml": "{", "app/._a.yaml": b"\0\5"})
    assert list(tree.origins().values()) == ["app/a.yaml:1", "app/b ü/c.json:1", "app/z.YML:1"]
    assert tree.render().notes == ()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".github/workflows/ci.yml", "on: push\nrun: {{ broken"),
        (".gitlab-ci.yml", "test:\n  script: !reference [.setup, script]"),
        (".drone.yml", "kind: pipeline\nname: default\nsteps: []"),
        ("docker-compose.yml", "version: '3'\nservices: {}"),
        ("package.json", '{"name": "a", "version": "1.0.0", "appVersion": "2"}'),
        ("tsconfig.json", '{\n// strict\n"compilerOptions": {} /* a: b: c */\n"a": 1}'),
        ("values.yaml", "kind: Deployment\nreplicaCount: 1"),
        ("values-prod.yaml", "image: {{ .Image }}"),
        ("datasources.yaml", "apiVersion: 1\ndatasources: []"),
        ("patch.json", '[{"op": "remove", "path": "/a"}]'),
        ("skaffold.yaml", "apiVersion: skaffold/v4beta6\nkind: Config\nmetadata: {name: a}"),
        ("cluster.yaml", "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster"),
        ("kubeconfig.yaml", "apiVersion: v1\nkind: Config\nclusters: []"),
    ],
)
def test_a_tools_settings_are_skipped_with_a_note(tree, name, content):
    rendered = tree.write({"app/a.yaml": config_map_yaml("a"), f"app/{name}": content}).render()
    assert len(rendered.manifests) == 1
    assert [note.partition(", ")[0] for note in rendered.notes] == [f"app/{name.partition('/')[0]}: skipped"]


@pytest.mark.parametrize("name", ["web.yaml", "values.yaml"])
@pytest.mark.parametrize(
    "content",
    [
        SECRET.replace("kind", "Kind"),
        SECRET.replace("kind", "type"),
        SECRET.replace("apiVersion", "apiVerison"),
        SECRET.replace("apiVersion", "piVersion").replace("kind", "knd").replace("metadata", "metdata"),
        SECRET.partition("Secret\n")[2],
        SECRET.replace(": ", ":"),
        SECRET.replace("  key", "\tkey"),
        SECRET + "---\nstray: text\n",
        f"<<<<<<< HEAD\n{SECRET}=======\n>>>>>>> main\n",
        "apiVersion: v1\n",
        '[{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}]',
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
        pytest.param(SECRET.replace("  key", "\tkey").encode("utf-16"), id="utf-16"),
    ],
)
def test_what_may_be_a_damaged_manifest_is_never_skipped(tree, name, content):
    assert tree.write({f"app/{name}": content}).error().startswith(f"app/{name}:")


def test_every_damaged_file_is_reported_at_once(tree):
    lines = tree.write({"app/a.yaml": "a: [", "app/b.yaml": "b: ["}).error().splitlines()
    assert [line.partition(":")[0] for line in lines] == ["app/a.yaml", "app/b.yaml"]


def test_a_file_that_is_named_is_never_skipped(tree):
    assert "apiVersion is missing" in tree.write({"values.yaml": "replicas: 1"}).error("values.yaml")


def test_ignore_files_count_above_in_and_below_the_folder(tree):
    names = ["a", "a.draft", "old/b", "sub/c", "sub/d.draft", "top", "sub/top"]
    tree.write({f"apps/app/{name}.yaml": config_map_yaml(name) for name in names})
    tree.write({".reconcilerignore": "*.draft.yaml\r\n", "apps/app/.reconcilerignore": "\ufeffold/\n/top.yaml"})
    tree.write({"apps/app/sub/.reconcilerignore": "!d.draft.yaml\nc.*"})
    assert list(tree.objects("apps/app")) == ["a", "sub/d.draft", "sub/top"]


def test_a_folder_that_its_parent_ignores_still_renders_when_it_is_named(tree):
    tree.write(
        {".reconcilerignore": "apps/", "root.yaml": config_map_yaml("root"), "apps/app/a.yaml": config_map_yaml("a")}
    )
    assert (list(tree.objects(".")), list(tree.objects("apps/app"))) == (["root"], ["a"])


def test_a_bad_ignore_pattern_names_its_line(tree):
    assert tree.write({"app/.reconcilerignore": "a\nb\\"}).error().startswith("app/.reconcilerignore:2: ")


def test_symlinks_are_followed_once_and_loops_end(tree):
    tree.write(
        {
            "app/a.yaml": config_map_yaml("a"),
            "shared/b.yaml": config_map_yaml("b"),
            "other.yaml": config_map_yaml("other"),
        }
    )
    for link, target in {"self": ".", "up": "..", "shared": "../shared", "same.yaml": "a.yaml"}.items():
        (tree.root / "app" / link).symlink_to(target)
    assert [str(found.origin) for found in tree.render().manifests] == ["app/a.yaml:1", "app/shared/b.yaml:1"]


@pytest.mark.parametrize(("link", "target"), [("a.yaml", "outside/a.yaml"), ("folder", "outside")])
def test_a_symlink_cannot_leave_the_repository(tree, tmp_path, link, target):
    tree.write({"app/b.yaml": config_map_yaml("b"), "../outside/a.yaml": SECRET})
    (tree.root / "app" / link).symlink_to(tmp_path / target)
    assert tree.error() == f"app/{link}: this path leads outside the repository"
    assert tree.error("../outside") == "../outside: this path leads outside the repository"


@pytest.mark.parametrize("target", ["gone.yaml", "a.yaml"])
def test_a_broken_symlink_is_an_error(tree, target):
    (tree.write({"app/b.yaml": ""}).root / "app/a.yaml").symlink_to(target)
    assert tree.error() == "app/a.yaml: this symlink leads nowhere"


def test_a_neighbour_whose_name_starts_like_the_repositorys_is_outside(tree):
    tree.write({"../checkout-other/a.yaml": SECRET})
    assert tree.error("../checkout-other").endswith("outside the repository")


def test_a_pipe_is_refused_rather_than_read(tree):
    os.mkfifo(tree.write({"app/b.yaml": ""}).root / "app/a.yaml")
    assert tree.error() == "app/a.yaml: this is not a regular file"


def test_a_missing_path_offers_the_nearest(tree):
    tree.write({"deploy/prod/a.yaml": ""})
    assert tree.error("deplyo/prod") == "deplyo/prod: no such file or folder. Did you mean deploy/prod?"


@pytest.mark.parametrize(("limit", "message"), [("INPUT_BYTES", "input passes"), ("FOLDER_ENTRIES", "folder passes")])
def test_too_much_input_is_refused(tree, monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 2)
    assert message in tree.write({f"app/{name}.yaml": "#" for name in "abc"}).error()


def test_a_kustomization_inside_a_folder_is_built(tree):
    tree.write(
        {
            "app/a.yaml": config_map_yaml("a"),
            "app/base/b.yaml": config_map_yaml("b"),
            "app/patch.yaml": config_map_yaml("b"),
        }
    )
    tree.write({"app/base/kustomization.yaml": "resources: [b.yaml]"})
    tree.write(
        {"app/prod/kustomization.yaml": "resources: [../base]\nnamePrefix: x-\npatches: [{path: ../patch.yaml}]"}
    )
    assert list(tree.objects()) == ["a", "x-b"]


def test_two_overlays_inside_a_folder_are_refused_with_advice(tree):
    tree.write({f"app/{name}/kustomization.yaml": "resources: [../base]" for name in ("dev", "prod")})
    assert "Point the path at one" in tree.write({"app/base/kustomization.yaml": "resources: []"}).error()


def test_a_chart_inside_a_folder_is_refused_with_advice(tree):
    assert tree.write({"app/db/Chart.yaml": "name: db"}).error().startswith("app/db: this is a Helm chart")


def test_the_type_is_detected(tree):
    tree.write({"plain/a.yaml": "", "built/kustomization.yml": "", "chart/Chart.yaml": ""})
    paths = ["plain", "plain/a.yaml", "built", "built/kustomization.yml", "chart", "chart/Chart.yaml"]
    assert [input_type(tree.request(path)) for path in paths] == [
        *["files"] * 2,
        *["kustomization"] * 2,
        *["chart"] * 2,
    ]
    assert input_type(tree.request("absent", helm={"repo": "oci://registry.example", "chart": "db"})) == "chart"


def test_the_masker_learns_every_secret(tree):
    request = tree.write({"app/a.yaml": SECRET}).request()
    prepare(request).run()
    assert request.masker.text(f"saw {SECRET_TEXT}") == "saw ***"


def test_an_encrypted_file_is_decrypted_or_refused(tree):
    key = AgeKey()
    tree.write({"app/a.yaml": key.encrypt(SECRET)})
    rendered = tree.render(age_keys=(key.text,))
    assert rendered.manifests[0].body["stringData"] == {"key": SECRET_TEXT}
    assert SECRET_TEXT in rendered.secrets
    assert tree.error().startswith("app/a.yaml: is encrypted with SOPS")


def test_an_encrypted_object_inside_a_list_is_refused(tree):
    encrypted = AgeKey().encrypt(SECRET, "--encrypted-regex", "^stringData$").replace("\n", "\n  ")
    assert "encrypted with SOPS" in tree.write({"app/a.yaml": f"kind: List\nitems:\n- {encrypted}"}).error()
