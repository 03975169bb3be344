"""One folder, deployed twice on each stage: an install, and then an upgrade."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field

import yaml

from reconciler.kube.client import NAMESPACES
from tests.conformance import stored
from tests.support.cli import Cli

_NAME = "trial"


@dataclass
class Result:
    objects: int = 0
    refused: str = ""
    """Why the real tool does not deploy it."""
    faults: list[str] = field(default_factory=list)


def run(source, theirs, ours, scratch):
    folder, result = shutil.copytree(source, scratch / "files"), Result()
    chart_file, cli = folder / "Chart.yaml", Cli(_NAME)
    flags = (folder, f"--kubeconfig={ours.kubeconfig}", f"--env={_NAME}")
    flags += (f"--release-name={_NAME}",) * chart_file.exists()
    for stage in (theirs, ours):
        stage.clear()
        stage.cluster.create(NAMESPACES, {"metadata": {"name": _NAME}})
    for step in ("install", "upgrade"):
        try:
            text, random = _deploy(step, folder, theirs.kubeconfig)
        except subprocess.CalledProcessError as failure:
            result.refused = f"{step}: {failure.stderr.strip().splitlines()[-1][:200]}"
            return result
        applied = cli("apply", *flags, "--timeout=1m", code=None)
        if applied.code:
            result.faults.append(f"{step}: we refuse it: {applied.err.strip()[:600]}")
            return result
        wanted = theirs.objects()
        found = list(stored.differences(wanted, ours.objects(), random, text))
        if (their_jobs := sorted(theirs.jobs.values())) != (our_jobs := sorted(ours.jobs.values())):
            found.append(f"we ran the Jobs {our_jobs}, and they ran {their_jobs}")
        if (compared := cli("diff", *flags, code=None)).code:
            found.append(f"diff finds something right after the apply: {compared.text.strip()[:600]}")
        result.objects, result.faults = len(wanted), result.faults + [f"{step}: {difference}" for difference in found]
        if chart_file.exists():
            chart_file.write_text(re.sub(r"(?m)^version:.*", "version: 999.0.0", chart_file.read_text()))
    return result


def _deploy(step, folder, kubeconfig):
    """Gives the text that the real tool deployed, and the fields that are random in it."""

    def call(tool, *arguments):
        command = [tool, f"--kubeconfig={kubeconfig}", f"--namespace={_NAME}", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    if (folder / "Chart.yaml").exists():
        renders = [call("helm", "template", _NAME, folder, "--kube-version=1.34.0") for _ in range(2)]
        call("helm", step, _NAME, folder, "--timeout=1m")
        documents = ([body for body in yaml.load_all(text, yaml.CBaseLoader) if body] for text in renders)
        return renders[0], stored.random_fields(*documents)
    # Given --namespace, kubectl refuses an object that names another.
    kubectl = ["kubectl", f"--kubeconfig={kubeconfig}"]
    subprocess.run([*kubectl, "config", "set-context", "--current", f"--namespace={_NAME}"], capture_output=True)
    how = ["-k"] if any(folder.glob("[kK]ustomization*")) else ["-R", "-f"]
    subprocess.run([*kubectl, "apply", *how, str(folder)], capture_output=True, text=True, check=True)
    return "".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file()), set()
