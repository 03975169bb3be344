"""Stands in for the kubelet, since the test cluster has no node. Every controller above it is the real one."""

import threading
from collections import Counter

from reconciler.demo.kubelet import report
from reconciler.kube.client import PODS, Client
from reconciler.kube.config import connect
from reconciler.kube.transport import Transport

_POLL_SECONDS = 0.15
_TIME = "2026-01-05T09:30:00Z"


class Kubelet:
    """For the length of a `with` block, Pods in the namespaces become Ready, and those that are to end succeed."""

    def __init__(self, kubeconfig, *namespaces):
        self._cluster = Client.over(Transport(connect(str(kubeconfig), None)), "kubelet")
        self._namespaces = namespaces
        self._fates = {}
        self._jobs = {}
        self._failure = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kubelet", daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def fail(self, image):
        """Its containers exit with 1. A Job then fails at once only with `backoffLimit: 0`."""
        self._fates[image] = _failed

    def hold(self, image):
        """Its Pods stay in ImagePullBackOff."""
        self._fates[image] = _held

    def release(self, image):
        self._fates.pop(image, None)

    @property
    def job_order(self):
        """The name of each Job that has had a Pod, once for each time that it was created."""
        return list(self._jobs.values())

    @property
    def runs(self):
        return Counter(self.job_order)

    def _run(self):
        try:
            while not self._stopped.wait(_POLL_SECONDS):
                for namespace in self._namespaces:
                    for pod in self._cluster.objects(PODS, namespace):
                        self._tend(pod)
        except Exception as failure:
            self._failure = failure

    def _tend(self, pod):
        metadata, status = pod["metadata"], pod["status"]
        if "deletionTimestamp" in metadata or status["phase"] in ("Succeeded", "Failed"):
            return
        for parent in metadata.get("ownerReferences", ()):
            if parent["kind"] == "Job":
                self._jobs.setdefault(parent["uid"], parent["name"])
        fates = (self._fates.get(container["image"]) for container in pod["spec"]["containers"])
        phase, state = next(filter(None, fates), _sound)(ends=pod["spec"]["restartPolicy"] != "Always")
        if [container["state"] for container in status.get("containerStatuses", ())][:1] != [state]:
            self._report(pod, phase, state)

    def _report(self, pod, phase, state):
        # Only a Pod on a node has a log of its previous run.
        is_crashing = state.get("waiting", {}).get("reason") == "CrashLoopBackOff" and "nodeName" in pod["spec"]
        previous = {"restartCount": 1, "lastState": _exited(1, "Error")} if is_crashing else {}
        report(self._cluster, pod, phase, {"state": state} | previous, _TIME)


def _sound(ends):
    return ("Succeeded", _exited(0, "Completed")) if ends else ("Running", {"running": {"startedAt": _TIME}})


def _failed(ends):
    return ("Failed", _exited(1, "Error")) if ends else ("Running", {"waiting": {"reason": "CrashLoopBackOff"}})


def _held(ends):
    return "Pending", {"waiting": {"reason": "ImagePullBackOff"}}


def _exited(code, reason):
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": _TIME, "finishedAt": _TIME}}
