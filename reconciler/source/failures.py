"""Turns what Git wrote into one line that says what to do."""

import re
from typing import NamedTuple

from reconciler.errors import SourceAuthError, SourceError
from reconciler.hosts import HostRefusedError


class RepoNotFoundError(SourceError):
    """Nothing is served at this spelling of the URL. Another spelling may work."""


class FetchRefusedError(SourceError):
    """The fetch led to a host that the daemon's flags do not allow."""

    reason = HostRefusedError.reason


UNREACHABLE = "The server cannot be reached ({line}). Check the URL, the network and the server."


class _Cause(NamedTuple):
    pattern: str
    error: type[SourceError]
    advice: str


# Git may stop half way through a transfer over these, and then complains of the connection too.
_DAMAGE = re.compile(r"^(fatal|error): (bad object|inflate:|pack has \d+ unresolved|.* is corrupt$)", re.MULTILINE)

# Causes outside the cache, for which it must be kept. The first match wins; {line} is the line that matched.
_CAUSES = (
    _Cause(
        r"Host key verification failed",
        SourceAuthError,
        "The server's host key is not in known_hosts, or differs. Check the key, then add it with ssh-keyscan.",
    ),
    _Cause(
        r"^Load key .*: ",
        SourceAuthError,
        "The SSH key cannot be read. Give identity a private key in OpenSSH or PEM form, with no passphrase.",
    ),
    _Cause(
        r"Permission denied \(",
        SourceAuthError,
        "The server refused the SSH key. Check the URL's user, that the key may read this repository, "
        "and that it has no passphrase.",
    ),
    _Cause(
        r"Authentication failed|could not read (Username|Password)|returned error: 40[13]",
        SourceAuthError,
        "The server wants credentials that may read this repository. Check the URL, "
        "and the token, or the username and password, in secretRef.",
    ),
    _Cause(
        r"unable to access 'http.*(certificate|CA cert)",
        SourceError,
        "The server's certificate is not trusted ({line}). Check the host name, or put its CA in the Secret as ca.crt.",
    ),
    _Cause(
        r"returned error: 30\d",
        RepoNotFoundError,
        "The server redirects this URL, and credentials never follow a redirect. Use the URL that it redirects to.",
    ),
    _Cause(
        r"repository.* not found|does not appear to be a git repository|returned error: 404|could not be found",
        RepoNotFoundError,
        "No repository is there. Check the URL; some hosts also say this when the credentials may not read it.",
    ),
    _Cause(
        r"No space left on device|Disk quota exceeded|Read-only file system",
        SourceError,
        "The Git cache cannot be written ({line}). Give it a writable folder with more room.",
    ),
    _Cause(r"\bssh: (command )?not found", SourceError, "ssh is not on PATH. Install the OpenSSH client."),
    _Cause(
        r"unable to (access 'http|connect|look up)|^ssh: |Connection (closed|reset|refused|timed out)|RPC failed",
        SourceError,
        UNREACHABLE,
    ),
)


def explain(output: str, address: str) -> SourceError | None:
    """The error for a cause outside the cache, or None when the cache itself may be at fault."""
    if _DAMAGE.search(output):
        return None
    # The address is taken out, so that a repository named "certificates" matches no cause.
    lines = re.sub(r"'(https?|file)://[^']*'", "'http'", output).splitlines()
    for cause in _CAUSES:
        for line in lines:
            if re.search(cause.pattern, line, re.IGNORECASE):
                return cause.error(cause.advice.format(line=gist(line)), subject=address)
    return None


def gist(output: str) -> str:
    """Git's first complaint, as one short printable line."""
    lines = output.strip().splitlines() or [""]
    line = next((line for line in lines if re.match(r"(remote: )?(fatal|error):", line, re.IGNORECASE)), lines[0])
    line = re.sub(r"^(fatal|error): (unable to access '[^']*': )?", "", line)
    # It differs on every attempt, and would make each one look like a new failure.
    line = re.sub(r" after \d+ (ms|milliseconds)", "", line)
    return "".join(filter(str.isprintable, line))[:200].rstrip(". ")
