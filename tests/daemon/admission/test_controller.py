"""The webhook with a real API server."""

from tests.support.manifests import config_map, deployment


def test_smoke(start_daemon, repo, kubectl):
    with start_daemon(admission=True) as daemon:
        revision = repo.commit({"a.json": config_map(), "b.json": deployment(replicas=1)})
        daemon.deploy(repo).until_applied(revision)
        daemon.until_admitting()

        def count():
            return daemon.metric("reconciler_admission_requests_total", result="allowed") or 0

        before = count()
        kubectl("patch", "configmap/settings", '--patch={"data": {"colour": "red"}}')
        kubectl("scale", "deployment/web", "--replicas=3")
        kubectl("delete", "configmap/settings")
        assert count() == before + 3
