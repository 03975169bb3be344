"""The kubeconfigs that steps see: `kubeconfig` for the target, and `home-kubeconfig` for the run's own cluster."""

from pathlib import Path

import yaml

from reconciler.api.objects import Json, dig
from reconciler.errors import InvalidInputError

_CREDENTIALS = ("token", "password", "client-key-data")


def write(folder: Path, home: bytes, target_namespace: str, mode: int) -> None:
    """Without a remote target's kubeconfig in the folder, the target is the home cluster."""
    target = folder / "kubeconfig"
    target.write_bytes(_in_namespace(target.read_bytes() if target.exists() else home, target_namespace))
    (folder / "home-kubeconfig").write_bytes(home)
    for path in (target, folder / "home-kubeconfig"):
        path.chmod(mode)


def credentials(kubeconfig: bytes | None) -> list[str]:
    users = _entries(_parse(kubeconfig), "users") if kubeconfig else []
    return [str(value) for user in users for field in _CREDENTIALS if (value := dig(user, "user", field))]


def _in_namespace(kubeconfig: bytes, namespace: str) -> bytes:
    if not namespace:
        return kubeconfig
    config = _parse(kubeconfig)
    for entry in _entries(config, "contexts"):
        if isinstance(entry.get("context"), dict):
            entry["context"]["namespace"] = namespace
    return yaml.safe_dump(config).encode()


def _entries(config: Json, section: str) -> list[Json]:
    entries = config.get(section)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _parse(kubeconfig: bytes) -> Json:
    try:
        config = yaml.safe_load(kubeconfig) or {}
    except yaml.YAMLError:  # Its message would quote a credential.
        config = None
    if not isinstance(config, dict):
        raise InvalidInputError("the run's kubeconfig is not readable as YAML")
    return config
