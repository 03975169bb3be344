"""Terraform components through the CLI, with real OpenTofu and the real Kubernetes provider."""

import json

from tests.support.project import component, config_map
from tests.support.terraform import provider_mirror

MODULE = """\
variable "namespace" {}
variable "sizes" { type = list(number) }
variable "token" {}

module "names" { source = "../names" }

resource "kubernetes_config_map_v1" "made" {
  metadata {
    name      = module.names.name
    namespace = var.namespace
  }
  data = { total = sum(var.sizes) }
}

output "sizes" { value = var.sizes }
output "login" { value = "user:${var.token}" }
"""


def test_a_module_is_planned_applied_healed_and_destroyed(project, kubectl, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("RECONCILER_PROVIDER_MIRROR", str(provider_mirror(tmp_path / "mirror")))
    kubectl("create", "secret", "generic", "env-shop", "--from-literal=token=t0ken-value")
    project.write(config_map("app", size="{{ components.infra.exported.sizes[1] }}"))
    for name, text in {"infra": MODULE, "names": 'output "name" { value = "made" }'}.items():
        (project.root / name).mkdir()
        (project.root / name / "main.tf").write_text(text)
    infra = component(
        "infra",
        type="terraform",
        variables=[{"name": "namespace", "value": "{{ env.k8s.namespace }}"}, {"name": "sizes", "value": [2, 3]}],
        secrets=[{"name": "token", "key": "token"}],
        outputs=[{"name": "login", "sensitive": True}],
    )
    project.describe(infra, component("app", interpolate=True))

    applied = project.apply()
    assert "kubernetes_config_map_v1.made" in applied.out and "t0ken-value" not in applied.text
    assert kubectl.json("configmap/made")["data"] == {"total": "5"}
    assert project.live()["app"]["data"] == {"size": "3"}

    kubectl("patch", "configmap", "made", "-p", json.dumps({"data": {"total": "9"}}))
    (found,) = project.diff("-o", "json", code=1).json["resources"]
    assert (found["kind"], found["name"], found["cause"]) == ("Terraform", "kubernetes_config_map_v1.made", "cluster")
    assert [(one["path"], one["live"], one["desired"]) for one in found["fields"]] == [("data.total", "9", "5")]
    project.apply()
    assert kubectl.json("configmap/made")["data"] == {"total": "5"}

    kubectl("patch", "configmap", "made", "-p", json.dumps({"data": {"total": "9"}}))
    (project.root / "names" / "main.tf").write_text('output "name" { value = "renamed" }')
    assert "undoing drift would delete or replace" in project.apply(code=2).err
    assert kubectl.json("configmap/made")["data"] == {"total": "9"}
    project.apply("--yes")
    assert kubectl.json("configmap/renamed")["data"] == {"total": "5"}

    project.write(config_map("app"))
    project.describe(component("app"))
    assert "all in its Terraform state would be destroyed" in project.apply(code=2).err
    project.apply("--allow-mass-prune")
    assert not kubectl("get", "configmap", "renamed", "--ignore-not-found")
    assert not kubectl.json("secrets", "-l", "tfstate=true")["items"]
