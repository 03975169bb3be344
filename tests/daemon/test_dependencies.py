from reconciler.render.yaml_writer import dump
from tests.support.manifests import config_map, deployment


def test_an_environment_applies_nothing_new_until_its_dependency_is_healthy(daemon, repo, kubectl, colour):
    def deploy(name, **spec):
        return daemon.deploy(repo, name, source={"repo": repo.url, "path": name}, **spec)

    def waits(why):
        app.until(lambda _: f"waits for the Environment base, which {why}" in app.message("Synced"), Synced=False)

    def commit(wanted, base):
        return repo.commit({"app/a.yaml": dump([config_map("settings", colour=wanted)]), "base/a.yaml": dump([base])})

    first = commit("red", config_map("base"))
    app = deploy("app", dependsOn=["base"], drift={"mode": "heal"})
    waits("does not exist")
    base = deploy("base")
    app.until_applied(first)

    second = commit("green", deployment("never-ready"))
    waits("is not healthy")
    assert colour() == "red"
    colour("blue")
    app.until(lambda _: colour() == "red")

    base.patch(components=[{"name": "main", "path": ".", "wait": False}])
    app.until_applied(second)

    base.patch(dependsOn=["app"])
    commit("black", deployment("never-ready", "app:2"))
    app.until(lambda _: "app -> base -> app" in app.message("Ready"), Ready=False)
    assert colour() == "green"
