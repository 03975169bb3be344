"""A shell in front of an empty cluster and an empty Gitea, for docs/tutorial.md."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click

from reconciler.demo.gitea import USER, running_gitea
from reconciler.demo.kubelet import Kubelet
from reconciler.demo.stage import NAMESPACE, PERSON, staged
from reconciler.errors import MissingToolError


def open_shell() -> int:
    if not shutil.which("bash"):
        raise MissingToolError("the demo's shell needs bash on PATH")
    click.secho("Starting a control plane, the daemon and Gitea, all on this machine", bold=True)
    with staged() as stage, running_gitea() as gitea, Kubelet(stage.cluster()):
        stage.run("kubectl", "config", "set-context", "--current", "--namespace", NAMESPACE)
        (folder := stage.repo.with_name("work")).mkdir()
        own = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PS1": r"(demo) \W $ ",
            "HISTFILE": os.devnull,
            "GITEA_URL": gitea.url,
            "GITEA_TOKEN": gitea.token,
            "GIT_AUTHOR_NAME": "Alice",
            "GIT_AUTHOR_EMAIL": PERSON,
        }
        click.echo(f"Gitea is at {gitea.url}. Sign in as {USER}, with the password {gitea.password}")
        click.echo("Follow docs/tutorial.md in this shell. exit stops everything, and deletes this folder.")
        # The user's own startup files could point KUBECONFIG at a real cluster.
        environment = {name: value for name, value in (stage.environment | own).items() if name != "BASH_ENV"}
        return subprocess.run(["bash", "--noprofile", "--norc"], cwd=folder, env=environment).returncode
