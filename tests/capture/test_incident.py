"""`capture NAME` in a clone, into a chart's values and as a pull request. The CLI applies in the daemon's place."""

import json
from contextlib import chdir

import pytest

from reconciler.api.objects import ObjectKey
from reconciler.plan import authors
from tests.support.git_hosts import GitHubStandIn, GitLabStandIn
from tests.support.git_repo import GitRepo
from tests.support.manifests import config_map

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: {{ .Values.replicaCount }}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: "web:{{ .Values.image.tag | default .Chart.AppVersion }}"
          resources: {{ toJson .Values.resources }}
          env: {{ toJson .Values.extraEnv }}
"""
SETTINGS = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  salt: {{ randAlpha 9 }}
  colour: {{ .Values.colour }}
  theme: {{ .Values.colour }}
  size: {{ .Values.size }}
"""
CHART = {
    "chart/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\nappVersion: '1.0'\n",
    "chart/values.yaml": "replicaCount: 1\nimage: {tag: ''}\nresources: {}\nextraEnv: []\ncolour: green\nsize: s\n",
    "chart/templates/web.yaml": DEPLOYMENT,
    "chart/templates/settings.yaml": SETTINGS,
    "prod.yaml": "# Production.\nreplicaCount: 2  # enough at night\n",
}


@pytest.fixture
def deploy(crds, repo, cli, kubectl, tmp_path):
    def deploy(files, url, **spec):
        sha, file = repo.commit(files), tmp_path / "env.json"
        body = {"apiVersion": "reconciler.dev/v1alpha1", "kind": "Environment", "metadata": {"name": "prod"}}
        file.write_text(json.dumps(body | {"spec": {"source": {"repo": url}} | spec}))
        cli("apply", repo.path, "-f", file)
        kubectl("apply", "-f", str(file))
        set_status(kubectl, appliedRevision=sha)
        repo.git("remote", "add", "origin", url)

    return deploy


def set_status(kubectl, **status):
    kubectl("patch", "environment/prod", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


def test_a_clone_of_another_repository_is_refused_and_another_revision_is_named(
    deploy, repo, cli, kubectl, colour, tmp_path
):
    repo.commit({"settings.json": config_map()})
    deploy({"docs/notes.txt": "later"}, "https://me:hunter22@git.example/team/shop.git")
    colour("red")
    with chdir(repo.path / "docs"):
        assert "+++ b/settings.json" in (patch := cli("capture", "prod")).out
        assert "The clone is at" not in patch.err
        pulls = {"provider": "github", "secretRef": {"name": "token"}, "apiUrl": "https://127.0.0.1:1/api/v3"}
        kubectl("patch", "environment/prod", "--type=merge", "-p", json.dumps({"spec": {"pullRequests": pulls}}))
        assert "To send your token there" in cli("capture", "prod", "--pull-request", code=2).err
    repo.git("checkout", "--quiet", "HEAD~")
    with chdir(repo.path):
        assert "which the clone's branch lacks" in cli("capture", "prod").err
    other = GitRepo(tmp_path / "other")
    other.git("remote", "add", "origin", "https://you:hunter22@git.example/team/blog.git")
    with chdir(other.path):
        said = cli("capture", "prod", code=2).err
    assert (
        "is of https://git.example/team/blog.git, but the Environment deploys from https://git.example/team/shop"
        in said
    )


def test_an_edit_goes_into_the_values_only_where_one_value_explains_it_alone(deploy, repo, cli, kubectl):
    helm = {"valuesFiles": ["../prod.yaml"], "values": {"size": "m"}}
    deploy(CHART, "git@git.example:team/shop.git", components=[{"name": "web", "path": "chart", "helm": helm}])
    env = [{"name": "DEBUG", "value": "on"}, {"name": "DB_PASSWORD", "value": "hunter22hunter22"}]
    app = {"name": "app", "image": "web:1.10", "resources": {"limits": {"memory": "1Gi"}}, "env": env}
    kubectl(
        "patch", "deploy/web", "-p", json.dumps({"spec": {"replicas": 5, "template": {"spec": {"containers": [app]}}}})
    )
    kubectl("patch", "cm/settings", "-p", json.dumps({"data": {"colour": "red", "size": "xl"}}))
    with chdir(repo.path):
        said = cli("capture", "prod", "--write", code=1).err
    assert (repo.path / "prod.yaml").read_text() == (
        '# Production.\nreplicaCount: 5  # enough at night\nextraEnv:\n- name: DEBUG\n  value: "on"\n'
        'image:\n  tag: "1.10"\nresources:\n  limits:\n    memory: 1Gi\n'
    )
    assert "spec.replicas, as replicaCount in prod.yaml" in said
    assert "the value colour makes it, but would also change ConfigMap" in said
    assert 'give helm.values {"size":"xl"}' in said
    assert "env[DB_PASSWORD]: it looks like a secret" in said
    assert "hunter22" not in said


@pytest.mark.parametrize(("provider", "stand_in"), [("github", GitHubStandIn), ("gitlab", GitLabStandIn)])
def test_one_pull_request_names_the_editor_and_leaves_the_clone_alone(
    provider, stand_in, deploy, repo, cli, kubectl, colour, namespace, tmp_path, monkeypatch
):
    with stand_in() as host, chdir(repo.path):
        url, remote = host.url.replace(host.ROOT, "/team/shop.git"), GitRepo(tmp_path / "remote")
        deploy({"settings.json": config_map()}, url)
        remote.git("pull", "--quiet", str(repo.path), "main")
        for name, value in ((f"url.{remote.path}.insteadOf", url), ("user.name", "Bo"), ("user.email", "bo@a.example")):
            repo.git("config", name, value)
        host.tip_of = lambda branch: remote.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")
        (repo.path / "settings.json").write_text("half written")
        clone = {path: path.read_bytes() for path in repo.path.rglob("*") if path.is_file()}

        def capture(code=0):
            return cli("capture", "prod", "--pull-request", "--provider", provider, code=code).text

        colour("red")
        live = json.loads(kubectl("get", "cm/settings", "--show-managed-fields", "-o", "json"))
        named = authors.after_write((), live, [("data", "colour")], "@ann `x`", by_person=True)
        set_status(kubectl, authors=authors.stored({ObjectKey.of(live): named}).to_json())
        for name in ("GH_TOKEN", "GITHUB_TOKEN", "GITLAB_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        assert f"set {provider.upper()}_TOKEN" in capture(2)
        monkeypatch.setenv(f"{provider.upper()}_TOKEN", host.token)
        host.answers += [(200, {}, {"default_branch": "main"}), (200, {}, []), (403, {}, {"message": "No"})]
        assert "may open pull requests" in capture(2)
        assert remote.git("branch", "--format=%(refname:short)") == "main"

        assert f"Opened the pull request {host.url}/pull/1" in capture()
        branch, target, title, body = host.opened[1]
        assert (target, title) == ("main", f"Keep the hand edit in {namespace}/prod by ann x")
        assert "by `` @ann `x` `` with `kubectl-patch`" in body
        assert '"red"' in remote.git("show", f"{branch}:settings.json")
        assert "Nothing to add to the pull request" in capture()

        kubectl("patch", "cm/settings", "--field-manager=kubectl-edit", "-p", '{"data": {"colour": "pink"}}')
        assert "Added a commit to the pull request" in capture()
        assert '"pink"' in remote.git("show", f"{branch}:settings.json")
        assert "by `kubectl-edit`" in host.ours(1)[0]["body"]  # The status is behind, and its name is not used.
        assert (len(host.opened), remote.git("rev-list", "--count", f"main..{branch}")) == (1, "2")
        assert clone == {path: path.read_bytes() for path in repo.path.rglob("*") if path.is_file()}


def test_inline_values_are_edited_in_the_environments_own_file(deploy, repo, cli, kubectl):
    own = """\
apiVersion: reconciler.dev/v1alpha1
kind: Environment
metadata: {name: prod}
spec:
  components:
    - name: web
      path: chart
      helm:
        values:
          size: m  # for now
"""
    files = CHART | {"prod.yaml": own, "staging.yaml": own.replace("prod", "staging")}
    components = [{"name": "web", "path": "chart", "helm": {"values": {"size": "m"}}}]
    deploy(files, "git@git.example:team/shop.git", components=components)
    kubectl("patch", "cm/settings", "-p", json.dumps({"data": {"colour": "red", "theme": "red", "size": "xl"}}))
    with chdir(repo.path):
        cli("capture", "prod", "--write")
    assert repo.git("diff", "--name-only") == "prod.yaml"
    assert (repo.path / "prod.yaml").read_text() == own.replace("size: m", "size: xl") + "          colour: red\n"
