"""What the status says of the past: the commit behind each revision, and errors whose cause has gone."""

from tests.support.manifests import config_map


def test_the_status_blames_only_what_is_to_blame(daemon, repo):
    def last(number):
        entry = env.until(lambda status: len(status.get("history", ())) == number)["history"][-1]
        return entry["revision"], entry["subject"]

    def states():
        return {
            component["name"]: (component["state"], component.get("message")) for component in env.status["components"]
        }

    first = repo.commit({"shop/settings.json": config_map(colour="{{ env.vars.COLOUR }}")}, "Add the shop")
    repo.commit({"blog/a.json": config_map("blog")}, "Add the blog")
    shop = {"name": "shop", "path": "shop", "interpolate": True}
    env = daemon.deploy(repo, components=[shop], variables=[{"name": "COLOUR", "value": "red"}])
    assert last(1) == (first, "Add the shop")

    env.patch(suspend=True)
    env.until(Ready="Suspended")
    second = repo.commit({"shop/more.json": config_map("more")}, "Add more")
    head = repo.commit({"blog/a.json": config_map("blog", colour="green")}, "Paint the blog")
    env.until(lambda status: status.get("pendingPlan") or status["components"][0]["state"] != "Applied")
    env.patch(suspend=False)
    assert last(2) == (second, "Add more")
    env.until_applied(head)

    env.patch(variables=[{"name": "COLOUR", "value": "blue"}])
    assert last(3)[1].startswith("(no commit")

    env.patch(components=[shop | {"path": "shoop"}])
    env.until(lambda _: states()["shop"][0] == "Failed")
    env.patch(components=[shop | {"dependsOn": ["nothing"]}])
    env.until(lambda _: "nothing, which is no component" in env.message("Ready"))
    assert states() == {"shop": ("Unknown", "see the Ready condition")}
