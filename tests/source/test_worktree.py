from pathlib import Path

import pytest

from reconciler.errors import InvalidInputError, RefNotFoundError
from reconciler.source.git.worktree import export, revision, toplevel


def test_export_gives_the_whole_repository_at_a_ref_and_cleans_up(repo, monkeypatch):
    repo.commit({"base/a.yaml": "old", "prod/b.yaml": "old"})
    repo.commit({"base/a.yaml": "new", "prod/b.yaml": "new"})
    monkeypatch.chdir(repo.path / "base")
    with export(Path("../prod"), "HEAD~1") as (root, prod):
        assert prod == root / "prod"
        assert [(prod / name).read_text() for name in ("b.yaml", "../base/a.yaml")] == ["old", "old"]
    assert not root.parent.exists()


def test_a_path_may_be_absent_on_either_side(repo):
    old = repo.commit({"gone/a.yaml": "a"})
    repo.git("rm", "-r", "gone")
    repo.commit({"new/a.yaml": "a"})
    with export(repo.path / "new", old) as (_, new), export(repo.path / "gone/a.yaml", old) as (_, gone):
        assert (new.exists(), gone.exists()) == (False, True)


def test_a_branch_that_only_the_remote_has_is_suggested(repo):
    repo.git("update-ref", "refs/remotes/origin/dev", repo.commit())
    with pytest.raises(RefNotFoundError, match=r"Did you mean origin/dev\?"), export(repo.path, "dev"):
        pass


@pytest.mark.parametrize("ref", ["", "--all", "main..HEAD", "^main"])
def test_export_takes_one_commit_and_no_option(repo, ref):
    repo.commit()
    with pytest.raises(InvalidInputError, match="is not valid"), export(repo.path, ref):
        pass


def test_outside_a_repository_there_is_nothing(tmp_path):
    assert (toplevel(tmp_path), revision(tmp_path)) == (None, None)
    with pytest.raises(InvalidInputError, match="not in a Git repository"), export(tmp_path, "main"):
        pass


def test_toplevel_is_found_from_a_file_a_link_and_a_linked_worktree(repo, tmp_path):
    repo.commit({"deploy/a.yaml": "a"})
    (tmp_path / "link").symlink_to(repo.path / "deploy")
    repo.git("worktree", "add", str(tmp_path / "linked"))
    assert toplevel(repo.path / "deploy/a.yaml") == toplevel(tmp_path / "link") == repo.path
    assert toplevel(tmp_path / "linked/deploy") == tmp_path / "linked"


@pytest.mark.parametrize("changed", ["[p]rod/a.yaml", "[p]rod/untracked.yaml"])
def test_a_revision_is_dirty_only_for_changes_under_its_path(repo, changed):
    sha = repo.commit({"[p]rod/a.yaml": "a", "prod/a.yaml": "a"})
    (repo.path / "prod/a.yaml").write_text("elsewhere")
    assert revision(repo.path / "[p]rod") == sha
    (repo.path / changed).write_text("changed")
    assert revision(repo.path / "[p]rod") == revision(repo.path) == f"{sha}-dirty"


def test_a_repository_with_no_commit_has_no_revision(repo):
    assert revision(repo.path) is None
