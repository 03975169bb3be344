"""Kinds that come and go, autoscalers, health, and the safety net."""

import json

from reconciler.api.objects import canonical
from reconciler.kube.client import CONFIG_MAPS, ENVIRONMENTS
from tests.support.daemon import Daemon
from tests.support.manifests import config_map, config_maps, definition, deployment, widget
from tests.support.pods import Kubelet
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


def test_a_crd_may_be_installed_upgraded_and_removed_later(daemon, repo, kubectl, namespace):
    group = f"{namespace}.example.com"

    def edit_is_healed():
        kubectl("patch", f"widgets.{group}/gadget", "--type=merge", "-p", '{"size":9}')
        return eventually(lambda: kubectl.json(f"widgets.{group}/gadget")["size"] == 1)

    revision = repo.commit({"gadget.json": widget(group)})
    env = daemon.deploy(repo, drift={"mode": "heal"})
    env.until(Ready="UnknownKind")
    kubectl("apply", "-f", "-", stdin=definition(group))
    env.until_applied(revision, Drifted=False)
    assert edit_is_healed()

    kubectl("apply", "-f", "-", stdin=definition(group, ("v2", "v1"), shape={"type": "string", "default": "round"}))
    eventually(lambda: kubectl("get", f"widgets.v2.{group}/gadget"))
    assert edit_is_healed()
    env.until(Drifted=False)

    kubectl("delete", "crd", f"widgets.{group}")
    assert env.until(Drifted=True)["drift"][0]["state"] == "missing"
    kubectl("apply", "-f", "-", stdin=definition(group))
    env.until(Drifted=False, Ready=True)
    assert edit_is_healed()
    assert env.metric("reconciler_missed_drift_total") == 0
    kubectl("delete", "crd", f"widgets.{group}", "--wait=false")


def test_the_full_comparison_finds_and_counts_what_a_silent_watch_missed(
    crds, control_plane, namespace, repo, tmp_path, colour
):
    with Proxy(control_plane, tmp_path) as proxy:
        flags = ("--allow-local-repos", "--watch-namespace", namespace, "--full-comparison-interval", "3s")
        with Daemon(proxy.kubeconfig, namespace, tmp_path, *flags) as daemon:
            env = daemon.deploy(repo, drift={"mode": "heal"})
            env.until_applied(repo.commit({"settings.json": config_map()}), Drifted=False)
            eventually(lambda: proxy.watches("configmaps"))
            proxy.silence("configmaps")
            colour("red")
            eventually(lambda: colour() == "green")
            assert env.metric("reconciler_missed_drift_total") == 1


def test_an_autoscaler_that_comes_or_goes_changes_the_verdict(daemon, repo, kubectl):
    env = daemon.deploy(repo)
    env.until_applied(repo.commit({"web.json": deployment(replicas=2)}))
    kubectl("scale", "deployment/web", "--replicas=4")
    env.until(Drifted=True)
    kubectl("autoscale", "deployment/web", "--min=2", "--max=9")
    env.until(Drifted=False)
    kubectl("delete", "hpa/web")
    env.until(Drifted=True)


def test_a_deleted_object_is_healed_and_can_then_still_be_pruned(daemon, repo, kubectl, colour):
    env = daemon.deploy(repo, drift={"mode": "heal"})
    env.until_applied(repo.commit({"settings.json": config_map(), "other.json": config_map("other")}))
    kubectl("delete", "configmap/settings")
    eventually(lambda: colour() == "green")
    env.until_applied(repo.commit({"settings.json": None}), Drifted=False)
    assert kubectl("get", "configmap/settings", "--ignore-not-found") == ""


def test_only_healthy_depends_on_pods_and_it_gives_their_reason(daemon, repo, cli, control_plane, namespace):
    with Kubelet(control_plane.kubeconfig, namespace) as kubelet:
        kubelet.hold("registry.example/app:typo")
        env = daemon.deploy(repo)
        env.until_applied(repo.commit({"web.json": deployment()}), Healthy=True)
        revision = repo.commit({"web.json": deployment(image="registry.example/app:typo")})
        # The last look at the Pods is at the timeout, so that must not come before the Pod is in trouble.
        env.until(lambda _: "ImagePullBackOff" in env.message("Healthy"), Healthy="Progressing")
        env.patch(timeout="4s")
        env.until_applied(revision, Healthy="Failed", Ready=True)
        assert "container app: ImagePullBackOff" in env.message("Healthy")
        assert env.status["components"][0]["health"] == "Failed"
        (told,) = eventually(lambda: env.events("Unhealthy"))
        assert all(part in told for part in ("Revision 2 ", "Pod web-", "ImagePullBackOff", "reconciler rollback app"))
        assert [revision["health"] for revision in env.status["history"]] == ["Healthy", "Failed"]
        assert "Revision 2 failed: Deployment" in cli("history", "app").out

        # A new daemon does not begin the wait anew.
        daemon.stop()
        status = env.status
        status["conditions"][3]["lastTransitionTime"] = "2020-01-01T00:00:00Z"
        daemon.cluster.patch(ENVIRONMENTS, namespace, env.name, canonical({"status": status}), subresource="status")
        env.patch(timeout="1h")
        daemon.start()
        env.until(lambda _: "after 3600 s" in env.message("Healthy"), Healthy="Failed")

        # But a fix that it finds waiting gets the whole timeout.
        daemon.stop()
        kubelet.hold("registry.example/app:slow")
        revision = repo.commit({"web.json": deployment(image="registry.example/app:slow")})
        daemon.start()
        env.until_applied(revision, Healthy="Progressing")
        env.until_applied(repo.commit({"web.json": deployment()}), Healthy=True)


def test_status_stays_bounded_when_much_drifts(daemon, repo, namespace, notify, slack):
    env = daemon.deploy(repo, notify=notify)
    env.until_applied(repo.commit({"all.json": config_maps(40)}))
    for number in range(40):
        daemon.cluster.patch(CONFIG_MAPS, namespace, f"map-{number}", canonical({"data": {"colour": "red" * 5000}}))
    status = env.until(lambda status: status["driftedResources"] == 40)
    assert len(status["drift"]) == 20
    assert len(json.dumps(status | {"outbox": None, "objects": None})) < 20_000  # These have bounds of their own.
    eventually(lambda: slack.messages)
    assert not daemon.metric("reconciler_notifications_total", result="failed")
