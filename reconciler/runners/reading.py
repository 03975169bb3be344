"""A run's log for a reader who knows only the owner and the component. It was masked before it left the run."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.api.names import COMPONENT_LABEL
from reconciler.api.objects import Json, Owner, labels_of
from reconciler.errors import InvalidInputError, did_you_mean
from reconciler.kube.client import PODS, Client
from reconciler.kube.logs import open_log
from reconciler.runners import labels, pod_status
from reconciler.runners.job import JOBS
from reconciler.runners.job_spec import LOG
from reconciler.runners.kept_logs import KeptLog, KeptLogs

_PAUSE = 0.3
_LOOKS_FOR_DRIFT = "drift"


@dataclass(frozen=True)
class LogNote:
    """Our own words, as against the log's."""

    text: str


@dataclass(frozen=True)
class LogReader:
    cluster: Client
    namespace: str
    owner: Owner
    component: str = ""
    action: str = ""

    def read(self, *, follow: bool) -> Iterator[str | LogNote]:
        """The run that is under way, or else the latest."""
        selector = labels.selecting(self.owner, self.component, self.action)
        jobs = self.cluster.objects(JOBS, self.namespace, selector, metadata_only=True)
        job = max(jobs, key=lambda job: job["metadata"]["creationTimestamp"], default=None)
        if job is None:
            yield from self._kept(self._latest())
            return
        found = labels_of(job)
        yield LogNote(
            f"{found.get(COMPONENT_LABEL)}: {found.get(labels.ACTION_LABEL)}, as the Job {job['metadata']['name']}"
        )
        yield from self._live(job, follow)

    def _live(self, job: Json, follow: bool) -> Iterator[str | LogNote]:
        run_id, said = labels_of(job).get(labels.RUN_ID_LABEL, ""), ""
        while self.cluster.get(JOBS, self.namespace, job["metadata"]["name"]):
            pod = next(self.cluster.objects(PODS, self.namespace, labels.selecting_run(run_id)), None)
            path = (
                pod and pod_status.has_started(pod, LOG) and pod_status.log_path(pod, LOG, follow=str(follow).lower())
            )
            if path and (pieces := open_log(self.cluster, path)):
                yield from pieces
                return
            cause = pod_status.why_waiting(pod) if pod else ""
            if (waiting := f"its Pod has not started{cause and ': '}{cause}") != said:
                yield LogNote(said := waiting)
            if not follow:
                return
            time.sleep(_PAUSE)
        yield from (log.text for log in self._all_kept() if log.run_id == run_id)

    def _kept(self, log: KeptLog) -> Iterator[str | LogNote]:
        yield LogNote(f"{log.component}: {log.action}, {'failed' if log.failed else 'ended'} at {log.ended[:19]}Z")
        yield log.text

    def _latest(self) -> KeptLog:
        every = self._all_kept()
        own = [log for log in every if labels.label_value(self.component) in ("", log.component)]
        if wanted := [log for log in own if self.action in ("", log.action)]:
            # Plans for drift come on an interval, and would always hide the apply.
            last = wanted[-1]
            others = [log for log in wanted if log.action != _LOOKS_FOR_DRIFT]
            return last if last.failed or not others else others[-1]
        if own:
            actions = ", ".join(sorted({log.action for log in own}))
            raise InvalidInputError(f"there is no log of the action {self.action}, only of {actions}")
        if every:
            components = sorted({log.component for log in every})
            hint = did_you_mean(self.component, components) or f" These have one: {', '.join(components)}."
            raise InvalidInputError(f"{self.owner.name} has no log of a component {self.component}.{hint}")
        if self.owner.kind == "ClusterOperation":
            raise InvalidInputError(
                f"{self.owner.name} has no log in the namespace {self.namespace}, which has to be the daemon's. "
                f"To see whether it has started: kubectl get clusteroperation {self.owner.name} -o wide"
            )
        raise InvalidInputError(
            f"nothing has run for {self.owner.name} in the namespace {self.namespace}. Check the name and -n. "
            "Only scripts, Terraform and cluster operations have a log."
        )

    def _all_kept(self) -> list[KeptLog]:
        return KeptLogs(self.cluster, self.namespace).of_owner(self.owner)
