"""Terraform's state for a script that ran under a tool which kept it."""

# Terraform labels its Secret with the suffix, which must not end in a dash and a number.
_SUFFIX = "{{ env.unique }}-%s-state"


def backend_step(component: str, file: str) -> str:
    return f"""\
cat > {file} <<EOF
terraform {{
  backend "kubernetes" {{
    namespace     = "{{{{ env.k8s.namespace }}}}"
    secret_suffix = "{_SUFFIX % component[:40]}"
    config_path   = "$KUBECONFIG"
  }}
}}
EOF"""


def moving_advice(tool: str) -> str:
    return f"the state that {tool} kept stays there. Name a backend that holds it, or all is created anew."
