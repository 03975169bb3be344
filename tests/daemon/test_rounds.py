"""A leader's reconciles, called one at a time in this process. Nothing wakes them."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from reconciler.api.objects import ObjectKey, Owner
from reconciler.controllers.approvals import Approvals
from reconciler.controllers.drift import reconcile_drift
from reconciler.controllers.environment import reconcile_environment
from reconciler.controllers.settings import Settings
from reconciler.daemon.fleet import Fleet
from reconciler.daemon.leader import Leader
from reconciler.daemon.metrics import Metrics
from reconciler.engine.targets import Location, TargetResolver, unusable
from reconciler.errors import ClusterError
from reconciler.kube.client import APPROVALS, ENVIRONMENTS, SECRETS
from reconciler.kube.transport import ApiError
from reconciler.record.model import Record, Site
from reconciler.runtime.schedule import Schedule
from reconciler.sync.prune import Pruner
from tests.support.daemon import cluster_of
from tests.support.manifests import config_map, manifest
from tests.support.proxy import CUT, Proxy

API = "reconciler.dev/v1alpha1"
DOWN = ClusterError("the target is down")


@pytest.fixture
def shop(crds, control_plane, namespace, repo, tmp_path):
    def hear(fleet, **more):
        """With `more` in its spec, as a newer CRD would let through."""
        body = admin.get(ENVIRONMENTS, namespace, "app")
        fleet.changed(ObjectKey.of(body), body | {"spec": body["spec"] | more})
        return fleet.find(Owner("Environment", namespace, "app"))

    def start(**spec):
        spec = {"source": {"repo": repo.url}, "autoApprove": True, "drift": {"mode": "heal"}} | spec
        admin.create(ENVIRONMENTS, manifest(API, "Environment", "app", None, namespace, spec=spec))
        return run(hear(fleets[0]))

    def run(managed):
        reconcile_environment(managed, approvals)
        reconcile_drift(managed)
        return managed

    repo.commit({"settings.json": json.dumps(config_map("settings", colour="blue"))})
    admin = cluster_of(control_plane.kubeconfig)
    with Proxy(control_plane, tmp_path) as proxy:
        settings = Settings("", namespace, tmp_path / "cache", allow_local_repos=True)
        leader = Leader(cluster_of(proxy.kubeconfig).transport.connection, settings, Metrics(list), None)
        services = replace(leader.services, wake_sync=lambda *_: None, wake_drift=lambda *_: None)
        fleets = [Fleet(services, Schedule()) for _ in range(2)]
        approvals = Approvals(admin, lambda _: None)
        yield SimpleNamespace(
            start=start, hear=hear, run=run, fleets=fleets, approvals=approvals, admin=admin, proxy=proxy
        )
        services.watches.stop()
        services.delivery.flush(60)


def test_an_interval_beyond_the_calendar_is_taken(shop):
    assert shop.start(interval="9999999d").status.condition("Synced").status == "True"


def test_an_approval_outlasts_an_outage_of_the_target(shop, namespace, monkeypatch, colour):
    managed = shop.start(autoApprove=False)
    spec = {"owner": {"name": "app", "uid": managed.uid}, "plan": managed.status.pending_plan.id}
    approval = shop.admin.create(APPROVALS, manifest(API, "Approval", "yes", None, namespace, spec=spec))
    shop.approvals.changed(ObjectKey.of(approval), approval)
    with monkeypatch.context() as outage:
        down = Location(unusable(shop.admin, DOWN), managed.owner, error=DOWN)
        outage.setattr(TargetResolver, "locate", lambda *_: down)
        reconcile_environment(managed, shop.approvals)
    assert managed.sync.error and shop.admin.get(APPROVALS, namespace, "yes")
    managed.retry_at = 0
    shop.run(managed)
    assert (colour(), shop.admin.get(APPROVALS, namespace, "yes")) == ("blue", None)


def test_the_watch_sends_no_request_for_a_deleted_environment(shop, namespace):
    managed, [fleet, _] = shop.start(autoApprove=False), shop.fleets
    fleet.changed(ObjectKey(*ENVIRONMENTS.group_kind, namespace, "app"), None)
    assert list(shop.admin.objects(SECRETS, namespace))
    assert fleet.find_to_sync(managed.owner) is None
    assert not list(shop.admin.objects(SECRETS, namespace))


def test_a_full_comparison_that_fails_is_made_up_for(shop, colour):
    managed = shop.start()
    managed.watches.follow(managed.tracker, {})
    colour("red")
    managed.requests.full_comparison = True
    shop.proxy.rule = lambda method, path: CUT if "/secrets/" in path else None
    reconcile_drift(managed)
    assert colour() == "red"
    shop.proxy.rule = None
    reconcile_drift(managed)
    assert (colour(), managed.requests.full_comparison) == ("blue", False)


@pytest.mark.parametrize(
    ("more", "drifted", "then"),
    [({"later": 1}, "InSync", "blue"), ({"target": {"later": 1}}, "InvalidInput", "red")],
)
def test_an_unknown_field_stops_applies_and_only_in_the_target_heals(shop, repo, colour, more, drifted, then):
    before = shop.start()
    before.watches.follow(before.tracker, {})
    repo.commit({"settings.json": json.dumps(config_map("settings", colour="green"))})
    colour("red")
    status = shop.run(shop.hear(shop.fleets[1], **more)).status
    assert "later: unknown field" in status.condition("Ready").message
    assert (status.condition("Drifted").reason, colour()) == (drifted, then)


@pytest.mark.parametrize(("uid", "is_kept"), [("other", False), ("home", True), ("", True)])
def test_only_a_namespace_of_the_home_cluster_holds_the_record(uid, is_kept):
    ledger = SimpleNamespace(record=Record(site=Site("edge", "https://edge.example", uid, "home")))
    pruner = Pruner(None, Owner("Environment", "shop", "app"), ledger, None, None, {})
    assert bool(pruner._holds_record(ObjectKey("", "Namespace", "", "shop"))) == is_kept


def test_a_status_that_the_crd_would_cut_short_is_refused(shop, namespace):
    shop.start()
    with pytest.raises(ApiError, match="later"):
        shop.admin.patch(ENVIRONMENTS, namespace, "app", b'{"status": {"later": 1}}', subresource="status")
