from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.errors import InvalidInputError
from reconciler.source.git.urls import parse_url
from reconciler.source.repositories import Repositories, identity


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "https://git.example/team/shop",
            "https://git.example/team/shop.git/",
            "HTTPS://me:pw@Git.Example:443/team/shop/",
            " https://git.example/team/shop.git\n",
        ],
        ["git@git.example:team/shop.git", "git.example:team/shop/", "ssh://git@git.example:22/team/shop"],
        ["/srv/my shop", "file:///srv/my%20shop/", "/srv/my shop/.git"],
    ],
)
def test_spellings_of_one_repository_have_one_identity(spellings):
    assert len(set(map(identity, spellings))) == 1


def test_other_repositories_have_other_identities():
    urls = ["https://a.example/shop", "https://b.example/shop", "https://a.example:8443/shop", "https://a.example/Shop"]
    assert len(set(map(identity, urls))) == len(urls)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "-uecho",
        "--upload-pack=echo",
        "ext::echo hello",
        "fd::3",
        "ftp://git.example/shop",
        "helper://git.example/shop",
        "ssh://-oBatchMode=no/shop",
        "ssh://-oBatchMode=no@git.example/shop",
        "git@git.example:-shop",
        "https://git.example/shop\nhost=other",
        "https://git.example/shop?token=hunter2",
        "https://me:hunter2/x@git.example/shop",
        "me:hunter2@git.example:shop",
        "file:///srv/%00",
        "https:///shop",
    ],
)
def test_a_url_cannot_become_an_option_or_a_helper(url):
    with pytest.raises(InvalidInputError, match="not a Git URL") as refusal:
        parse_url(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("https://git.example/team/shop/tree/main/deploy", "Write https://git.example/team/shop as"),
        ("https://me:hunter2@git.example/a/b/shop/-/tree/main?ref_type=heads", "Write https://git.example/a/b/shop as"),
        ("https://git.example/team/shop/src/branch/main/deploy", "Write https://git.example/team/shop as"),
        ("https://git.example/team/shop?tab=readme#usage", "Write https://git.example/team/shop as"),
        ("https://git.example/team/shop/src/api", "If it does name a repository, end it with .git"),
        ("git@git.example/team/shop.git", "or git@host:team/repo.git"),
        ("git.example/team/shop.git", "Write it as https://git.example/team/shop.git"),
    ],
)
def test_an_address_from_a_browser_gets_advice(url, advice):
    with pytest.raises(InvalidInputError, match=advice):
        parse_url(url)


def test_a_login_is_taken_out_of_the_address():
    url = parse_url("https://me:p%40ss@git.example/shop.git")
    assert (url.address, url.username, url.password) == ("https://git.example/shop.git", "me", "p@ss")


@given(st.lists(st.sampled_from(["https://", "ssh://", "file://", *"-:/@[]%. \n\0é", "::", "a", "ext"])).map("".join))
def test_any_text_is_refused_or_safe_to_hand_to_git(text):
    with suppress(InvalidInputError):
        address = parse_url(text).address
        assert address.isprintable() and not address.startswith(("-", "ext::", "a::"))


def test_local_repositories_need_allowing(repo, cache, resolve):
    sha = repo.commit()
    for url in (repo.url, str(repo.path), f"{repo.path}/"):
        assert resolve(url).revision == sha
        with pytest.raises(InvalidInputError, match="--allow-local-repos"):
            Repositories(cache, allow_local=False).resolve(url, "main", None, fetched_since=0)


def test_folders_that_differ_only_in_dot_git_stay_two_repositories(repo, repositories):
    pushed = repo.commit()
    repo.git("clone", "--bare", ".", f"{repo.path}.git")
    unpushed = repo.commit()
    shas = [repositories.resolve(url, "main", None, fetched_since=0).revision for url in (repo.url, f"{repo.url}.git")]
    assert shas == [unpushed, pushed]
