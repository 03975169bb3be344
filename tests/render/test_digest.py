import pytest

from reconciler.render.prepare import prepare
from tests.support.manifests import config_map_yaml
from tests.support.rendering import Tree, variables

FILES = {
    "app/a.yaml": config_map_yaml("a", "{key: '{{ env.vars.USED }}'}"),
    "built/kustomization.yaml": "resources: [../app/a.yaml]",
    "patch.yaml": config_map_yaml("a"),
}


@pytest.mark.parametrize("path", ["app", "app/a.yaml", "built"])
def test_the_digest_depends_on_neither_the_location_nor_other_files(tree, tmp_path, path):
    moved = Tree(tmp_path / "else/where").write(FILES).write({"other/b.yaml": "b", "app/README.md": "text"})
    (tmp_path / "link").symlink_to(moved.root)
    assert tree.write(FILES).digest(path) == moved.digest(path) == Tree(tmp_path / "link").digest(path)


@pytest.mark.parametrize(
    "change", [{"app/a.yaml": ""}, {"app/sub/b.yaml": ""}, {"patch.yaml": ""}, {".reconcilerignore": "a.yaml"}]
)
def test_the_digest_follows_the_files(tree, change):
    patches = [{"path": "../patch.yaml"}]
    before = tree.write(FILES).digest(patches=patches)
    assert tree.write(change).digest(patches=patches) != before


@pytest.mark.parametrize(
    "settings",
    [
        {"images": [{"name": "a", "newImage": "b"}]},
        {"hosts": [{"ingress": "a", "host": "b"}]},
        {"patches": [{"patch": "a: b"}]},
        {"age_keys": ("key",)},
        {"scope": variables()},
    ],
)
def test_the_digest_follows_the_settings(tree, settings):
    assert tree.write(FILES).digest(**settings) != tree.digest()


def test_the_digest_follows_only_the_variables_in_use(tree):
    before = tree.write(FILES).digest(scope=variables(USED="a", OTHER="a"))
    assert tree.digest(scope=variables(USED="a", OTHER="b")) == before
    assert tree.digest(scope=variables(USED="b", OTHER="a")) != before


def test_a_render_gives_the_files_that_its_digest_describes(tree):
    prepared = prepare(tree.write(FILES).request())
    tree.write({"app/a.yaml": config_map_yaml("later")})
    assert [found.body["metadata"]["name"] for found in prepared.run().manifests] == ["a"]
