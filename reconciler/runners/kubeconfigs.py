"""The kubeconfigs that steps see: `kubeconfig` for the target, and `home-kubeconfig` for the run's own cluster."""

from pathlib import Path

import yaml

from reconciler.kube.kubeconfig import entries, parsed


def write(folder: Path, home: bytes, target_namespace: str, mode: int) -> None:
    """Without a remote target's kubeconfig in the folder, the target is the home cluster."""
    target = folder / "kubeconfig"
    target.write_bytes(_in_namespace(target.read_bytes() if target.exists() else home, target_namespace))
    (folder / "home-kubeconfig").write_bytes(home)
    for path in (target, folder / "home-kubeconfig"):
        path.chmod(mode)


def _in_namespace(kubeconfig: bytes, namespace: str) -> bytes:
    if not namespace:
        return kubeconfig
    config = parsed(kubeconfig)
    for _, context in entries(config, "context"):
        context["namespace"] = namespace
    return yaml.safe_dump(config).encode()
