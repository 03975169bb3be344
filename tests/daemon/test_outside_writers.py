import json

from tests.support.manifests import config_map, deployment
from tests.support.mutating_webhook import mutating_webhook
from tests.support.waiting import eventually


def test_admission_starts_no_fight_and_a_restored_object_is_pruned(daemon, repo, kubectl, namespace, tmp_path):
    def web():
        return kubectl.json("deployment/web")

    with mutating_webhook(kubectl, namespace, tmp_path):
        revision = repo.commit({"web.json": deployment(image="app:1"), "settings.json": config_map()})
        env = daemon.deploy(repo, drift={"mode": "heal"}, interval="1h")
        env.until_applied(revision, Drifted=False)
        revision = repo.commit({"web.json": deployment(image="app:2")})
        env.patch(interval="2h")  # A new spec is also a fetch.
        env.until_applied(revision, Drifted=False)

        kubectl("delete", "deployment/web")
        eventually(lambda: web() and env.metric("reconciler_heals_total") == 1)
        env.patch(drift={"mode": "alert"})  # New rules compare everything again.
        env.until(Drifted=False)
        assert web()["spec"]["template"]["spec"]["containers"][0]["image"] == "mirror/app:2"

        daemon.stop()
        saved = json.loads(kubectl("get", "configmap/settings", "-ojson"))
        kubectl("replace", "--force", "--field-manager=backup", "-f-", stdin=json.dumps(saved))
        daemon.start()
        env.patch(interval="3h")
        env.until(Drifted=False)
        revision = repo.commit({"settings.json": None})
        env.patch(interval="4h")
        env.until_applied(revision, Drifted=False)
        eventually(lambda: not kubectl("get", "configmap/settings", "--ignore-not-found"))
        assert env.metric("reconciler_drift_events_total") == 0
