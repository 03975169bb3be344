"""The README's commands work as they are written, and no page links to what is not there."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from reconciler.demo.child import Child, free_port
from tests.support.git_servers import HttpGitServer
from tests.support.kubectl import Kubectl
from tests.support.manifests import config_map
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[1]


def commands_under(heading):
    section = (ROOT / "README.md").read_text().partition(f"## {heading}\n")[2]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]


def environment():
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(script):
    done = subprocess.run(["bash", "-e"], input=script, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_commands_without_the_daemon(control_plane):
    script = re.sub(r"(.*?) +# exits 1.*", r"\1 && exit 9 || [ $? = 1 ]", commands_under("Use it without the daemon"))
    printed = run(script)
    assert "env[DEBUG]" in printed and "kubectl-set" in printed
    assert re.search(r"^\+.*DEBUG", printed, re.MULTILINE) and "deleted" in printed


def test_the_commands_for_the_daemon(control_plane, repo, tmp_path):
    repo.commit({"deploy/prod/settings.json": json.dumps(config_map("settings"))})
    *preparing, serving = commands_under("Or run the daemon as a process").splitlines()
    run("\n".join(preparing))
    # A person takes longer between two commands than the server needs to serve a new kind.
    Kubectl(control_plane.kubeconfig).until_served("environments.reconciler.dev")
    daemon = [*shlex.split(serving), "--listen", f"127.0.0.1:{free_port()}"]
    with HttpGitServer(repo, tls=False, private=False) as git, Child(daemon, log=tmp_path / "log", env=environment()):
        printed = run(commands_under("Give it an environment").replace("https://git.example/shop.git", git.url))
        assert "ConfigMap shop-prod/settings" in printed
        eventually(lambda: run("kubectl get configmap settings -n shop-prod"))
        run("kubectl delete environment prod -n reconciler-system")


def test_every_link_between_pages_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [
        (page, (page.parent / file if file else page), anchor)
        for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
        for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 50
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
