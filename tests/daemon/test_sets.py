"""A set with a real daemon, as a user drives it."""

from reconciler.api.names import API_VERSION
from reconciler.kube.client import ENVIRONMENTS, SETS
from tests.support.manifests import config_map, manifest, write_files
from tests.support.waiting import eventually


def test_a_set_follows_folders_and_the_commands_know_it(daemon, repo, cli, namespace, colour, tmp_path):
    def status():
        return cli("status", "set/apps", "-o", "json").json

    def counts(**wanted):
        return wanted.items() <= status()["environments"].items()

    repo.commit({f"apps/{name}/map.yaml": config_map(name, colour="blue") for name in "ab"})
    template = {
        "metadata": {"name": "{{ each.folder.name }}"},
        "spec": {"source": {"repo": repo.url, "path": "{{ each.folder.path }}"}, "autoApprove": True},
    }
    spec = {"each": [{"folders": {"source": {"repo": repo.url}, "match": ["apps/*"]}}], "template": template}
    body, file = manifest(API_VERSION, "EnvironmentSet", "apps", namespace=namespace, spec=spec), tmp_path / "set.yaml"
    write_files(tmp_path, {file.name: body})
    assert f"Environment {namespace}/b" in cli("diff", "-f", file, code=1).out
    daemon.cluster.create(SETS, body)
    eventually(lambda: counts(total=2, synced=2, healthy=2))

    cli("suspend", "a", "--reason", "incident")
    eventually(lambda: "a: Suspended: incident" in cli("status", "set/apps").out)
    cli("diff", "-f", file)
    assert "environmentset/apps" in cli("status").out

    repo.commit({"apps/a/map.yaml": None, "apps/b/map.yaml": None, "README": ""})
    assert "need approval, because the set has no items" in cli("diff", "-f", file, code=1).text
    cli("sync", "set/apps")
    eventually(lambda: status().get("pendingPlan"))
    assert counts(total=2, suspended=1)
    assert "What a, b deployed stays" in cli("approve", "set/apps").out
    eventually(lambda: counts(total=0))
    assert (list(daemon.cluster.objects(ENVIRONMENTS, namespace)), colour(name="a")) == ([], "blue")
    eventually(lambda: len(cli("history", "set/apps", "-o", "json").json) == 2)
    eventually(lambda: "approve" in cli("changes", "set/apps").out)

    cli("suspend", "set/apps")
    repo.commit({"apps/c/map.yaml": config_map("c")})
    cli("sync", "set/apps")
    eventually(lambda: ("Synced", "False", "Suspended") in map(_brief, status()["conditions"]))
    assert counts(total=0)
    daemon.cluster.delete(SETS, namespace, "apps")


def _brief(condition):
    return condition["type"], condition["status"], condition["reason"]
