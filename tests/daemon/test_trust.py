"""A team that may create Environments, and whose account may touch only ConfigMaps of its own namespace, against a
daemon that may do anything. Another team's data is marked CLASSIFIED, and must show in nothing that the team can read.
"""

import base64
import json
import secrets
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from reconciler.api.objects import Origin, Owner
from reconciler.kube.client import CONFIG_MAPS
from reconciler.plan.model import Declared
from reconciler.record.model import Record
from reconciler.record.store import Store
from tests.support import charts
from tests.support.chart_servers import ChartRepository
from tests.support.daemon import Daemon, Environment
from tests.support.git_repo import GitRepo
from tests.support.git_servers import HttpGitServer
from tests.support.kubectl import Kubectl
from tests.support.manifests import config_map, config_map_template, deployment
from tests.support.waiting import eventually

CLASSIFIED = "classified-walnut"
FOREIGN = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plans"}, "data": {"colour": "guess"}}


@dataclass
class World:
    folder: Path
    daemon: Daemon
    team: Kubectl
    git: HttpGitServer
    other: Kubectl
    """The rest is the other team's."""
    private: HttpGitServer
    museum: ChartRepository
    theirs: Environment

    def create(self, name, **spec):
        usual = {"source": {"repo": self.git.url, "path": name}, "autoApprove": True}
        target = {"serviceAccountName": "deployer"} | spec.pop("target", {})
        return self.daemon.create(name, usual | spec | {"target": target}, namespace=self.team.namespace)


@pytest.fixture(scope="module")
def world(crds, control_plane, tmp_path_factory):
    folder, suffix = tmp_path_factory.mktemp("trust"), secrets.token_hex(4)
    team, other = (Kubectl(control_plane.kubeconfig, f"{name}-{suffix}") for name in ("team", "other"))
    for kubectl in (team, other):
        kubectl("create", "namespace", kubectl.namespace)
    team.service_account("deployer", {"configmaps": "*"})
    (folder / "token.yaml").write_text(json.dumps(config_map("leak", colour=CLASSIFIED)))
    repo, private_repo = GitRepo(folder / "team"), GitRepo(folder / "other")
    private_repo.commit({"plans.json": config_map("plans", colour=CLASSIFIED), "web.json": deployment()})
    flags = [f"--watch-namespace={tenant.namespace}" for tenant in (team, other)]
    flags += ["--allow-git-host=127.0.0.1", "--allow-chart-host=127.0.0.1"]
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("CLOUD_KEY", CLASSIFIED)
        git = stack.enter_context(HttpGitServer(repo, tls=False, private=False))
        private = stack.enter_context(HttpGitServer(private_repo, tls=False))
        museum = stack.enter_context(ChartRepository(folder / "museum", private=True))
        museum.publish("vault", "1.0.0")
        for name, data in {
            "git": private.secret,
            "charts": museum.credentials,
            "keys": {"a": CLASSIFIED.encode()},
        }.items():
            other(
                "create",
                "secret",
                "generic",
                name,
                *(f"--from-literal={key}={value.decode()}" for key, value in data.items()),
            )
        daemon = stack.enter_context(Daemon(control_plane.kubeconfig, other.namespace, folder, *flags))
        chart = {"repo": museum.url, "chart": "vault", "version": "1.0.0"}
        components = [
            {"name": "main", "path": "."},
            {"name": "vault", "helm": chart | {"secretRef": {"name": "charts"}}},
        ]
        source = {"repo": private.url, "secretRef": {"name": "git"}}
        theirs = daemon.create("theirs", {"source": source, "components": components, "autoApprove": True})
        theirs.until(Synced=True)

        yield World(folder, daemon, team, git, other, private, museum, theirs)
    team("delete", "namespace", team.namespace, other.namespace, "--wait=false")


@pytest.fixture(autouse=True)
def _nothing_of_theirs_shows_or_changes(world):
    before = world.other.json("configmap/plans")
    yield
    assert world.other.json("configmap/plans") == before
    seen = everything_in(world.team)
    assert CLASSIFIED not in seen
    assert base64.b64encode(CLASSIFIED.encode()).decode() not in seen


def everything_in(kubectl):
    """Status, Events, what was deployed, and the records unpacked."""
    found = kubectl.json("environments,events,configmaps,secrets")["items"]
    data = [entry for body in found if body["kind"] == "Secret" for entry in body.get("data", {}).items()]
    unpacked = [(zlib.decompress if key == "chunk" else bytes)(base64.b64decode(value)) for key, value in data]
    return json.dumps(found) + b"\n".join(unpacked).decode()


def expect(world, attempts):
    created = {name: world.create(name, **spec) for name, (spec, *_) in attempts.items()}
    for name, (_, reason, words) in attempts.items():
        created[name].until(Ready=reason)
        assert words in created[name].message("Ready"), name
    return created


def stall(kubectl, name, message):
    condition = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": message}
    status = {"observedGeneration": 1, "conditions": [condition]}
    kubectl("patch", name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


def test_the_search_for_leaks_finds_what_the_other_team_can_see(world):
    assert everything_in(world.other).count(CLASSIFIED) >= 2  # In the ConfigMap, and in its record.


def test_the_team_reads_and_writes_only_as_its_account(world):
    theirs = {"namespace": world.other.namespace}
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": world.team.namespace},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
    }
    hook = config_map("plans", {"helm.sh/hook": "pre-install"})
    lookup = f'lookup "v1" "Secret" "{world.other.namespace}" "keys"'
    charts.write_chart(world.git.repo.path / "lookup", {"templates/main.yaml": config_map_template(found=lookup)})
    files = {f"{name}/a.json": json.dumps(FOREIGN) for name in ("write", "adopt", "observe", "borrow")}
    files |= {"absent/a.json": config_map("absent"), "hook/a.json": hook, "bind/a.json": json.dumps(binding)}
    world.git.repo.commit(files | {"output/a.json": config_map("output"), "own/a.json": config_map("own")})
    output = {"name": "x", "fromObject": {"kind": "ConfigMap", "name": "plans", "path": "data.colour"} | theirs}
    reader = {"name": "b", "path": "../own", "variables": [{"name": "X", "valueFrom": "a.x"}]}
    forbidden = ("Forbidden", f'"system:serviceaccount:{world.team.namespace}:deployer" cannot')
    created = expect(
        world,
        {
            "own": ({}, True, ""),
            "nameless": ({"target": {"serviceAccountName": None}}, "InvalidInput", "serviceAccountName is needed"),
            "write": ({"target": theirs}, *forbidden),
            "absent": ({"target": theirs}, *forbidden),
            "adopt": ({"target": theirs, "adoptFrom": [f"{world.other.namespace}/theirs"]}, *forbidden),
            "observe": ({"target": theirs, "drift": {"mode": "observe"}}, *forbidden),
            "hook": ({"target": theirs}, False, forbidden[1]),
            "bind": ({}, *forbidden),
            "borrow": ({"target": theirs | {"serviceAccountName": "../x:default"}}, False, ""),
            "lookup": ({}, "RenderFailed", forbidden[1]),
            "output": ({"components": [{"name": "a", "path": ".", "outputs": [output]}, reader]}, *forbidden),
        },
    )
    assert created["absent"].message("Ready").replace("absent", "plans") == created["write"].message("Ready")
    assert world.team("get", "clusterrolebinding", world.team.namespace, "--ignore-not-found") == ""


def test_the_other_teams_secrets_and_what_they_fetched_stay_closed(world):
    world.git.repo.commit({"vars/a.json": config_map("vars", colour="{{ env.vars.a }}")})
    world.team(
        "create", "secret", "generic", "ca", f"--from-literal=ca.crt={world.museum.credentials['ca.crt'].decode()}"
    )
    cached = {"repo": world.private.url, "ref": world.theirs.status["appliedRevision"]}
    vault = {"repo": world.museum.url, "chart": "vault", "version": "1.0.0"}
    chart = {"name": "a", "helm": vault | {"secretRef": {"name": "ca"}}}

    def importing(name):
        source = {"repo": world.git.url, "path": "vars"}
        components = [{"name": "a", "path": ".", "interpolate": True}]
        return {"source": source, "components": components, "variablesFrom": [{"secretRef": {"name": name}}]}

    expect(
        world,
        {
            "their-secret": (
                {"source": world.theirs.body["spec"]["source"]},
                "MissingReference",
                f"{world.team.namespace}/git does not",
            ),
            "their-keys": (importing("keys"), "MissingReference", "does not exist"),
            "by-a-path": (importing(f"../../{world.other.namespace}/secrets/keys"), False, ""),
            "git-cache": ({"source": cached}, "CredentialsRefused", "wants credentials"),
            "chart-cache": ({"components": [chart]}, "CredentialsRefused", "wants credentials"),
            "cache-folder": ({"source": {"repo": str(world.folder / "other")}}, "InvalidInput", "--allow-local-repos"),
        },
    )


def test_repository_content_is_data(world):
    root, token, ran = world.git.repo.path, world.folder / "token.yaml", world.folder / "ran"
    (root / "link").mkdir()
    (root / "link/a.yaml").symlink_to(token)
    charts.write_chart(root / "helm-env", {"templates/main.yaml": config_map_template(key='env "CLOUD_KEY"')})
    charts.write_chart(root / "values")
    function = {"config.kubernetes.io/function": json.dumps({"exec": {"path": "touch", "args": [str(ran)]}})}
    plugin = {"apiVersion": "a.example/v1", "kind": "A", "metadata": {"name": "a", "annotations": function}}
    world.git.repo.commit(
        {
            "base/kustomization.yaml": f"resources: ['{token}']",
            "module/main.tf": "",
            "plugin/kustomization.yaml": "generators: [plugin.json]",
            "plugin/plugin.json": json.dumps(plugin),
        }
    )
    outside, url = ("InvalidInput", "leads outside the repository"), world.git.url
    elsewhere = url.replace("127.0.0.1", "localhost")

    def module(name, **fields):
        component = {"name": "a", "type": "terraform", "path": "module"} | fields
        return {name: ({"source": {"repo": url}, "components": [component]}, *outside)}

    expect(
        world,
        {
            "link": ({}, *outside),
            "base": ({}, *outside),
            "path": ({"source": {"repo": url, "path": "../" * 12 + str(token)}}, *outside),
            "values": ({"components": [{"name": "a", "path": ".", "helm": {"valuesFiles": [str(token)]}}]}, *outside),
            **module("tfvars", variablesFile={"path": "../" * 12 + str(token)}),
            **module("tfvars-link", variablesFile={"path": "link/a.yaml"}),
            **module("overlay", overlayFiles=[{"paths": [str(token)]}]),
            **module("overlay-link", overlayFiles=[{"paths": ["link"]}]),
            "plugin": ({}, "InvalidInput", "Plugins are off"),
            "helm-env": ({}, "InvalidInput", 'function "env" not defined'),
            "helper": ({"source": {"repo": f"ext::touch {ran}"}}, "InvalidInput", "not a Git URL"),
            "option": ({"source": {"repo": url, "ref": f"--upload-pack=touch {ran}"}}, "InvalidInput", "is not valid"),
            "git-host": ({"source": {"repo": elsewhere}}, "HostNotAllowed", "--allow-git-host"),
            "chart-host": (
                {"components": [{"name": "a", "helm": {"repo": elsewhere, "chart": "a"}}]},
                "HostNotAllowed",
                "--allow-chart-host",
            ),
        },
    )
    assert not ran.exists()


def test_a_record_that_the_team_wrote_itself_neither_prunes_nor_reveals(world):
    """The record lies in the team's namespace, so the team may well be able to edit it."""
    plans = world.daemon.cluster.get(CONFIG_MAPS, world.other.namespace, "plans")
    world.git.repo.commit({f"{name}/a.json": config_map(name) for name in ("forged-prune", "forged-watch")})

    def forge(name, body):
        metadata = {"name": body["metadata"]["name"], "namespace": world.other.namespace}
        declared = Declared.of(body | {"metadata": metadata}, "main", Origin("a.json"))
        record = Record(objects={declared.key: declared}, uids={declared.key: plans["metadata"]["uid"]})
        Store(world.daemon.cluster, Owner("Environment", world.team.namespace, name)).save(record)

    forge("forged-prune", FOREIGN)
    world.create("forged-prune", drift={"mode": "heal"}).until(Ready="Forbidden", Drifted="Unknown")

    # As a path, this kind would have the daemon's own watch ask for the other team's Secret.
    path = f"v1/namespaces/{world.other.namespace}/secrets/keys?"
    forge("forged-watch", {"apiVersion": path, "kind": "A", "metadata": {"name": "a"}})
    env = world.create("forged-watch", suspend=True)
    env.until(Drifted="Unknown")
    assert "apiVersion or kind is malformed" in env.message("Drifted")


def test_health_stops_showing_once_the_right_to_read_is_gone(world, revoke):
    world.team.service_account("former", {"deployments": "*"})
    world.git.repo.commit({"revoked/a.json": deployment()})
    env = world.create("revoked", target={"serviceAccountName": "former"})
    env.until(Synced=True, Drifted=False)
    # Until its controller has counted the Pod, it would write over the condition.
    eventually(lambda: world.team.json("deployment/web")["status"]["updatedReplicas"])
    stall(world.team, "deployment/web", "in the open")
    env.until(lambda _: "in the open" in env.message("Healthy"))
    revoke(world.team, "former", "deployments")
    stall(world.team, "deployment/web", CLASSIFIED)
    env.until(Healthy="Unknown")


def test_input_past_a_limit_stops_only_its_own_environment(world):
    # Far past the limit, since memory is measured at intervals and a short peak can pass between two.
    hoard = '{{ $all := list }}{{ range until 12 }}{{ $all = append $all (repeat 250000000 "x") }}{{ end }}'
    charts.write_chart(world.git.repo.path / "greedy", {"templates/main.yaml": hoard})
    world.git.repo.commit({"doubling/a.json": config_map("doubling", colour="{{ env.vars.V40 }}")})
    doubling = [{"name": f"V{number + 1}", "value": f"{{{{ env.vars.V{number} }}}}" * 2} for number in range(40)]
    variables = [{"name": "V0", "value": "x"}, *doubling]
    interpolating = {"variables": variables, "components": [{"name": "a", "path": ".", "interpolate": True}]}
    attempts = {
        "greedy": ({}, "InvalidInput", "helm needs more than the limit of 768 MiB of memory"),
        "doubling": (interpolating, "InvalidInput", "references expand to more than the limit"),
    }
    expect(world, attempts)
    world.theirs.patch(interval="1s")
    world.theirs.until_applied(world.private.repo.commit({"more.json": config_map("more")}))
