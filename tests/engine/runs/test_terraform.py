"""Terraform components through the CLI, with real OpenTofu and the real Kubernetes provider."""

import json

from reconciler.demo import tools
from tests.support.git_repo import GitRepo
from tests.support.git_servers import HttpGitServer
from tests.support.manifests import config_map
from tests.support.project import component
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


def test_a_module_is_planned_applied_healed_and_destroyed(project, cli, kubectl, namespace, tmp_path, monkeypatch):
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

    before = project.versions()
    assert "kubernetes_config_map_v1.made" in project.diff(code=1).out
    assert project.versions() == before and not kubectl("get", "leases", "-o", "name")

    applied = project.apply()
    assert "kubernetes_config_map_v1.made" in applied.out and "t0ken-value" not in applied.text
    assert kubectl.json("configmap/made")["data"] == {"total": "5"}
    assert project.live()["app"]["data"] == {"size": "3"}

    kubectl("patch", "configmap", "made", "-p", json.dumps({"data": {"total": "9"}}))
    before = project.versions(), kubectl.json("leases")["items"]
    (found,) = project.diff("-o", "json", code=1).json["resources"]
    assert (project.versions(), kubectl.json("leases")["items"]) == before
    assert (found["kind"], found["name"], found["cause"]) == ("Terraform", "kubernetes_config_map_v1.made", "cluster")
    assert [(field["path"], field["live"], field["desired"]) for field in found["fields"]] == [("data.total", "9", "5")]
    assert "made: Terraform code is never edited" in cli(*project.arguments("capture"), code=1).err
    project.apply()
    assert kubectl.json("configmap/made")["data"] == {"total": "5"}

    kubectl("patch", "configmap", "made", "-p", json.dumps({"data": {"total": "9"}}))
    (project.root / "names" / "main.tf").write_text('output "name" { value = "renamed" }')
    assert "undoing drift would delete or replace" in project.apply(code=2).err
    assert kubectl.json("configmap/made")["data"] == {"total": "9"}
    project.apply("--yes")
    assert kubectl.json("configmap/renamed")["data"] == {"total": "5"}

    project.write(config_map("app", key="value"))
    project.describe(component("app"))
    assert "all in its Terraform state would be destroyed" in project.apply(code=2).err
    project.apply("--allow-mass-prune")
    assert not kubectl("get", "configmap", "renamed", "--ignore-not-found")
    assert not kubectl.json("secrets", "-l", "tfstate=true")["items"]


def test_files_come_from_other_repositories_and_credentials_stay_with_their_host(project, kubectl, repo, tmp_path):
    tools.put_on_path("runs")
    repo.commit({"infra/main.tf": 'variable "size" {}'})
    shared = GitRepo(tmp_path / "shared")
    shared.commit({"prod.tfvars": "size = 3", "more/outputs.tf": 'output "doubled" { value = var.size * 2 }'})
    shared.git("tag", "v1")
    shared.commit({"prod.tfvars": "size = 4", "more/outputs.tf": "broken"})
    with (
        HttpGitServer(repo, tls=False) as own,
        HttpGitServer(shared, tls=False) as beside,
        HttpGitServer(shared, tls=False) as foreign,
    ):
        beside.token = own.token
        kubectl("create", "secret", "generic", "git", f"--from-literal=token={own.token}")

        def describe(overlays):
            source = {"repo": own.url, "ref": "main", "secretRef": {"name": "git"}}
            files = {
                "variablesFile": {"source": beside.url, "path": "prod.tfvars"},
                "overlayFiles": [{"source": overlays, "ref": "v1", "paths": ["more"]}],
            }
            project.describe(component("infra", type="terraform", source=source, **files))

        project.write()
        describe(foreign.url.replace("127.0.0.1", "localhost"))
        assert "wants credentials" in project.apply(code=2).err
        assert set(foreign.logins) == {""}

        describe(beside.url)
        project.apply()
    assert project.store().load().runs["infra"].outputs == {"doubled": 8}
