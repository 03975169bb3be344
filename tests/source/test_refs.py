import pytest

from reconciler.errors import InvalidInputError, RefNotFoundError
from reconciler.source.repositories import Repositories


def test_every_kind_of_ref_leads_to_its_commit(repo, repositories):
    old = repo.commit(message="Füge den Shop hinzu\n\nThe body.")
    repo.git("branch", "release/1")
    repo.git("tag", "light")
    repo.git("tag", "--annotate", "v1", "--message", "The tag's own message")
    repo.git("tag", "--annotate", "nested", "v1", "--message", "A tag of a tag")
    repo.git("tag", "not-a-commit", "HEAD^{tree}")
    repo.git("update-ref", "refs/pull/7/head", old)
    repo.commit()
    refs = ["release/1", "light", "v1", "nested", "refs/tags/v1", "refs/heads/release/1", "refs/pull/7/head"]

    for ref in (*refs, old, old.upper(), old[:7]):
        commit = repositories.resolve(repo.url, ref, None, fetched_since=0)
        assert (commit.revision, commit.subject) == (old, "Füge den Shop hinzu"), ref


def test_head_follows_the_default_branch(repo, resolve):
    on_main = repo.commit()
    assert resolve(repo.url, "HEAD").revision == on_main
    repo.git("switch", "--create", "trunk")
    on_trunk = repo.commit()
    assert resolve(repo.url, "HEAD").revision == on_trunk


def test_a_lost_default_branch_fails_only_head(repo, resolve):
    sha = repo.commit()
    resolve(repo.url, "HEAD")
    repo.git("symbolic-ref", "HEAD", "refs/heads/gone")
    assert resolve(repo.url, "main").revision == sha
    with pytest.raises(RefNotFoundError, match=r"no default branch.*main"):
        resolve(repo.url, "HEAD")


def test_an_empty_repository_says_so(repo, resolve):
    with pytest.raises(RefNotFoundError, match="is empty"):
        resolve(repo.url, "HEAD")


def test_a_misspelt_ref_gets_a_suggestion(repo, resolve):
    repo.commit()
    with pytest.raises(RefNotFoundError, match=r"no branch, tag or commit mian\. Did you mean main\?"):
        resolve(repo.url, "mian")


@pytest.mark.parametrize("ref", ["1234567", "1234567890" * 4, "refs/pull/9/head", "refs/h", "refs/r"])
def test_an_unknown_ref_does_not_fail_those_who_share_the_fetch(repo, resolve, ref):
    sha = repo.commit()
    with pytest.raises(RefNotFoundError, match=ref):
        resolve(repo.url, ref)
    assert [resolve(repo.url, other_ref).revision for other_ref in ("main", "HEAD")] == [sha, sha]


@pytest.mark.parametrize("ref", ["", "-uecho", "main:x", "a b", "main~1", "a..b", "refs/*", "@{1}", "a\nb", "x" * 999])
def test_a_malformed_ref_is_refused_before_any_fetch(repo, resolve, fetches, ref):
    with pytest.raises(InvalidInputError, match="is not valid"):
        resolve(repo.url, ref)
    assert fetches == []


def test_a_tag_cannot_stand_in_for_a_branch(repo, resolve):
    tagged = repo.commit()
    repo.git("tag", "main")
    tip = repo.commit()
    with pytest.raises(RefNotFoundError, match="both a branch and a tag"):
        resolve(repo.url, "main")
    assert [resolve(repo.url, ref).revision for ref in ("refs/tags/main", "refs/heads/main")] == [tagged, tip]


def test_a_branch_that_looks_like_a_commit_still_moves(repo, resolve):
    name = repo.commit()[:8]
    repo.git("switch", "--create", name)
    resolve(repo.url, name)
    moved = repo.commit()
    assert resolve(repo.url, name).revision == moved


def test_force_pushes_and_moved_tags_are_followed(repo, resolve):
    repo.commit(message="Before")
    repo.git("tag", "stable")
    resolve(repo.url)
    repo.git("commit", "--amend", "--allow-empty", "--message", "After")
    repo.git("tag", "--force", "stable")
    assert [resolve(repo.url, ref).subject for ref in ("main", "stable", "HEAD")] == ["After"] * 3


@pytest.mark.parametrize("ref", ["refs/heads/old", "refs/tags/old", "refs/pull/1"])
def test_a_deleted_ref_is_gone_and_its_name_can_become_a_folder(repo, resolve, ref):
    sha = repo.commit()
    repo.git("update-ref", ref, sha)
    resolve(repo.url, ref)
    repo.git("update-ref", "-d", ref)
    repo.git("update-ref", f"{ref}/new", sha)
    with pytest.raises(RefNotFoundError):
        resolve(repo.url, ref)
    assert resolve(repo.url, f"{ref}/new").revision == sha


def test_a_commit_outside_every_branch_is_fetched_by_its_sha(https, repo, resolve):
    sha = repo.git("commit-tree", "HEAD^{tree}", "-m", "Proposed")
    repo.git("update-ref", "refs/pull/1/head", sha)
    assert resolve(https.url, sha, https.secret).subject == "Proposed"


def test_a_cached_commit_needs_no_server_even_after_a_restart(https, repo, resolve, cache):
    old = repo.commit()
    repo.commit()
    resolve(https.url, "main", https.secret)
    https.stop()
    restarted = Repositories(cache, allow_local=False)
    for ref in (old, old[:10]):
        assert restarted.resolve(https.url, ref, https.secret, fetched_since=0).revision == old
