"""Events and environments meet in topics: digests of a repository and a ref, which replicas can pass around."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from reconciler.api.objects import digest
from reconciler.controllers.managed import Managed
from reconciler.controllers.sources import is_unresolved, place_of, sources_of

# No ref holds a space.
_ANY_REF, _PULL_REQUESTS = "any ref", "pull requests"


@dataclass(frozen=True)
class GitEvent:
    topics: frozenset[str] | None
    """None when events may have been missed, which concerns everyone."""

    def moves(self, managed: Managed) -> bool:
        sources = sources_of(managed.owner, managed.spec).values() if managed.spec else ()
        return any(self._has(source.repo, _ANY_REF if is_unresolved(source.ref) else source.ref) for source in sources)

    def touches_pull_requests(self, url: str) -> bool:
        return self._has(url, _PULL_REQUESTS)

    def _has(self, url: str, ref: str) -> bool:
        return self.topics is None or _topic(url, ref) in self.topics


def of_push(urls: Iterable[str], ref: str, default_branch: object) -> frozenset[str]:
    """With each way in which a source can name that ref."""
    short = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else ref.removeprefix("refs/tags/")
    may_be_head = not default_branch or ref == f"refs/heads/{default_branch}"
    return _topics(urls, [ref, short, _ANY_REF, *(["HEAD"] if may_be_head else [])])


def of_pull_request(urls: Iterable[str], refs: str) -> frozenset[str]:
    """A source may follow a pull request's own refs, for which no push is announced."""
    return _topics(urls, [_PULL_REQUESTS, f"{refs}/head", f"{refs}/merge"])


def _topics(urls: Iterable[str], refs: list[str]) -> frozenset[str]:
    return frozenset(_topic(url, ref) for url in urls for ref in refs)


@lru_cache(maxsize=4096)
def _topic(url: str, ref: str) -> str:
    return digest(place_of(url), ref)[:16]
