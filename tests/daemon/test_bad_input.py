import pytest

from tests.support.daemon import Daemon
from tests.support.git_servers import HttpGitServer
from tests.support.manifests import config_map
from tests.support.waiting import eventually


def test_each_fault_gives_one_clear_message_changes_nothing_and_delays_no_other(
    daemon, repo, kubectl, kubeconfig_of, colour
):
    unknown = '{"apiVersion": "apps/v1", "kind": "Deploymnt", "metadata": {"name": "web"}}'
    folders = ("good", "broken", "unknown", "forbidden")
    files = {f"{folder}/settings.json": config_map(folder) for folder in folders}
    repo.commit(files | {"broken/web.yaml": 'kind: Secret\ndata:\n  key: "walnut\n', "unknown/web.json": unknown})
    kubeconfig_of("reader", {"configmaps": "get,list"})
    kubectl("create", "secret", "generic", "wrong", "--from-literal=token=not-the-walnut")
    with HttpGitServer(repo, tls=False) as private, HttpGitServer(repo, tls=False, private=False) as hanging:
        hanging.answering.clear()
        for number in range(40):
            daemon.deploy(repo, f"hangs-{number}", source={"repo": hanging.url})
        faults = {
            "broken": ({"path": "broken"}, {}, "InvalidInput", "broken/web.yaml:"),
            "unknown": ({"path": "unknown"}, {}, "UnknownKind", "Did you mean Deployment?"),
            "no-path": ({"path": "goood"}, {}, "InvalidInput", "Did you mean good?"),
            "no-ref": ({"ref": "mian"}, {}, "RefNotFound", "mian"),
            "no-secret": ({"secretRef": {"name": "absent"}}, {}, "MissingReference", "absent does not exist"),
            "refused": ({"repo": private.url, "secretRef": {"name": "wrong"}}, {}, "CredentialsRefused", private.url),
            "forbidden": (
                {"path": "forbidden"},
                {"target": {"serviceAccountName": "reader"}},
                "ValidationFailed",
                "cannot patch",
            ),
            "no-namespace": (
                {"path": "good"},
                {"target": {"namespace": "absent"}},
                "MissingReference",
                "createNamespace",
            ),
            "too-often": (
                {"path": "good"},
                {"interval": "1ms"},
                "InvalidInput",
                "spec.interval: should be at least 1s",
            ),
        }
        failing = {
            name: daemon.deploy(repo, name, source={"repo": repo.url} | source, **spec)
            for name, (source, spec, *_) in faults.items()
        }
        for name, (*_, reason, words) in faults.items():
            failing[name].until(Ready=reason)
            message = failing[name].message("Ready")
            assert words in message
            assert "\n" not in message
            assert "walnut" not in message
        assert kubectl("get", "configmaps", "-l", "reconciler.dev/environment-id", "-o", "name") == ""

        daemon.deploy(repo, "good", source={"repo": repo.url, "path": "good"}).until(Synced=True)
        failing["broken"].until_applied(repo.commit({"broken/web.yaml": None}), Ready=True)
        assert eventually(lambda: failing["broken"].events("Failed"))
        hanging.answering.set()


def test_an_environment_elsewhere_acts_only_as_its_service_account(
    start_daemon, repo, kubectl, kubeconfig_of, revoke, colour
):
    revision = repo.commit({"settings.json": config_map()})
    with start_daemon("--namespace", "some-other-namespace") as daemon:
        env = daemon.deploy(repo, drift={"mode": "heal"})
        env.until(Ready="InvalidInput")
        assert "serviceAccountName is needed" in env.message("Ready")

        kubeconfig_of("deployer", {"configmaps": "*"})
        env.patch(target={"serviceAccountName": "deployer"})
        env.until_applied(revision, Drifted=False)

        revoke(kubectl, "deployer", "configmaps")
        colour("classified")
        assert "classified" not in str(env.until(Drifted="Unknown", Ready="Forbidden"))
        assert colour() == "classified"


def test_a_local_repository_needs_the_flag(crds, control_plane, namespace, repo, tmp_path):
    repo.commit({"settings.json": config_map()})
    with Daemon(control_plane.kubeconfig, namespace, tmp_path, "--watch-namespace", namespace) as daemon:
        env = daemon.deploy(repo)
        env.until(Ready=False)
        assert "--allow-local-repos" in env.message("Ready")


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ("{autoAprove: true}", "spec.autoAprove"),
        ("{prune: maybe}", "spec.prune"),
        ("{interval: 5 minutes}", "spec.interval"),
        ("{components: [{name: db, path: db, timeout: soon}]}", "spec.components[0].timeout"),
        ("{drift: {mode: fix}}", "spec.drift.mode"),
    ],
)
def test_a_slip_is_refused_with_its_path_by_the_crd_and_by_the_cli(crds, kubectl, cli, tmp_path, spec, path):
    file = tmp_path / "env.yaml"
    file.write_text(f"apiVersion: reconciler.dev/v1alpha1\nkind: Environment\nmetadata: {{name: app}}\nspec: {spec}\n")
    with pytest.raises(AssertionError) as refusal:
        kubectl("create", "-f", file)
    assert path in str(refusal.value)
    assert f"env.yaml:4: {path}" in cli("diff", "-f", file, code=2).err
