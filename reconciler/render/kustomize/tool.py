"""Runs kustomize on files that exist only for that run."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from reconciler.errors import RenderError
from reconciler.hosts import HostRule
from reconciler.render.process import run_tool

# A remote base may name further ones. Over SSH they would get our keys, and over file:// our disk.
_GIT = {"GIT_ALLOW_PROTOCOL": "https:http", "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_NOSYSTEM": "1"}


def run_kustomize(files: Mapping[str, bytes], top: str = ".", hosts: HostRule | None = None) -> bytes:
    """Plugins and Helm stay off, and each kustomization may read only below itself: these are the tool's defaults."""
    try:
        with tempfile.TemporaryDirectory(prefix="reconciler-kustomize-") as stage:
            for name, data in files.items():
                path = Path(stage, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            return run_tool(["kustomize", "build", "."], cwd=Path(stage, top), env=_GIT, hosts=hosts)
    except OSError as error:
        raise RenderError(f"the files for kustomize could not be written: {error.strerror}") from None
