"""The daemon as a client of a real Alertmanager."""

from reconciler.api import times
from tests.support.daemon import Daemon, install_crds
from tests.support.manifests import config_map
from tests.support.prometheus import Alertmanager
from tests.support.waiting import eventually


def test_alerts_fire_and_resolve_also_across_a_crash(control_plane, namespace, kubectl, cli, repo, tmp_path):
    def until_firing(*names):
        def firing():
            return {alert["labels"]["alertname"].removeprefix("Reconciler"): alert for alert in alertmanager.alerts()}

        eventually(lambda: firing().keys() == set(names))
        return firing()

    def paint(colour):
        kubectl("patch", "configmap/settings", "-p", f'{{"data": {{"colour": "{colour}"}}}}')

    install_crds(control_plane.kubeconfig)
    repo.commit({"settings.json": config_map()})
    daemon = Daemon(
        control_plane.kubeconfig, namespace, tmp_path, "--watch-namespace", namespace, "--allow-local-repos"
    )
    with Alertmanager(tmp_path / "alertmanager") as alertmanager, daemon:
        kubectl("create", "secret", "generic", "alerts", f"--from-literal=url={alertmanager.url}")
        target = {"type": "alertmanager", "secretRef": {"name": "alerts"}, "labels": {"team": "shop"}}
        env = daemon.deploy(repo, notify=[target], autoApprove=False)
        plan = until_firing("ApprovalNeeded")["ApprovalNeeded"]
        assert f"--plan {env.until_pending()['id']}" in plan["annotations"]["description"]
        cli("approve", "app")
        until_firing()
        env.until(Synced=True, Drifted=False)

        paint("red")
        env.until(Drifted=True)
        env.patch(source={"path": "absent"})
        drift = until_firing("DriftDetected", "Failed")["DriftDetected"]
        assert drift["labels"] == {
            "alertname": "ReconcilerDriftDetected",
            "kind": "Environment",
            "environment": f"{namespace}/app",
            "namespace": namespace,
            "severity": "warning",
            "team": "shop",
        }
        assert "data.colour is red, should be green" in drift["annotations"]["description"]
        env.until(Ready=False)

        daemon.child.kill()
        paint("green")
        daemon.start()
        until_firing("Failed")
        env.patch(source={"path": None}, drift={"mode": "heal"})
        until_firing()
        env.until(lambda status: "outbox" not in status, Ready=True)

        # Drift that is healed at once fires for long enough to be routed, and ends by itself.
        paint("blue")
        brief = until_firing("DriftDetected")["DriftDetected"]
        env.until(lambda status: "outbox" not in status, Drifted=False)
        assert 330 < (times.parse_stamp(brief["endsAt"]) - times.parse_stamp(brief["updatedAt"])).total_seconds() <= 360
        assert not daemon.metric("reconciler_notifications_total", result="failed")
