"""The hooks of a flow that log in to a cluster, as a script that exports the kubeconfig."""

import re
from collections.abc import Callable
from dataclasses import replace

from reconciler.importers.env0.flow import Flow

COMPONENT, OUTPUT = "login", "CLUSTER_KUBECONFIG"
_LOGS_IN = re.compile(
    r"\b(update|write|create|generate|get)-kubeconfig\b|\bget-credentials\b|\bkubectx\b"
    r"|\bkubeconfig[ -](save|install|get|merge|view)"
    r"|\bexport kubeconfig\b|\bkubectl config (set|use)-|\b(oc|tsh kube) login\b|\bks cluster config\b|\bkubelogin\b"
    r"|\bcivo (kubernetes|k8s|k3s) config\b|\.kube/config\b|\bKUBECONFIG=|>\s*\"?\$\{?KUBECONFIG"
)
_EDITS_MANIFESTS = re.compile(r"(\s-i\b.*|>\s*\S*|\b(cp|mv|rm|tee)\s.*)\.(ya?ml|json)\b|\b(kustomize edit|helm dep)")
_EXPORT = (
    f"{OUTPUT}=$(if command -v kubectl >/dev/null; then kubectl config view --raw --minify --flatten; "
    'else cat "$KUBECONFIG"; fi)'
)


def split(flow: Flow, with_called: Callable[[str], str]) -> tuple[Flow | None, Flow]:
    """The hooks up to the last login, which may install its tools, and the flow without them."""
    hooks = [index for index, (_, is_hook) in enumerate(flow.steps[: flow.change]) if is_hook]
    last = max((index for index in hooks if _LOGS_IN.search(with_called(flow.steps[index][0]))), default=None)
    if last is None:
        return None, flow
    taken = [index for index in hooks if index <= last]
    rest = [step for index, step in enumerate(flow.steps) if index not in taken]
    return Flow([flow.steps[index] for index in taken], len(taken), []), replace(
        flow, steps=rest, change=flow.change - len(taken)
    )


def stands_alone(text: str, rest: str) -> bool:
    """Whether the login leaves nothing but the kubeconfig for the tool and the later hooks."""
    shared = set(re.findall(r"\b(\w+)=.*ENV0_ENV\b", text)) - {"KUBECONFIG"}
    if any(name.startswith("ENV0_") or re.search(rf"\$\{{?{name}\b", rest) for name in shared):
        return False
    return not any(
        _EDITS_MANIFESTS.search(line) and not re.search(r"(?i)kube_?config|key|cred", line)
        for line in text.splitlines()
    )


def steps(login: Flow, text: str) -> list[str]:
    """It starts from an empty kubeconfig, so that a login that does nothing cannot pass for the home cluster's."""
    start = ['export KUBECONFIG="$(mktemp)"']
    if ".kube" in text:
        start = ['export HOME="$(mktemp -d)"', 'mkdir "$HOME/.kube"', 'export KUBECONFIG="$HOME/.kube/config"']
    return [*start, *login.whole(shares_variables="ENV0_ENV" in text), _EXPORT]
