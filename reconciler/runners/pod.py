"""What our own image does in a run's Pod: `python -m reconciler.runners.pod unpack NAMESPACE`, and then `watch`."""

import io
import os
import signal
import sys
from pathlib import Path

import orjson

from reconciler.errors import ReconcilerError
from reconciler.masking import Masker
from reconciler.runners import bundle
from reconciler.runners.supervision import Orders, Supervision

FOLDER = Path("/reconciler-run")
INPUTS = Path("/reconciler-inputs")
VERSION = 2
"""Of a Job as a whole: its annotations, its inputs and its result."""
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def unpack(target_namespace: str) -> None:
    from reconciler.runners import kubeconfigs

    bundle.unpack(io.BytesIO(b"".join(part.read_bytes() for part in sorted(INPUTS.glob("part-*")))), FOLDER)
    kubeconfigs.write(FOLDER, _own_kubeconfig(), target_namespace, 0o644)
    for name in ("control", "result"):
        bundle.make_pipe(FOLDER / name)


def watch() -> None:
    from reconciler.runners import sealing

    # Opened first: should this process die, the container that reads it then ends too.
    with (FOLDER / "result").open("wb") as result:
        stored = orjson.loads((INPUTS / "orders").read_bytes())
        if stored.pop("version") != VERSION:
            raise ReconcilerError("the helper image is of another release than the daemon. Check --helper-image.")
        masker = Masker([(_ACCOUNT / "token").read_text()])
        supervision = Supervision(FOLDER, Orders(**stored), masker, _print)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        control = os.open(FOLDER / "control", os.O_WRONLY)  # Returns once the steps' container has started.
        signal.signal(signal.SIGTERM, lambda *_: supervision.stop())
        result.write(sealing.seal(supervision.watch(control), (INPUTS / "key").read_bytes()))


def _print(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def _own_kubeconfig() -> bytes:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    context = {"cluster": "home", "user": "run", "namespace": (_ACCOUNT / "namespace").read_text().strip()}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "run",
        "clusters": [{"name": "home", "cluster": {"server": server, "certificate-authority": f"{_ACCOUNT}/ca.crt"}}],
        "users": [{"name": "run", "user": {"tokenFile": f"{_ACCOUNT}/token"}}],
        "contexts": [{"name": "run", "context": context}],
    }
    return orjson.dumps(config)


if __name__ == "__main__":
    try:
        unpack(sys.argv[2]) if sys.argv[1] == "unpack" else watch()
    except ReconcilerError as error:
        sys.exit(str(error))
