"""A real Git repository that owes nothing to the user's Git configuration."""

import os
import subprocess
from pathlib import Path

from tests.support.manifests import write_files


def git_environment():
    return {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_AUTHOR_NAME": "Test",
        "GIT_AUTHOR_EMAIL": "test@example.com",
        "GIT_COMMITTER_NAME": "Test",
        "GIT_COMMITTER_EMAIL": "test@example.com",
    }


class GitRepo:
    def __init__(self, path: Path):
        self.path = path
        self.url = path.as_uri()
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main", "--template=")

    def git(self, *args, stdin=""):
        done = subprocess.run(
            ["git", *args], cwd=self.path, env=git_environment(), input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, f"git {' '.join(args)}: {done.stderr}"
        return done.stdout.strip()

    def commit(self, files=None, message="Change the manifests"):
        """Write `files` as `write_files` does, commit the whole work tree and give the sha."""
        write_files(self.path, files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")
