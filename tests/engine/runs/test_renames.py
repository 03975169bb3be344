"""A Terraform module under a new name, with real OpenTofu. test_scripts.py has the same for scripts."""

from reconciler.demo import tools
from reconciler.runners.terraform.state import state_secret
from tests.support.manifests import config_map


def test_a_renamed_module_keeps_its_resources(project, kubectl):
    def describe(name, spec=None, **fields):
        project.write(config_map("app", id=f"{{{{ components.{name}.exported.id }}}}"))
        module = {"name": name, "type": "terraform", "module": {"source": "./module"}, **fields}
        module["variables"] = [{"name": "TF_WORKSPACE", "value": "prod"}]
        project.describe(module, {"name": "app", "path": "app", "interpolate": True}, **spec or {})

    def states():
        return [
            secret["metadata"]["name"] for secret in kubectl.json("secrets", "-l", "tfstateWorkspace=prod")["items"]
        ]

    tools.put_on_path("runs")
    project.write(to="module")
    code = 'resource "terraform_data" "db" {}\noutput "id" { value = terraform_data.db.id }\n'
    (project.root / "module" / "main.tf").write_text(code)
    describe("old")
    project.apply()
    made = project.live()["app"]["data"]

    describe("new")
    assert "give it renamedFrom: old" in project.apply("--yes", code=2).err

    describe("new", renamedFrom="old")
    foreseen = project.diff("-o", "json", code=1).json["resources"]
    assert [resource["state"] for resource in foreseen] == ["modified"]  # Its address moves.
    project.apply()
    assert project.live()["app"]["data"] == made
    assert states() == [state_secret(project.owner, "new", "prod")]

    describe("new", {"requests": {"rollback": {"to": 1}}})
    project.apply()
    assert list(project.store().load().runs) == ["new"] and project.live()["app"]["data"] == made

    project.lose_record()
    describe("newer", renamedFrom="new")
    project.apply()
    assert project.live()["app"]["data"] == made
    assert states() == [state_secret(project.owner, "newer", "prod")]
