"""An API server with no controllers, so that it stores what it was sent and nothing else."""

import threading
from contextlib import suppress

import orjson

from reconciler.api.objects import ObjectKey
from reconciler.demo.control_plane import ControlPlane
from reconciler.errors import ClusterError
from reconciler.kube.client import NAMESPACES, PODS
from reconciler.kube.discovery import Resource
from reconciler.sync.search import searchable_kinds
from tests.support.daemon import cluster_of

_JOBS = Resource("batch/v1", "Job", "jobs", True)
_THE_SERVERS_OWN = ("Lease", "IPAddress", "FlowSchema", "PriorityLevelConfiguration")
_TIME = "2026-01-05T09:30:00Z"
_JOB_DONE = {
    "startTime": _TIME,
    "completionTime": _TIME,
    "succeeded": 1,
    "conditions": [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")],
}


class Stage:
    """Every Job succeeds at once, and so does every Pod that is to end. `jobs` names the Jobs as they were created."""

    def __init__(self, folder):
        self._plane, self._stopped, self.jobs = ControlPlane(folder, controllers=False), threading.Event(), {}
        self.kubeconfig = self._plane.kubeconfig

    def __enter__(self):
        self._plane.__enter__()
        self.cluster = cluster_of(self.kubeconfig)
        self._before = {ObjectKey.of(body) for _, body in self._everything()}
        threading.Thread(target=self._finish_jobs, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._plane.__exit__()

    def objects(self):
        return {ObjectKey.of(body): body for _, body in self._added()}

    def clear(self):
        """Webhooks first, since they may refuse the rest."""
        for resource, body in sorted(self._added(), key=lambda found: "Webhook" not in found[0].kind):
            key = ObjectKey.of(body)
            with suppress(ClusterError):
                if self.cluster.delete(resource, key.namespace, key.name) and "Definition" not in key.kind:
                    self.cluster.patch(resource, key.namespace, key.name, b'{"metadata": {"finalizers": null}}')
                if resource.kind == NAMESPACES.kind:
                    emptied = orjson.dumps({"metadata": {"name": key.name}, "spec": {"finalizers": []}})
                    self.cluster.transport.json("PUT", f"{NAMESPACES.path('', key.name)}/finalize", body=emptied)
        self.jobs.clear()

    def _added(self):
        return [found for found in self._everything() if ObjectKey.of(found[1]) not in self._before]

    def _everything(self):
        self.cluster.discovery.catalogue(max_age=0)
        for resource in searchable_kinds(self.cluster)[0]:
            with suppress(ClusterError):  # Its API service or its conversion webhook has no Pod here.
                found = () if resource.kind in _THE_SERVERS_OWN else self.cluster.objects(resource)
                yield from ((resource, body) for body in found)

    def _finish_jobs(self):
        while not self._stopped.wait(0.2):
            with suppress(ClusterError):
                for job in self.cluster.objects(_JOBS):
                    if "succeeded" not in job["status"]:
                        self.jobs[job["metadata"]["uid"]] = job["metadata"]["name"]
                        self._set_status(_JOBS, job, _JOB_DONE)
                for pod in self.cluster.objects(PODS):
                    if pod["spec"]["restartPolicy"] != "Always" and pod["status"]["phase"] != "Succeeded":
                        self._set_status(PODS, pod, {"phase": "Succeeded"})

    def _set_status(self, resource, body, status):
        key = ObjectKey.of(body)
        self.cluster.patch(resource, key.namespace, key.name, orjson.dumps({"status": status}), subresource="status")
