"""What env0 runs between a flow's hooks, for each kind of template."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Tool:
    name: str
    prefixes: tuple[str, ...]
    """How the names of its stages start."""
    files: tuple[str, ...]
    """A folder with one of these is this tool's."""
    deploy: Mapping[str, str]
    """The command of each stage, by the rest of its name."""
    destroy: Mapping[str, str]
    component: str | None = None
    """The type of component that does the same, if there is one."""


def _terraform(
    name: str, command: str, prefixes: tuple[str, ...], files: tuple[str, ...], component: str | None
) -> Tool:
    variables = '${ENV0_TERRAFORM_CONFIG_FILE_PATH:+"-var-file=$ENV0_TERRAFORM_CONFIG_FILE_PATH"}'
    init, plan = f"{command} init -input=false", f"{command} plan -input=false -out=.tf-plan {variables}"
    apply = f"{command} apply -input=false .tf-plan"
    deploy = {"Init": init, "Plan": plan, "Apply": apply, "storeState": "", "Output": ""}
    return Tool(name, prefixes, files, deploy, {"Init": init, "Plan": f"{plan} -destroy", "Destroy": apply}, component)


_STACK = 'pulumi stack select --create "$ENV0_WORKSPACE_NAME"'
_CF_STACK = '--stack-name "$ENV0_WORKSPACE_NAME"'
_NAMESPACE = '--namespace "$ENV0_K8S_NAMESPACE"'
_RELEASE = f'{_NAMESPACE} "$ENV0_WORKSPACE_NAME"'
_MANIFESTS = "$(ls *.yaml *.yml *.json 2>/dev/null | grep -v '^env0\\.' | sed 's/^/--filename=/')"

TERRAFORM = _terraform(
    "Terraform", "terraform", ("terraform", "opentofu"), ("*.tf", "*.tf.json", "*.tofu"), "terraform"
)
CLOUDFORMATION = Tool(
    "CloudFormation",
    ("cf",),
    (),
    {
        "CreateChangeSet": "",
        "Deploy": f'aws cloudformation deploy {_CF_STACK} --template-file "$STACK_TEMPLATE"',
        "Output": "",
        "storeState": "",
    },
    {"ListStackResources": "", "DeleteStack": f"aws cloudformation delete-stack {_CF_STACK}"},
)
TOOLS = (
    _terraform("Terragrunt", "terragrunt", ("terraform", "opentofu", "terragrunt"), ("terragrunt.hcl",), None),
    TERRAFORM,
    Tool(
        "Pulumi",
        ("pulumi",),
        ("Pulumi.y*ml",),
        {"Login": _STACK, "Preview": "pulumi preview", "Up": "pulumi up --yes", "storeState": "", "Output": ""},
        {"Login": _STACK, "Preview": "", "Destroy": "pulumi destroy --yes"},
    ),
    Tool(
        "Helm",
        ("helm",),
        ("Chart.yaml",),
        {"Diff": "", "Upgrade": f"helm upgrade --install {_RELEASE} .", "storeState": ""},
        {"Diff": "", "Uninstall": f"helm uninstall {_RELEASE}"},
        "manifests",
    ),
    CLOUDFORMATION,
    Tool(
        "Kubernetes",
        ("k8s",),
        (),
        {"Diff": "", "Apply": f"kubectl apply {_NAMESPACE} {_MANIFESTS}", "storeState": ""},
        {"Diff": "", "Delete": f"kubectl delete {_NAMESPACE} {_MANIFESTS}"},
        "manifests",
    ),
)


def tool_for(folder: Path, stages: list[str]) -> Tool | None:
    """env0 keeps a template's type on its servers, so the stages and the files have to tell."""
    named = [tool for tool in TOOLS if any(stage.startswith(tool.prefixes) for stage in stages)]
    for tool in named or TOOLS:
        if any(any(folder.glob(pattern)) for pattern in tool.files):
            return tool
    if named:
        return TERRAFORM if TERRAFORM in named else named[0]
    if stack_template(folder):
        return CLOUDFORMATION
    return TOOLS[-1] if file_with(folder, "*.y*ml", r"^apiVersion:") else None


def stack_template(folder: Path) -> str | None:
    return file_with(folder, "*.[yj]*", r"AWSTemplateFormatVersion|Type\W+AWS::")


def file_with(folder: Path, glob: str, pattern: str) -> str | None:
    return next((file.name for file in sorted(folder.glob(glob)) if re.search(pattern, text_of(file), re.M)), None)


def text_of(file: Path) -> str:
    """Only ever a hint, so a file that cannot be read says nothing."""
    try:
        return file.read_text(errors="ignore") if file.is_file() else ""
    except OSError:
        return ""
