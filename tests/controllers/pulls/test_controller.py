"""A leader's parts in this process, with no watch started and no sync or drift check ever woken."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from reconciler.api.names import GROUP
from reconciler.api.objects import ObjectKey, Owner
from reconciler.controllers.pulls.controller import PullRequestController
from reconciler.controllers.pulls.subscription import Subscription
from reconciler.controllers.settings import Settings
from reconciler.daemon.fleet import Fleet
from reconciler.daemon.leader import Leader
from reconciler.daemon.metrics import Metrics
from reconciler.daemon.pull_watch import PullWatch
from reconciler.kube.client import EVENTS, SECRETS
from reconciler.kube.config import connect
from reconciler.kube.discovery import Resource
from reconciler.runtime.schedule import Schedule
from tests.support.git_hosts import GitHubStandIn
from tests.support.git_servers import HttpGitServer
from tests.support.waiting import eventually


@pytest.fixture
def shop(control_plane, namespace, repo, tmp_path):
    def declare(secret="github", generation=1, **spec):
        source = {"repo": git.url, "path": "app", "secretRef": {"name": "git"}}
        pulls = {"provider": "github", "apiUrl": github.url, "secretRef": {"name": secret}}
        metadata = {"name": "app", "namespace": namespace, "uid": "uid", "generation": generation}
        spec = {"source": source, "pullRequests": pulls, "interval": "1h"} | spec
        body = {"kind": "Environment", "metadata": metadata, "spec": spec}
        fleet.changed(ObjectKey(GROUP, "Environment", namespace, "app"), body)
        return fleet.find(Owner("Environment", namespace, "app"))

    settings = Settings("", namespace, tmp_path / "cache")
    leader = Leader(connect(str(control_plane.kubeconfig)), settings, Metrics(list), None)
    # A sync would add Events of its own, and go on retrying in this process during all later tests.
    services = replace(leader.services, wake_sync=lambda *_: None, wake_drift=lambda *_: None)
    cluster, fleet = services.cluster, Fleet(services, Schedule())
    with HttpGitServer(repo, tls=False) as git, GitHubStandIn() as github:
        for name, token in (("git", git.token), ("github", github.token)):
            cluster.create(
                SECRETS, {"metadata": {"name": name, "namespace": namespace}, "stringData": {"token": token}}
            )
        yield SimpleNamespace(declare=declare, services=services, fleet=fleet, cluster=cluster, github=github)
    services.delivery.flush(60)


def test_a_render_that_may_succeed_later_is_due_again_long_before_the_interval(shop, repo, receiver):
    repo.commit({"app/values.yaml": "size: 1"})
    repo.git("checkout", "-b", "topic")
    shop.github.open(1, repo.commit({"app/values.yaml": "size: 2"}))
    repo.git("checkout", "main")
    receiver.status = 503
    helm = {"repo": receiver.url, "chart": "shop", "version": "1.0.0", "valuesFiles": ["values.yaml"]}
    subscriptions = [Subscription.of(shop.declare(components=[{"name": "web", "helm": helm}]))]
    controller, began = PullRequestController(shop.services), time.monotonic()
    due = controller.reconcile(subscriptions, began)
    assert [status[2] for status in shop.github.statuses] == ["failure"]
    assert began + 30 <= due <= time.monotonic() + 30
    assert controller.reconcile(subscriptions, began) == due
    shop.github.pulls.clear()
    assert controller.reconcile(subscriptions, time.monotonic()) is None


def test_a_service_accounts_token_is_not_sent(shop, namespace):
    metadata = {"name": "robot", "namespace": namespace, "annotations": {"kubernetes.io/service-account.name": "robot"}}
    shop.cluster.create(Resource("v1", "ServiceAccount", "serviceaccounts", True), {"metadata": metadata})
    secret = {"metadata": metadata, "type": "kubernetes.io/service-account-token", "stringData": {"token": "made-up"}}
    shop.cluster.create(SECRETS, secret)
    PullRequestController(shop.services).reconcile([Subscription.of(shop.declare("robot"))], 0)
    [event] = eventually(lambda: list(shop.cluster.objects(EVENTS, namespace)))
    assert ("service-account-token, which is sent to no host" in event["message"], shop.github.log) == (True, [])


def test_the_owners_are_gone_through_only_after_a_change(shop, monkeypatch):
    fleet, jobs, scans = shop.fleet, [], []
    PullWatch(shop.services, fleet, SimpleNamespace(add_job=lambda job, *_, **__: jobs.append(job)))
    everyone, tick = fleet.all, jobs[0]
    monkeypatch.setattr(fleet, "all", lambda: scans.append(1) or everyone())
    for generation, spec, expected in [(1, {"pullRequests": None}, 1), (1, {"pullRequests": None}, 1), (2, {}, 2)]:
        shop.declare(generation=generation, **spec)
        tick()
        tick()
        assert len(scans) == expected
    eventually(lambda: shop.github.log)
    shop.declare(generation=3, pullRequests=None)
    tick()  # Its threads outlive the test, and now have nothing to retry.
