import pytest

from reconciler.errors import InvalidInputError, SourceError
from reconciler.source import folders
from reconciler.source.git import worktree
from reconciler.source.git.kind import branching


def test_a_change_is_put_down_to_the_last_commit_that_touched_what_was_read(repo):
    def attributed_commit(since, *read):
        head = repo.git("rev-parse", "HEAD")
        change = worktree.last_change(repo.path, head, since, {str(repo.path / path) for path in read})
        return change and change.subject

    first = repo.commit({"shop/a.yaml": "1", "shop/b.yaml": "1", "base/c.yaml": "1", "chart/t/d.yaml": "1"}, "all")
    for subject, files in {
        "delete": {"shop/b.yaml": None},
        "base": {"base/c.yaml": "2"},
        "chart": {"chart/t/d.yaml": "2"},
        "readme": {"shop/README.md": "1", "other/a.yaml": "1"},
    }.items():
        repo.commit(files, subject)
    assert attributed_commit(first, "shop", "shop/a.yaml") == "delete"
    assert attributed_commit(first, "shop", "shop/a.yaml", "base/c.yaml") == "base"
    assert attributed_commit(first, "chart") == "chart"
    assert attributed_commit(first, "shop/a.yaml") is None
    assert attributed_commit(None, "shop/a.yaml") == attributed_commit("0" * 40, "shop/a.yaml") == "all"


def test_a_branch_is_compared_with_where_it_left_its_target(repo, resolve, cache):
    start = repo.commit({"a.yaml": "1"})
    repo.commit({"b.yaml": "1"})
    repo.git("switch", "--create", "feature", start)
    repo.commit({"c.yaml": "1"})
    repo.git("switch", "--orphan", "unrelated")
    repo.commit({"d.yaml": "1"})
    main, feature, unrelated = (resolve(repo.url, ref) for ref in ("main", "feature", "unrelated"))

    base, paths = branching(main, feature)
    assert (base.revision, paths) == (start, ("c.yaml",))
    with pytest.raises(InvalidInputError, match="shares no history"):
        branching(main, unrelated)
    folders.remove(next(cache.glob("repos/*/current/objects/pack")))
    with pytest.raises(SourceError):  # Unlike the last, this can pass.
        branching(main, feature)


@pytest.mark.parametrize("message", ["One line", "Two  \n lines\n\nA body", "Größe"])
def test_a_pinned_commit_has_the_subject_that_git_shows(repo, resolve, message, monkeypatch):
    repo.commit()
    repo.git("commit", "--allow-empty", "--cleanup=verbatim", "--message", message)
    sha, subject = repo.git("rev-parse", "HEAD"), repo.git("log", "-1", "--format=%s")
    repo.commit()
    monkeypatch.setenv("GIT_DIR", "elsewhere")
    assert resolve(repo.url, sha).subject == subject
