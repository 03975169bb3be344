"""One Environment, a step at a time."""

from reconciler.api.names import API_VERSION, REPLACE_ANNOTATION, WAVE_ANNOTATION
from reconciler.api.objects import ObjectKey
from reconciler.kube.client import ENVIRONMENTS
from reconciler.render.yaml_writer import dump
from reconciler.runtime.controller import DONE
from tests.support.manifests import config_map, manifest

RED_FAILS = [{"kind": "ConfigMap", "healthy": "data.colour != 'red'", "failed": "data.colour == 'red'"}]


def settle(app):
    app.state.fetch_now()
    for _ in range(4):
        app.state.tracker.mark_dirty(app.state.tracker.baseline.objects)
        app.reconcile()
    return app.reason("Synced")


def test_a_stuck_rollout_is_rolled_back_once_even_while_the_next_commit_waits(deploy, repo, colour):
    def commit(wanted):
        late = config_map("late", colour=wanted)
        late["metadata"]["annotations"] = {WAVE_ANNOTATION: "1"}
        return repo.commit({"settings.yaml": dump([config_map("settings", colour=wanted), late])})

    owner = deploy(autoRollback=True, health=RED_FAILS)
    settle(owner)
    bad = commit("red")
    assert (settle(owner), colour(), owner.body["status"]["autoRollback"]["revision"]) == ("RolledBack", "blue", bad)

    paths = []
    owner.proxy.rule = lambda method, path: None if "labelSelector" in path else paths.append(path)
    assert (owner.sync(), paths) == (DONE, [])

    owner.patch(requests={"sync": {"id": "again"}}).sync()
    assert colour() == "red"
    commit("green")
    assert (settle(owner.patch(autoApprove=False)), colour()) == ("ApprovalNeeded", "blue")
    assert "autoRollback" not in owner.body["status"]


def hear_of_staging(app, repo, *commits, namespace=None):
    soak = [{"revision": commit, "number": 1, "time": "2027", "seconds": 0} for commit in commits]
    namespace = namespace or app.owner.namespace
    body = manifest(API_VERSION, "Environment", "staging", namespace=namespace, spec={"source": {"repo": repo.url}})
    body["metadata"] |= {"uid": namespace, "generation": 1, "resourceVersion": str(len(commits))}
    informer = app.leader.manager.informer(ENVIRONMENTS)
    informer.changed(ObjectKey.of(body), body | {"status": {"observedGeneration": 1, "soak": soak}})


def test_a_follower_makes_no_request_while_it_waits_and_sees_no_other_namespace(app, repo):
    commit, paths = repo.commit({"settings.yaml": config_map("settings", colour="blue")}), []
    app.leader.manager.informer(ENVIRONMENTS).listed("", set())
    hear_of_staging(app, repo, commit, namespace="another")
    app.create(source={"repo": repo.url, "follow": {"environment": "staging"}}, autoApprove=True)
    for reason in ("WaitingForPromotion", "Applied"):
        assert settle(app) == reason
        paths.clear()
        app.proxy.rule = lambda method, path: None if "labelSelector" in path else paths.append(path)
        assert (app.sync(), app.check(), paths) == (DONE, DONE, [])
        hear_of_staging(app, repo, commit)


def test_a_follower_that_is_rolled_back_tries_only_the_next_promoted_commit(app, repo, colour):
    commits = [repo.commit({"a.yaml": config_map(colour=paint)}) for paint in ("blue", "red", "green", "unpromoted")]
    app.leader.manager.informer(ENVIRONMENTS).listed("", set())
    source = {"repo": repo.url, "follow": {"environment": "staging"}}
    app.create(source=source, autoApprove=True, autoRollback=True, health=RED_FAILS)
    for count, expected in enumerate([("Applied", "blue"), ("RolledBack", "blue"), ("Applied", "green")], 1):
        hear_of_staging(app, repo, *commits[:count])
        assert (settle(app), colour()) == expected


def test_a_failure_that_a_new_leader_is_the_first_to_see_is_rolled_back_even_in_a_freeze(deploy, repo, colour):
    owner = deploy(autoRollback=True, health=RED_FAILS)
    settle(owner)
    repo.commit({"settings.yaml": config_map("settings", colour="red")})
    owner.state.fetch_now()
    owner.sync()
    owner.restart()
    owner.patch(windows=[{"kind": "deny", "from": "2020-01-01T00:00:00Z", "until": "2099-01-01T00:00:00Z"}]).check()
    assert (settle(owner), colour()) == ("RolledBack", "blue")


def test_an_automatic_rollback_replaces_no_claim_unasked(app, repo):
    def commit(wanted, mode):
        spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
        claim = manifest("v1", "PersistentVolumeClaim", "data", {REPLACE_ANNOTATION: "true"}, spec=spec)
        repo.commit({"settings.yaml": dump([config_map("settings", colour=wanted), claim])})

    commit("blue", "ReadWriteOnce")
    health = [*RED_FAILS, {"kind": "PersistentVolumeClaim", "healthy": "true"}]
    settle(app.create(source={"repo": repo.url}, autoApprove=True, autoRollback=True, health=health))
    claims = app.admin.discovery.named("pvc")
    app.admin.patch(claims, app.owner.namespace, "data", b'{"metadata": {"finalizers": null}}')
    commit("red", "ReadWriteMany")
    assert settle(app) == "ApprovalNeeded"
    assert "re-create PersistentVolumeClaim" in app.body["status"]["pendingPlan"]["reason"]
