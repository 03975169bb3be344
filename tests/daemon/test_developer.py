"""What a developer who has pushed sees and does: wait, status, logs, approvals in bulk and rollbacks."""

import json
import sys

from reconciler.cli import terminal
from reconciler.demo.child import Child
from tests.support.kubelet_logs import KubeletLogs
from tests.support.manifests import config_map, deployment, secret
from tests.support.pods import Kubelet
from tests.support.waiting import eventually


def command(*arguments):
    return [sys.executable, "-m", "reconciler", *map(str, arguments)]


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
    assert "which includes it" in wait(first)


def test_a_viewer_sees_what_runs_and_what_it_prints(
    daemon, repo, cli, control_plane, namespace, kubeconfig_of, tmp_path
):
    viewer = kubeconfig_of("viewer", {"environments.reconciler.dev,pods,pods/log": "get,list,watch"})
    with (
        Kubelet(control_plane.kubeconfig, namespace) as kubelet,
        KubeletLogs(daemon.cluster, namespace, tmp_path) as node,
    ):

        def web(image):
            body = deployment(image=image)
            body["spec"]["template"]["spec"]["nodeName"] = node.name
            body["spec"]["template"]["spec"]["containers"].append({"name": "proxy", "image": "proxy:1"})
            return {"web.json": body}

        revision = repo.commit(
            web("app:1") | {"db.json": secret("db", password="hunter2-hunter2")}, "Add the \x1b[2J shop"
        )
        env = daemon.deploy(repo)
        env.until_applied(revision, Healthy=True)
        shown = cli("status", "app", "--kubeconfig", viewer).out
        author = repo.git("log", "-1", "--format=%an <%ae>").strip()
        assert f"Add the \\x1b[2J shop, by {author}" in shown
        assert "app:1  runs in 1 Pod, 1 ready" in shown and f"Secret {namespace}/db" in shown
        assert cli("status", "app", "-o", "json").json["objects"][0]["running"][0] == {
            "image": "app:1",
            "pods": 1,
            "ready": 1,
        }
        assert "Nothing needs a person" in cli("status", "-A", "--needs-attention", "--kubeconfig", viewer).err

        node.texts = {"app": ["\x1b[31mlogin hunter2", "-hunter2\n"], "proxy": ["GET /\n"], "app previous": ["panic\n"]}
        printed = cli("logs", "app").out
        assert "/app] \\x1b[31mlogin ***\n" in printed and "/proxy] GET /\n" in printed
        assert "login" not in (printed := cli("logs", "app", "deploy/web", "-c", "proxy", "--kubeconfig", viewer).out)
        assert "GET /" in printed and "GET /" in cli("logs", "app", "main", "--kubeconfig", viewer).out
        assert "Did you mean main?" in cli("logs", "app", "mian", code=2).err

        watched, followed, flags = (
            tmp_path / "watched",
            tmp_path / "followed",
            ("-n", namespace, "--kubeconfig", viewer),
        )
        with (
            Child(command("status", "--watch", *flags), log=watched),
            Child(command("logs", "app", "-f", *flags), log=followed),
        ):
            eventually(lambda: revision[:8] in watched.read_text() and "GET /" in followed.read_text())
            kubelet.fail("app:2")
            crashing = repo.commit(web("app:2"))
            eventually(lambda: crashing[:8] in watched.read_text() and "/app (previous)] panic" in followed.read_text())
        assert followed.read_text().count("GET /") == 1
        shown = cli("status", "app").out
        assert "app:1  runs in 1 Pod" in shown and "app:2  declared; not running" in shown


def test_many_at_once_and_one_component_back(daemon, repo, cli, colour, kubeconfig_of, monkeypatch):
    def paint(paint, *names):
        return repo.commit({f"{name}/map.json": config_map(name, colour=paint) for name in names})

    def create(name, stage, *components):
        spec = {
            "source": {"repo": repo.url},
            "interval": "1s",
            "components": [{"name": c, "path": c} for c in components],
        }
        return daemon.create(name, spec, labels={"stage": stage})

    def answer(act):
        monkeypatch.setattr(terminal, "is_interactive", lambda: True)
        monkeypatch.setattr(terminal, "confirm", lambda _question: act())

    red = paint("red", "web", "api", "blog", "docs")
    shop, blog, docs = (
        create("shop", "prod", "web", "api"),
        create("blog", "prod", "blog"),
        create("docs", "dev", "docs"),
    )
    plans = [env.until_pending(red)["id"] for env in (shop, blog, docs)]
    unasked = cli("approve", "-l", "stage=prod", code=2)
    assert "--yes" in unasked.err and [plan in unasked.out for plan in plans] == [True, True, False]
    assert cli("status", "--needs-attention").out.count("waits for approval") == 3

    # A commit lands while the question is open.
    answer(lambda: blog.until_pending(paint("green", "blog")))
    cli("approve", "-l", "stage=prod")
    shop.until(Synced="Applied")
    assert "appliedRevision" not in blog.status and "appliedRevision" not in docs.status

    create("broken", "prod", "nowhere")
    compared = cli("diff", "-l", "stage=prod", code=2)
    assert all(words in compared.text for words in ("nowhere", "blog differs", "shop is in sync"))
    limited = kubeconfig_of("limited", {"environments.reconciler.dev": "get,list"})
    assert "failed for 4 of 4" in cli("sync", "--all", "--kubeconfig", limited, code=2).err
    assert cli("sync", "-l", "stage=prod").out.count("Asked for a sync") == 3

    components = [{"name": "api", "path": "api"}, {"name": "web", "path": "web", "dependsOn": ["api"]}]
    shop.patch(autoApprove=True, components=components)
    shop.until_applied(paint("blue", "web", "api"))
    shop.until_applied(paint("pink", "api"))
    answer(lambda: sys.exit(9))
    plan = cli("rollback", "shop", "--component", "web", code=9).out
    assert all(words in plan for words in ("1 to change", "blue", "red")) and "pink" not in plan
    assert "ConfigMap" in cli("rollback", "shop", "--kubeconfig", limited, code=9).out
    assert "rollback" not in json.dumps(shop.body["spec"])
    cli("rollback", "shop", "--component", "web", "--yes")
    shop.until(Synced="RolledBack")
    assert (colour(name="web"), colour(name="api")) == ("red", "pink")
    assert "rollback of web to 1" in cli("history", "shop").out
    assert "no earlier revision with another web" in cli("rollback", "shop", "--component", "web", code=2).err
    cli("rollback", "shop", "--to", "2", "--yes")
    shop.until(Synced="RolledBack")
    assert (colour(name="web"), colour(name="api")) == ("blue", "blue")
