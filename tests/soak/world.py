"""A control plane, a Git host, Slack and the daemon, with the people who commit, edit and approve."""

import base64
import json
import os
import random
import subprocess
import sys
from contextlib import contextmanager, suppress

from reconciler.api.names import API_VERSION, ENVIRONMENT_LABEL
from reconciler.api.objects import Owner, canonical
from reconciler.demo.control_plane import ControlPlane
from reconciler.demo.counters import samples
from reconciler.demo.slack import SlackStandIn
from reconciler.errors import ClusterError
from reconciler.kube.cluster import APPROVALS, CONFIG_MAPS, ENVIRONMENTS, EVENTS, SECRETS
from tests.soak.model import SECRET_MARK, Model, value_of
from tests.soak.witness import Witness
from tests.support.daemon import Daemon, cluster_of, install_crds
from tests.support.git_repo import GitRepo
from tests.support.git_servers import HttpGitServer
from tests.support.kubectl import Kubectl
from tests.support.project import config_map, manifest
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

NAMESPACE = "default"
PATIENCE = 180
_RESOURCES = {"ConfigMap": CONFIG_MAPS, "Secret": SECRETS}


class World:
    def __init__(self, running, folder, seed, environments):
        self.folder, self.random = folder, random.Random(seed)
        self.plane = running.enter_context(ControlPlane(folder / "plane", controllers=False))
        self.kubectl = Kubectl(self.plane.kubeconfig, NAMESPACE)
        self.cluster = cluster_of(self.plane.kubeconfig, "kubectl-edit")
        install_crds(self.plane.kubeconfig)
        self.model = Model(GitRepo(folder / "repo"), self.random, environments)
        self.git = running.enter_context(HttpGitServer(self.model.repo, tls=False, private=False))
        self.slack, self.proxy = running.enter_context(SlackStandIn()), running.enter_context(Proxy(self.plane, folder))
        self.witness = Witness(self.cluster, NAMESPACE, self.model)
        running.callback(self.witness.stop)
        self.cache = running.enter_context(_small_disk(folder / "daemon-cache"))
        self.daemon = Daemon(self.proxy.kubeconfig, NAMESPACE, folder, "--lease=soak", "--git-timeout=5s")
        self.daemon.start()
        running.callback(lambda: self.daemon.child.kill())
        self._approved, self._edited, self.was_killed = set(), set(), False
        self._populate()

    def _populate(self):
        self.kubectl("create", "secret", "generic", "slack", f"--from-literal=url={self.slack.url}")
        for app in self.model.apps:
            spec = {
                "source": {"repo": self.git.url, "ref": "main", "path": app.name},
                "interval": "4s",
                "autoApprove": not app.is_manual,
                "drift": {"mode": "heal"},
                "notify": [{"type": "slack", "secretRef": {"name": "slack"}}],
            }
            self.cluster.create(
                ENVIRONMENTS, manifest(API_VERSION, "Environment", app.name, None, NAMESPACE, spec=spec)
            )
            # A copy carries our label and our annotation, and is no more ours for that.
            owner = Owner("Environment", NAMESPACE, app.name)
            copy = config_map(f"foreign-{app.name}", {"reconciler.dev/owner": owner.spelled_out}, NAMESPACE)
            copy["metadata"]["labels"] = {ENVIRONMENT_LABEL: owner.id}
            self.cluster.create(CONFIG_MAPS, copy)
        self.cli("apply", self.model.by_hand).wait()

    def some(self, count=3):
        return self.random.sample(self.model.apps, min(count, len(self.model.apps)))

    def commit(self, apps=None, *, amend=False):
        for app in apps or self.some():
            self.model.change(app)
        self.model.commit(amend=amend)

    def edit_by_hand(self, apps=None):
        self._edited = set()
        for app in apps or self.some():
            key, deletes = self.random.choice(sorted(app.values)), self.random.random() < 0.3
            value = f"{SECRET_MARK * (key[0] == 'Secret')}by-hand-{self.random.randrange(10**6)}"
            data = {"key": base64.b64encode(value.encode()).decode() if key[0] == "Secret" else value}
            with suppress(ClusterError):  # It may not exist yet.
                if not deletes:
                    self.cluster.patch(_RESOURCES[key[0]], NAMESPACE, key[1], canonical({"data": data}))
                elif live := self.witness.live.get(key):
                    self.witness.deleted_by_hand.add(uid := live["metadata"]["uid"])
                    self.cluster.delete(_RESOURCES[key[0]], NAMESPACE, key[1], uid=uid)
                    self._edited.add(key)

    def stir(self):
        self.commit()
        self.edit_by_hand()

    def cli(self, verb, app, *flags):
        """Started, and reaching the cluster through the proxy."""
        command = [sys.executable, "-m", "reconciler", verb, self.model.repo.path / app.name, "--env", app.name, *flags]
        variables = {"KUBECONFIG": str(self.proxy.kubeconfig), "RECONCILER_CACHE_DIR": str(self.folder / "cli-cache")}
        with (self.folder / "cli.log").open("a") as log:
            return subprocess.Popen(
                command, env=os.environ | variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def patch(self, app, **spec):
        self.cluster.patch(ENVIRONMENTS, NAMESPACE, app.name, canonical({"spec": spec}))

    def until_it_doubts(self, condition, apps=None):
        """Read from the metrics, which also answer while the status cannot be written."""
        claim, names = {"Drifted": "False"}.get(condition, "True"), {one.name for one in apps or self.model.apps}

        def still_claiming():
            self.witness.check()
            code, text = self.daemon.get("/metrics")
            found = samples(text, "reconciler_environment_status") if code == 200 else ()
            sure = [one.labels for one in found if one.value and one.labels["condition"] == condition]
            sure = [one for one in sure if one["status"] == claim and one["environment"].partition("/")[2] in names]
            assert not sure, f"{len(sure)} environments say {condition}={claim} and cannot know, such as {sure[0]}"
            return True

        eventually(still_claiming, PATIENCE, longest_pause=1)

    def converge(self):
        """All that is declared is live, all that has left Git is gone, and every status says so."""

        def is_settled():
            self.witness.check()
            if not self.daemon.child.running:  # As its Deployment would.
                assert "lost the Lease" in self.daemon.child.output() or self.was_killed, self.daemon.child.output()[
                    -2000:
                ]
                self.daemon.start()
            self.was_killed = False
            environments = self._environments()
            self._approve(environments)
            wanted = {key: value for app in (*self.model.apps, self.model.by_hand) for key, value in app.values.items()}
            found = {key: value_of(one) for key, one in list(self.witness.live.items()) if "foreign" not in key[1]}
            assert found == wanted, (
                f"the cluster differs in {sorted({key for key, _ in found.items() ^ wanted.items()})}"
            )
            for body in environments:
                _assert_in_sync(body, self.model.revision)
            return True

        eventually(is_settled, PATIENCE, longest_pause=1)
        self._read_all_output()

    def until_healed(self):
        def is_healed():
            self.witness.check()
            live = dict(self.witness.live)
            edited = [key for key, one in live.items() if "by-hand" in value_of(one)]
            return not edited and not self._edited - live.keys()

        eventually(is_healed, PATIENCE)

    def _environments(self):
        try:
            return list(self.cluster.objects(ENVIRONMENTS, NAMESPACE))
        except ClusterError as error:
            raise AssertionError(str(error)) from None

    def _approve(self, environments):
        for body in environments:
            metadata, plan = body["metadata"], body.get("status", {}).get("pendingPlan")
            self.witness.read("a status", json.dumps(body))
            if plan and plan["id"] not in self._approved:
                self._approved.add(plan["id"])
                next(app for app in self.model.apps if app.name == metadata["name"]).approve(plan["revision"])
                spec = {"owner": {"name": metadata["name"], "uid": metadata["uid"]}, "plan": plan["id"]}
                self.cluster.create(
                    APPROVALS, manifest(API_VERSION, "Approval", plan["id"], None, NAMESPACE, spec=spec)
                )

    def _read_all_output(self):
        outputs = {
            "the daemon's log": self.daemon.log + self.daemon.child.output(),
            "the CLI's output": (self.folder / "cli.log").read_text(),
            "a Slack message": json.dumps(self.slack.messages),
            "the metrics": self.daemon.get("/metrics")[1],
            "an Event": json.dumps(list(self.cluster.objects(EVENTS, NAMESPACE))),
        }
        for source, text in outputs.items():
            self.witness.read(source, text)
        self.witness.check()


def _assert_in_sync(body, revision):
    status = body.get("status", {})
    conditions = {one["type"]: one["status"] for one in status.get("conditions", ())}
    is_current = (status.get("observedGeneration"), status.get("appliedRevision")) == (
        body["metadata"]["generation"],
        revision,
    )
    is_well = {"Ready": "True", "Synced": "True", "Drifted": "False"}.items() <= conditions.items()
    assert is_current and is_well, f"{body['metadata']['name']} at {revision}: {json.dumps(status | {'history': None})}"


@contextmanager
def _small_disk(path):
    """Mounting needs root."""
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
