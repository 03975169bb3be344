"""Reconciles the operations on one cluster: follows the one that runs, and starts the next. It never waits.

An operation is marked as started before its Job is made, and as ended before its Job is removed. So whenever the daemon
dies, the next one finds the Job or the result.
"""

from dataclasses import dataclass

from reconciler.api import times
from reconciler.api.operation import Phase
from reconciler.controllers.operations import kubespray, versions
from reconciler.controllers.operations.cache import OperationCache
from reconciler.controllers.operations.inputs import Snapshot
from reconciler.controllers.operations.jobs import Jobs
from reconciler.controllers.operations.operation import ARTIFACT_SETS, MANIFESTS, Operation
from reconciler.controllers.operations.status import Statuses, tail
from reconciler.controllers.settings import Settings
from reconciler.errors import InvalidInputError, ReconcilerError
from reconciler.kube.client import CLUSTERS, Client
from reconciler.kube.transport import ApiError
from reconciler.masking import Masker
from reconciler.runners.job import JobRunner
from reconciler.runners.job_spec import job_name
from reconciler.runners.model import Failed, Run, Running, RunState

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10
_LOST = "its Job was removed before the result was read. The steps may have run, so it is not started again."
_RESTORED = "it {} before it was restored from a backup, and is not run again. To run it, create one under a new name."
_HAD = {"Succeeded": "had succeeded", "Failed": "had failed"}


@dataclass
class ClusterQueue:
    """One pass over the operations on the Cluster `name`."""

    name: str
    cluster: Client
    settings: Settings
    cache: OperationCache
    masker: Masker

    def __post_init__(self) -> None:
        namespace, image, policy = self.settings.namespace, self.settings.helper_image, self.settings.helper_pull_policy
        self._runner = JobRunner(self.cluster, namespace, None, image or "", policy or "", self.masker)
        self._jobs = Jobs(self.cluster, namespace, self._runner)
        self._statuses = Statuses(self.cluster, self.cache, self.masker)
        self._pauses: list[float] = []

    def reconcile(self) -> float | None:
        """Gives the seconds until the next look, if anything is under way."""
        operations = self.cache.operations_on(self.name)
        if self.settings.read_only:
            for operation in (operation for operation in operations if operation.is_waiting):
                self._statuses.note(operation, "Pending", "ReadOnly", "the daemon is read-only, and runs nothing")
        else:
            self._advance(operations)
        self._statuses.list_on_cluster(self.name)
        return min(self._pauses, default=None)

    def _advance(self, operations: list[Operation]) -> None:
        operations = [
            operation if operation.is_being_deleted else self._accounted_for(operation) for operation in operations
        ]
        started = [
            operation
            for operation in operations
            if (operation.is_running or operation.is_held) and not operation.is_waiting
        ]
        running = [operation.name for operation in started if self._goes_on(operation)]
        ahead = running[0] if running else self._jobs.still_at_work_on(self.name)
        self._pauses += [2] if ahead and not running else []
        for operation in (operation for operation in operations if operation.is_waiting):
            if ahead:
                self._statuses.note(operation, "Pending", "Queued", f"waits for {ahead}")
            if ahead or self._takes_its_turn(operation):
                ahead = operation.name

    def _accounted_for(self, operation: Operation) -> Operation:
        """One that was restored gets its result back. One that has started without our mark gets that."""
        if (earlier := operation.earlier_run) is not None:
            phase, found = earlier.pop("phase", ""), {"digest": operation.digest, "endTime": times.stamp()} | earlier
            message = _RESTORED.format(_HAD.get(phase, "had started, with a result that is unknown,"))
            ending: Phase = "Succeeded" if phase == "Succeeded" else "Failed"
            operation = self._statuses.note(operation, ending, "Restored", message, **found)
        return self._statuses.hold(operation, operation.is_held)

    def _takes_its_turn(self, operation: Operation) -> bool:
        """False when it is refused. One that lacks something keeps its place, since later ones may build on it."""
        if self.cache.find(CLUSTERS, self.name) is None:
            self._statuses.note(operation, "Pending", "MissingReference", f"there is no Cluster {self.name}")
            return True
        if not self.settings.helper_image:
            self._statuses.note(operation, "Pending", "NoHelperImage", "the daemon needs --helper-image to run it")
            return True
        try:
            run = self._prepare(operation)
        except ReconcilerError as error:
            self._statuses.note(operation, "Pending" if error.retryable else "Failed", error.reason, str(error))
            if error.retryable:
                self._look_again(operation.metadata["creationTimestamp"])
            return error.retryable
        if "sequence" not in operation.status:  # Its place is on record before the finalizer gives it a new version.
            operation = self._statuses.note(operation, "Pending", "Queued", "its turn has come")
        start = {"digest": operation.digest, "startTime": times.stamp()}
        held = self._statuses.hold(operation, True, start | {"phase": "Running"})
        return self._goes_on(self._statuses.note(held, "Running", "Starting", "its Job is being made", **start), run)

    def _prepare(self, operation: Operation) -> Run:
        if operation.status.get("digest", operation.digest) != operation.digest:
            raise InvalidInputError("it was edited after it had started")
        spec = operation.spec
        snapshot = Snapshot.take(self.cluster, spec)
        self.masker.learn(*snapshot.secrets)
        # Read afresh, since they may have come in one `kubectl apply` with the operation.
        manifests, sets = (list(self.cluster.objects(resource)) for resource in (MANIFESTS, ARTIFACT_SETS))
        versions.check(operation.body, snapshot, manifests, sets)
        return kubespray.run_of(spec, snapshot)

    def _goes_on(self, operation: Operation, run: Run | None = None) -> bool:
        if operation.is_being_deleted:
            return self._is_stopping(operation)
        if operation.is_running:
            operation = self._follow(operation, run)
        if operation.is_running:
            self._look_again(operation.status.get("startTime"))
            return True
        self._runner.release(operation.run_key)
        self._jobs.tie_log_to(operation)
        self._statuses.hold(operation, False)
        return False

    def _follow(self, operation: Operation, run: Run | None) -> Operation:
        key = operation.run_key
        state = self._runner.state(key)
        if state is None and "jobRef" not in operation.status:
            try:
                self._runner.start(key, run or self._prepare(operation))
            except ReconcilerError as error:
                return self._not_started(operation, error)
            state = Running("its Pod is starting")
        return self._publish(operation, state or Failed(_LOST))

    def _not_started(self, operation: Operation, error: ReconcilerError) -> Operation:
        message = f"its Job cannot be made: {error}"
        if error.retryable and not (isinstance(error, ApiError) and error.code in (400, 422)):
            return self._statuses.note(operation, "Running", "Starting", message)
        return self._statuses.note(operation, "Failed", "JobRefused", message, endTime=times.stamp())

    def _publish(self, operation: Operation, state: RunState) -> Operation:
        key, note = operation.run_key, self._statuses.note
        found = {
            "jobRef": {"namespace": self.settings.namespace, "name": job_name(key)},
            "log": tail(self._runner.log(key)) or operation.status.get("log"),
        }
        if isinstance(state, Running):
            return note(operation, "Running", "Running", state.message, **found)
        if isinstance(state, Failed):
            reason = "DeadlineExceeded" if state.timed_out else "StepFailed" if state.step else "RunFailed"
            return note(operation, "Failed", reason, state.message, endTime=times.stamp(), **found)
        return note(operation, "Succeeded", "Succeeded", "every step has succeeded", endTime=times.stamp(), **found)

    def _is_stopping(self, operation: Operation) -> bool:
        key = operation.run_key
        self._runner.release(key)
        if isinstance(state := self._runner.state(key), Running):
            if operation.is_running:
                self._statuses.note(operation, "Running", "Stopping", state.message)
            self._look_again(operation.metadata["deletionTimestamp"])
            return True
        self._runner.forget(key.owner, key.component)
        self._statuses.hold(operation, False)
        return False

    def _look_again(self, since: str | None) -> None:
        """Often at first, and seldom during an install that takes half an hour."""
        lasted = (times.now() - (times.parse_stamp(since) or times.now())).total_seconds()
        self._pauses.append(min(max(lasted / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE))
