"""Fixtures for tests that run the daemon, and for what it reads and tells."""

import pytest

from reconciler.api.objects import canonical
from reconciler.kube.client import CONFIG_MAPS, SECRETS
from tests.support.daemon import Daemon, cluster_of, install_crds
from tests.support.receiver import Receiver
from tests.support.waiting import eventually


@pytest.fixture(scope="session")
def crds(control_plane):
    install_crds(control_plane.kubeconfig)


@pytest.fixture
def start_daemon(crds, control_plane, namespace, tmp_path):
    def daemon(*flags, folder=tmp_path, **options):
        own = ("--watch-namespace", namespace, "--allow-local-repos")
        return Daemon(control_plane.kubeconfig, namespace, folder, *own, *flags, **options)

    return daemon


@pytest.fixture
def daemon(start_daemon):
    with start_daemon() as running:
        yield running


@pytest.fixture
def notify(target, slack):
    return [target("slack", "slack", {"url": slack.url}, events=["drift", "healed"])]


@pytest.fixture
def headlines(slack):
    """The start of each Slack message so far, such as `Drift` or `Healed`."""
    return lambda: [message["text"].partition(" in ")[0] for message in slack.messages]


@pytest.fixture
def colour(control_plane, namespace):
    """Reads, or with a value sets by hand, the one key of a ConfigMap. Polling with kubectl would cost far more."""
    cluster = cluster_of(control_plane.kubeconfig, "kubectl-patch")

    def read_or_set(value=None, name="settings"):
        if value:
            cluster.patch(CONFIG_MAPS, namespace, name, canonical({"data": {"colour": value}}))
        return value or (cluster.get(CONFIG_MAPS, namespace, name) or {})["data"]["colour"]

    return read_or_set


@pytest.fixture
def kubeconfig_of(control_plane, kubectl, tmp_path):
    """Makes a ServiceAccount with the given verbs on each resource, and gives a kubeconfig that logs in as it."""

    def make(name, rights):
        kubectl.service_account(name, rights)
        file = tmp_path / f"{name}.kubeconfig"
        token = kubectl("create", "token", name).strip()
        file.write_text(control_plane.kubeconfig.read_text().replace(control_plane.token, token))
        return file

    return make


@pytest.fixture
def revoke():
    """Deletes the RoleBinding of an account's name, and waits until the server's cache of rights has followed."""

    def delete(kubectl, account, resource):
        kubectl("delete", "rolebinding", account)
        user = f"--as=system:serviceaccount:{kubectl.namespace}:{account}"
        eventually(lambda: kubectl("auth", "can-i", "get", resource, user, check=False).startswith("no"))

    return delete


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def target(control_plane, namespace):
    """Makes a Secret with these keys, and gives a notification target that names it."""

    def make(kind, name, keys, **more):
        secret = {"metadata": {"name": name, "namespace": namespace}, "stringData": keys}
        cluster_of(control_plane.kubeconfig).create(SECRETS, secret)
        return {"type": kind, "secretRef": {"name": name}} | more

    return make
