"""What all environments' pull requests share: a client for each token, a cache of Git, and who was told what."""

import threading
import time
import traceback
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from weakref import WeakKeyDictionary, WeakValueDictionary

import structlog

from reconciler.controllers.managed import Managed, Services
from reconciler.controllers.pulls.reconcile import SharedLookups, SubscriptionPass
from reconciler.controllers.pulls.subscription import Subscription, SubscriptionState
from reconciler.errors import HaltedError, ReconcilerError, unexpected
from reconciler.git_hosts.client import GitHostClient, RateLimitedError
from reconciler.git_hosts.providers import PROVIDERS, address_of
from reconciler.kube.credentials import read_credentials
from reconciler.report.notice import Notice
from reconciler.source.repositories import Repositories

log = structlog.get_logger()

_PROBLEMS_REPORTED = 5
_RETRY_AFTER = 60


class PullRequestController:
    def __init__(self, services: Services) -> None:
        self._services, settings = services, services.settings
        # A cache of its own, so that a pull request's fetch never holds up a sync, nor its commits get near one.
        self.repositories = Repositories(
            settings.cache_dir / "pulls", allow_local=False, timeout=settings.git_timeout, hosts=settings.hosts.git
        )
        self._clients = WeakValueDictionary[Hashable, GitHostClient]()
        self._states = WeakKeyDictionary[Managed, SubscriptionState]()
        self._lock = threading.Lock()

    def reconcile(self, subscriptions: list[Subscription], since: float) -> float | None:
        """They share a namespace and an account. Gives the `time.monotonic()` at which to try again, if need be."""
        read_secret = partial(read_credentials, self._services.cluster, subscriptions[0].managed.owner.namespace)
        shared, retries = SharedLookups(self.repositories, read_secret), list[float]()
        # Pull request by pull request, so that each commit is checked out once and not for each environment.
        with suppress(HaltedError):
            for _ in zip_longest(
                *(self._steps(subscription, shared, since, retries) for subscription in subscriptions)
            ):
                pass
        return min(retries, default=None)

    def _steps(
        self, subscription: Subscription, shared: SharedLookups, since: float, retries: list[float]
    ) -> Iterator[None]:
        managed, settings, errors = subscription.managed, subscription.settings, list[ReconcilerError]()
        with self._lock:
            state = self._states.setdefault(managed, SubscriptionState())
        try:
            api_url, project = address_of(settings, subscription.repo)
            state.client = self._client(api_url, shared.read_secret(settings.secret_ref.name))
            host = PROVIDERS[settings.provider](state.client, project, since)
            for error in SubscriptionPass(subscription, host, shared).steps(state):
                errors += [error] if error else []
                yield
        except HaltedError:
            raise
        except ReconcilerError as error:
            errors.append(error)
        except Exception as bug:  # One environment's bug must not stop the others.
            log.error("unexpected failure", traceback=traceback.format_exc(), masker=managed.masker)
            errors.append(unexpected(bug))
        self._complain(managed, state, errors)
        soon = time.monotonic() + _RETRY_AFTER
        retries += [error.until if isinstance(error, RateLimitedError) else soon for error in errors if error.retryable]
        retries += state.retries_after(shared.started)

    def _client(self, api_url: str, secret: Mapping[str, bytes]) -> GitHostClient:
        """Rate limits are a token's, in whichever Secrets it is."""
        key, services = (api_url, secret.get("token", b"").strip(), secret.get("ca.crt")), self._services
        with self._lock:
            client = self._clients.get(key)
            if client is None:
                client = self._clients[key] = GitHostClient(
                    api_url, secret, services.settings.hosts.git, services.check_leading
                )
            return client

    def _complain(self, managed: Managed, state: SubscriptionState, errors: list[ReconcilerError]) -> None:
        """Once for as long as it lasts."""
        problems = list(dict.fromkeys(map(str, errors)))[:_PROBLEMS_REPORTED]
        for problem in problems:
            if problem not in state.problems:
                log.warning(
                    "pull requests not updated", environment=str(managed.owner), error=problem, masker=managed.masker
                )
                self._services.delivery.record(Notice("PullRequestFailed", managed.owner, problem), managed.uid)
        state.problems = set(problems)
