from reconciler.source import worktree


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
