"""Entries of a kustomization that name a repository or a URL."""

import re
from urllib.parse import parse_qs, unquote

from reconciler.errors import InvalidInputError
from reconciler.hosts.rule import HostRule, host_of

_REMOTE = re.compile(r"(git::)?([a-z][a-z0-9+]*://|github\.com[:/]|[\w.-]+@[\w.-]+:)", re.IGNORECASE)
_ALLOWED = re.compile(r"(git::)?(https?://|github\.com/)", re.IGNORECASE)
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def is_remote(entry: str) -> bool:
    return bool(_REMOTE.match(entry))


def check(entry: str, hosts: HostRule) -> None:
    if not _ALLOWED.match(entry):
        raise InvalidInputError("a remote base must be a public https:// or http:// URL")
    # kustomize falls back to reading an entry as a local path, and hands the ref to Git as it stands.
    if ".." in re.split(r"[/?]", unquote(entry)) or any(ref.startswith("-") for ref in _refs(entry)):
        raise InvalidInputError("a remote base may neither hold .. nor have a ref that starts with a dash")
    url = re.sub(r"(?i)^git::", "", entry)
    hosts.check_name("github.com" if url.lower().startswith("github.com/") else host_of(url))


def is_pinned(entry: str) -> bool:
    refs = _refs(entry)
    return bool(refs) and all(map(_COMMIT.fullmatch, refs))


def _refs(entry: str) -> list[str]:
    query = parse_qs(entry.partition("?")[2])
    return [*query.get("ref", ()), *query.get("version", ())]
