import base64
import logging
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from urllib3.util import wait_for_read

from reconciler import supervisor
from reconciler.errors import MissingToolError, SourceAuthError, SourceError
from reconciler.source.repositories import Repositories
from tests.support.clocks import hold_clock
from tests.support.git_servers import HttpGitServer
from tests.support.waiting import eventually


def redirect_to(server):
    return 301, {"Location": f"{server.url}/info/refs?service=git-upload-pack"}, b""


@pytest.mark.parametrize(
    ("login", "sent"),
    [
        ({"token": b"s3cret"}, "x-access-token:s3cret"),
        ({"token": b"s3cret\n", "username": b"bot\n"}, "bot:s3cret"),
        ({"username": b"me", "password": " p:ä$'\"% \r\n".encode()}, "me: p:ä$'\"% "),
    ],
)
def test_a_token_or_a_password_gets_in(https, resolve, login, sent):
    https.username, _, https.token = sent.partition(":")
    assert resolve(https.url, "main", {**login, "ca.crt": https.ca.strip()}).revision == https.repo.git(
        "rev-parse", "HEAD"
    )


def test_plain_http_works_with_a_login_in_the_url(repo, resolve):
    sha = repo.commit()
    with HttpGitServer(repo, tls=False) as server:
        assert resolve(server.url.replace("://", f"://me:{server.token}@")).revision == sha


def test_a_wrong_token_is_refused_in_one_line(https, resolve):
    with pytest.raises(SourceAuthError, match=rf"^{https.url}: The server wants credentials.*secretRef\.$"):
        resolve(https.url, "main", https.secret | {"token": b"expired"})


@pytest.mark.parametrize("ca", [{}, {"ca.crt": b"not a certificate"}])
def test_an_untrusted_server_never_sees_the_token(https, resolve, ca):
    with pytest.raises(SourceError, match=r"certificate is not trusted.*ca\.crt"):
        resolve(https.url, "main", {"token": https.token.encode(), **ca})
    assert https.logins == []


@pytest.mark.parametrize("secret", [{}, {"tokn": b"x"}, {"token": b"\n"}, {"username": b"me", "ca.crt": b"x"}])
def test_a_secret_with_no_usable_key_names_the_keys(https, resolve, secret):
    with pytest.raises(SourceAuthError, match="give it token, or username and password"):
        resolve(https.url, "main", secret)


def test_a_wrong_path_is_named_as_the_cause(https, resolve):
    with pytest.raises(SourceError, match=r"certificates\.git: No repository is there"):
        resolve(https.url.replace("shop", "certificates"), "main", https.secret)


def test_a_url_works_without_the_dot_git_that_the_server_wants(https, resolve):
    assert resolve(https.url.removesuffix(".git"), "main", https.secret).revision == https.repo.git("rev-parse", "HEAD")


def test_credentials_do_not_follow_a_redirect_but_an_anonymous_fetch_does(repo, resolve):
    sha = repo.commit()
    with HttpGitServer(repo, tls=False) as old, HttpGitServer(repo, tls=False, private=False) as new:
        old.answer_with = redirect_to(new)
        with pytest.raises(SourceError, match="redirects this URL"):
            resolve(old.url, "main", old.secret)
        assert resolve(old.url).revision == sha
        assert set(new.logins) == {""}


def test_the_token_is_in_no_argument_file_log_or_repr(https, resolve, cache, caplog):
    caplog.set_level(logging.DEBUG)
    https.answering.clear()
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(resolve, https.url.replace("://", f"://me:{https.token}@"), "main", {"ca.crt": https.ca})
        eventually(lambda: https.logins)
        arguments = command_lines_with(f"127.0.0.1:{https.port}")
        https.answering.set()
    files = [str(path.read_bytes()) for path in cache.rglob("*") if path.is_file()]

    assert arguments and files
    seen = " ".join([*arguments, *files, caplog.text, repr(fetching.result()), repr(fetching.result().remote)])
    assert https.token not in seen
    assert base64.b64encode(f"me:{https.token}".encode()).decode() not in seen


def test_a_token_that_the_server_quotes_is_masked(https, resolve):
    line = f"ERR token {https.token} has expired"
    advertisement = f"001e# service=git-upload-pack\n0000{len(line) + 4:04x}{line}".encode()
    https.answer_with = 200, {"Content-Type": "application/x-git-upload-pack-advertisement"}, advertisement
    with pytest.raises(SourceError, match=r"token \*\*\* has expired"):
        resolve(https.url, "main", https.secret)


@pytest.fixture
def users_login(https, tmp_path, monkeypatch):
    """A user who can reach the server in every way that Git and curl know."""
    helper = f"!f() {{ echo username=me; echo password={https.token}; }}; f"
    header = "Authorization: Basic " + base64.b64encode(f"me:{https.token}".encode()).decode()
    (tmp_path / "ca.crt").write_bytes(https.ca)
    (tmp_path / ".gitconfig").write_text(f'[credential]\nhelper = "{helper}"\n')
    (tmp_path / ".netrc").write_text(f"machine 127.0.0.1 login me password {https.token}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_SSL_CAINFO", str(tmp_path / "ca.crt"))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'http.extraHeader={header}'")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "the-repository-of-a-hook"))


def test_the_daemon_lends_its_own_login_to_nobody(https, users_login, resolve):
    with pytest.raises(SourceAuthError):
        resolve(https.url)
    assert set(https.logins) == {""}


def test_the_cli_uses_the_users_helper_unless_given_a_secret(https, users_login, cache, tmp_path, monkeypatch):
    monkeypatch.delenv("GIT_CONFIG_PARAMETERS")
    (tmp_path / ".netrc").unlink()
    cli = Repositories(cache, allow_local=True, ambient_credentials=True)
    assert cli.resolve(https.url, "main", None, fetched_since=0).revision == https.repo.git("rev-parse", "HEAD")
    with pytest.raises(SourceAuthError):
        cli.resolve(https.url, "main", {"token": b"expired"}, fetched_since=0)


def test_the_daemon_uses_its_proxy(repo, resolve, monkeypatch):
    with HttpGitServer(repo, tls=False) as origin, HttpGitServer(repo, tls=False) as proxy:
        proxy.answer_with = 503, {}, b""
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        with pytest.raises(SourceError, match="503"):
            resolve(origin.url)


@pytest.mark.parametrize("scheme", ["http", "ssh"])
def test_a_timeout_ends_every_process_of_the_fetch(cache, scheme, monkeypatch):
    def has_spoken():
        if not connections and wait_for_read(silent, 0):
            connections.append(silent.accept()[0])
        return connections and wait_for_read(connections[0], 0)

    connections = []
    repositories = Repositories(cache, allow_local=False, timeout=1)
    secret = {"token": b"unused", "identity": b"unused", "known_hosts": b"unused"}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hold_clock(monkeypatch, supervisor, until=has_spoken)
        url = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/shop.git"
        with pytest.raises(SourceError, match="did not finish within 1 s"):
            repositories.resolve(url, "main", secret, fetched_since=time.monotonic())

        # The connection belongs to a helper that Git started, and reaches its end only when that is dead.
        with connections[0] as connection:
            connection.settimeout(30)
            assert connection.makefile("rb").read()


def test_a_fetch_may_take_longer_than_the_timeout_while_data_arrives(repo, cache):
    sha = repo.commit({"large": os.urandom(700_000).hex()})
    with HttpGitServer(repo) as server:
        server.pause_per_chunk = 0.1
        commit = Repositories(cache, allow_local=False, timeout=3).resolve(
            server.url, "main", server.secret, fetched_since=0
        )
    assert commit.revision == sha


def test_a_missing_git_is_named(https, resolve, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(MissingToolError, match="git is not on PATH"):
        resolve(https.url)


def command_lines_with(text):
    lines = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            lines.append(path.read_text(errors="replace"))
    return [line for line in lines if text in line]
