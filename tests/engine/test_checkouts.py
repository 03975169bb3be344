"""When a pass reads a repository's files, and when it believes them."""

import time
from dataclasses import replace

import pytest

from reconciler.api.environment import EnvironmentSpec
from reconciler.api.objects import Owner
from reconciler.engine.context import Context
from reconciler.engine.files import Files
from reconciler.engine.goal import goal_of
from reconciler.errors import SourceError
from reconciler.record.model import Record
from reconciler.source import folders, trees
from reconciler.source.repositories import Repositories
from tests.support.manifests import config_map


@pytest.fixture
def repositories(tmp_path):
    return Repositories(tmp_path / "cache", allow_local=True)


@pytest.fixture
def aim(repo, repositories, tmp_path):
    """What one environment makes of the repository as it is now."""
    spec = EnvironmentSpec.parse({"source": {"repo": repo.url, "path": "app"}})
    context = Context(Owner("Environment", "shop", "app"), spec, spec.all_components, None, tmp_path)

    def fetch_and_render(*applied):
        objects = {one.key: one for release in applied for one in release.objects}
        record = Record(objects=objects, releases={release.component: release for release in applied})
        return goal_of(replace(context, files=Files(lambda: repositories, time.monotonic())), record).aims["main"]

    return fetch_and_render


def test_a_poll_that_finds_the_same_commit_checks_nothing_out(repo, aim, tmp_path):
    repo.commit({"app/a.json": config_map("a")})
    first = aim().release
    folders.remove(tmp_path / "cache/trees")
    assert aim(first).release is first
    assert not (tmp_path / "cache/trees").exists()


@pytest.mark.parametrize(
    ("damage", "was_named"),
    [
        (lambda root: (root / "app/new/new.json").unlink(), "main"),
        (lambda root: (root / "app/a.json").write_text(""), "main"),
        (lambda root: (root / "shared/b.json").write_text(""), "main"),
        (lambda root: (root / "shared/b.json").write_text(""), "former"),
    ],
    ids=["a new file", "a file's content", "a linked file", "a linked file of a renamed component"],
)
def test_what_a_trusted_checkout_loses_has_not_left_git(repo, repositories, aim, monkeypatch, damage, was_named):
    monkeypatch.setattr(trees, "_LARGE", 0)
    monkeypatch.setattr(trees, "_SHARE_SPENT_WALKING", 1e-9)
    repo.commit({"app/a.json": config_map("a"), "shared/b.json": config_map("b")})
    (repo.path / "app/b.json").symlink_to("../shared/b.json")
    repo.commit()
    applied = aim().release
    renamed = tuple(replace(one, component=was_named) for one in applied.objects)
    applied = replace(applied, component=was_named, objects=renamed)
    repo.commit({"app/new/new.json": config_map("new")})
    commit = repositories.resolve(repo.url, "HEAD", None, fetched_since=time.monotonic())
    with repositories.checkout(commit), repositories.checkout(commit) as root:
        for path in root.rglob("*"):
            path.chmod(0o755)
        damage(root)

    assert isinstance(aim(applied).error, SourceError)
    assert sorted(one.key.name for one in aim(applied).release.objects) == ["a", "b", "new"]
