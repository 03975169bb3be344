"""`localhost` stands for a host that the flags leave out. It is the same loopback server, so a leak would show."""

import pytest

from reconciler.errors import InvalidInputError, ReconcilerError, SourceError
from reconciler.hosts import HostRule
from reconciler.source.git.urls import parse_url
from reconciler.source.repositories import Repositories
from tests.support.git_servers import HttpGitServer, SshGitServer

REFUSAL = "the host localhost is not among those that the daemon's --allow-git-host allows"


@pytest.fixture
def repositories(cache):
    return Repositories(cache, allow_local=False, hosts=HostRule("--allow-git-host", ("127.0.0.1",), False))


def refusal(resolve, *args):
    with pytest.raises(ReconcilerError) as raised:
        resolve(*args)
    assert raised.value.reason == "HostNotAllowed"
    return raised.value.message


def test_https_reaches_only_an_allowed_host(https, resolve):
    assert refusal(resolve, https.url.replace("127.0.0.1", "localhost"), "main", https.secret) == REFUSAL
    assert https.logins == []
    assert resolve(https.url, "main", https.secret).revision == https.repo.git("rev-parse", "HEAD")
    https.stop()
    with pytest.raises(SourceError, match=r"cannot be reached \(127\.0\.0\.1:\d+: connection refused\)"):
        resolve(https.url, "main", https.secret)


def test_a_redirect_is_followed_only_to_an_allowed_host(repo, resolve):
    sha = repo.commit()
    with HttpGitServer(repo, tls=False) as old, HttpGitServer(repo, tls=False, private=False) as new:
        moved = f"{new.url}/info/refs?service=git-upload-pack"
        old.answer_with = 302, {"Location": moved.replace("127.0.0.1", "localhost")}, b""
        assert refusal(resolve, old.url) == REFUSAL
        assert new.logins == []
        old.answer_with = 302, {"Location": moved}, b""
        assert resolve(old.url).revision == sha


def test_ssh_reaches_only_an_allowed_host(repo, resolve, tmp_path):
    sha = repo.commit()
    with SshGitServer(repo, tmp_path) as sshd:
        for url in (sshd.url.replace("127.0.0.1", "localhost"), f"git://localhost:{sshd.port}/shop"):
            assert refusal(resolve, url, "main", sshd.secret) == REFUSAL
        assert resolve(sshd.url, "main", sshd.secret).revision == sha


def test_the_host_that_is_checked_is_the_one_that_git_would_call():
    for url in ("git@git.example:shop", "ssh://a@b@git.example:22/shop", "https://a.example:x@git.example/@[b]/shop"):
        assert parse_url(url).host == "git.example"
    for url in ("ssh://git.example/a@[other.example]/shop", "ssh://git.example/a%40%5Bother.example%5D/shop"):
        with pytest.raises(InvalidInputError):
            parse_url(url)
