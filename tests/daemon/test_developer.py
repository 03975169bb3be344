"""What a developer who has pushed sees and does: wait, status, logs, approvals in bulk and rollbacks."""

from tests.support.manifests import config_map


def test_wait_follows_a_commit_to_its_end(daemon, repo, cli):
    def wait(revision, *flags, code=0):
        return cli("wait", "app", "--revision", revision, "--timeout", "45s", *flags, code=code).out

    overtaken = repo.commit({"shop/settings.json": config_map(colour="red")})
    first = repo.commit({"shop/settings.json": config_map(colour="blue")})
    env = daemon.deploy(repo, components=[{"name": "shop", "path": "shop"}])
    assert f"the later commit {first[:8]} includes it" in wait(overtaken[:7])
    elsewhere = repo.commit({"blog/a.json": config_map("blog")})
    assert wait(elsewhere).startswith("Done") and env.status["appliedRevision"] == elsewhere
    assert "has not seen it" in wait("0" * 40, "--timeout", "200ms", code=3)
    assert "first 7 characters" in cli("wait", "app", "--revision", "", code=2).err

    twice = repo.commit({"shop/again.json": config_map(colour="pink")})
    assert "again.json" in wait(twice, code=1)
    env.patch(autoApprove=False)
    green = repo.commit({"shop/again.json": config_map("other"), "shop/settings.json": config_map(colour="green")})
    assert "reconciler approve app" in wait(green, code=4)
    assert wait(first).startswith("Done")
    cli("approve", "app")
    assert wait(green, "--through-holds").startswith("Done")
    cli("rollback", "app")
    assert wait(green, code=1).startswith("Rolled back")
    assert "brought it back" in wait(first)
