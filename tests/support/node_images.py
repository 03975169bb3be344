"""Images for the node, made with buildah and no registry. Layers stay in buildah's store between runs."""

import fcntl
import hashlib
import io
import json
import platform
import shutil
import ssl
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_BASE_FILE = f"""\
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin LANG=C.UTF-8 SSL_CERT_FILE={_BUNDLE} PIP_CERT={_BUNDLE}
"""
# On the base and not on our image, so that a change to our source does not install Ansible again.
_ANSIBLE = """\
RUN apt-get update && apt-get install --yes --no-install-recommends ansible-core openssh-client openssh-server \\
    && rm -rf /var/lib/apt/lists/* && mkdir -p /run/sshd
COPY . /kubespray
"""


def run(*command, stdin=""):
    __tracebackhide__ = True
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, f"{' '.join(map(str, command))}:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def build_ours():
    """The id of the project's Dockerfile, built from the work tree."""
    with _alone():
        return _build(ROOT, ROOT / "Dockerfile", f"--build-arg=BASE={base()}", "--layers")


def build_ansible():
    """The id of an image with Ansible, an sshd and the tests' playbooks."""
    with _alone():
        parent = base()
    return build_on(parent, _ANSIBLE, ROOT / "tests/controllers/operations/kubespray")


def build_on(parent, steps, context):
    """The id of an image that adds Dockerfile `steps` to the image `parent`."""
    with _alone(), tempfile.NamedTemporaryFile("w") as file:
        Path(file.name).write_text(f"FROM {parent}\n{steps}\n")
        return _build(context, file.name, "--layers")


def export(image, name, archive):
    run("buildah", "push", "--quiet", image, f"docker-archive:{archive}:{name}")


def write_busybox(name, archive, command, files):
    """An image of one layer with busybox's programs in /bin, and `files`: {path in the image: path here}."""
    busybox = shutil.which("busybox")
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode="w", dereference=True) as layer:
            for inside, here in {"/bin/busybox": busybox, **files}.items():
                layer.add(here, inside.lstrip("/"))
            for program in sorted(set(run(busybox, "--list").split()) - {"busybox"}):
                layer.addfile(_entry(f"bin/{program}", type=tarfile.SYMTYPE, linkname="busybox"))
            layer.addfile(_entry("tmp", type=tarfile.DIRTYPE, mode=0o1777))
        content = buffer.getvalue()
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Cmd": list(command), "Env": ["PATH=/usr/local/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(content).hexdigest()}"]},
    }
    index = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    members = {"layer.tar": content, "config.json": json.dumps(config).encode()}
    with tarfile.open(archive, "w") as image:
        for path, data in (members | {"manifest.json": json.dumps(index).encode()}).items():
            image.addfile(_entry(path, size=len(data)), io.BytesIO(data))


def _entry(path, **fields):
    entry = tarfile.TarInfo(path)
    for name, value in fields.items():
        setattr(entry, name, value)
    return entry


@contextmanager
def _alone():
    """Whoever comes second finds the first one's layers, and does not make them again."""
    with Path("/run/lock/reconciler-images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _build(context, file, *flags):
    with tempfile.NamedTemporaryFile("r") as built:
        options = ("--isolation=chroot", "--pull-never", f"--file={file}", f"--iidfile={built.name}")
        run("buildah", "build", *options, *flags, context)
        return Path(built.name).read_text().removeprefix("sha256:")


def base():
    """In place of python:3-slim: this machine's Debian release, from its own mirror, trusting what it trusts."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    trusted = Path(ssl.get_default_verify_paths().cafile or _BUNDLE).read_bytes()
    name = f"localhost/reconciler-base:{release}-{hashlib.sha256(trusted + _BASE_FILE.encode()).hexdigest()[:8]}"
    if name in run("buildah", "images", "--format={{.Name}}:{{.Tag}}").split():
        return name
    mirrors = run("apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", f"Codename: {release}").split()
    assert mirrors, "The base image comes from this machine's Debian mirror, and apt knows none. Run: apt-get update"
    with tempfile.TemporaryDirectory() as folder:
        root, file = Path(folder, "root"), Path(folder, "Dockerfile")
        # What debootstrap mounts goes away with the mount namespace, before the folder is removed.
        debootstrap = ("unshare", "--mount", "debootstrap", "--variant=minbase", "--include=python3-venv")
        run(*debootstrap, release, root, mirrors[0])
        for spare in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man"):
            shutil.rmtree(root / spare)
            (root / spare).mkdir()
        (root / "usr/local/bin/python").symlink_to("/usr/bin/python3")
        (root / _BUNDLE.lstrip("/")).write_bytes(trusted)
        file.write_text(_BASE_FILE)
        _build(root, file, f"--tag={name}")
    return name
