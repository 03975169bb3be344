"""Health rules for kinds that the conventions get wrong, from each project's API types. docs/health.md lists them.

A failure ends a rollout at once. So what an operator retries, and may mend by itself, is only progressing.
"""

from typing import NamedTuple

_CONDITIONS = "status.conditions"
_CURRENT = "(!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0))"
_REFUSED = f"c.type in ['Accepted', 'ResolvedRefs', 'Programmed'] && c.status != 'True' && {_CURRENT}"


class Row(NamedTuple):
    """As a rule in `spec.health`."""

    healthy: str
    failed: str | None = None
    progressing: str | None = None
    message: str | None = None
    applies: str | None = None
    """Where this is false, the conventions decide."""
    done: str | None = None
    """For a hook, in place of `healthy`."""


def _is(name: str, value: str = "True", *reasons: str, among: str = _CONDITIONS) -> str:
    """A condition counts only for the generation that it is about."""
    because = f" && c.reason in {list(reasons)}" if reasons else ""
    return f"{among}.exists(c, c.type == '{name}' && c.status == '{value}' && {_CURRENT}{because})"


def _why(test: str = "c.status != 'True'", among: str = _CONDITIONS) -> str:
    return f"{among}.filter(c, {test}).map(c, c.?reason.orValue(c.type) + ': ' + c.?message.orValue(''))[0]"


def _why_any(*names: str) -> str:
    return _why(f"c.type in {list(names)} && c.status == 'True'")


def _why_among(field: str) -> str:
    return f"{field}.filter(p, p.conditions.exists(c, {_REFUSED})).map(p, {_why(_REFUSED, 'p.conditions')})[0]"


def _all_true(*names: str, failed: str | None = None) -> Row:
    return Row(" && ".join(map(_is, names)), failed, message=_why(f"c.type in {list(names)} && c.status != 'True'"))


def _phase(healthy: list[str], failed: list[str], field: str = "status.phase", detail: str = "status.?message") -> Row:
    message = f"'it is ' + {field} + ': ' + {detail}.orValue('')"
    return Row(f"{field} in {healthy}", f"{field} in {failed}" if failed else None, message=message)


def _attached(field: str) -> Row:
    """A route or policy has conditions for each Gateway. Its backend may yet come, so nothing here is a failure."""
    return Row(
        f"{field}.exists(p, {_is('Accepted', among='p.conditions')})",
        progressing=f"{field}.exists(p, p.conditions.exists(c, {_REFUSED}))",
        message=_why_among(field),
        # A mesh may say nothing of a route that is attached to a Service.
        applies=f"{field}.size() > 0 || spec.parentRefs.exists(p, p.?kind.orValue('Gateway') == 'Gateway')",
    )


_ROLLOUT_IS_BEHIND = (  # It notes generations as text, also that of a workload that it refers to.
    "status.observedGeneration != string(metadata.generation)"
    " || status.workloadObservedGeneration != metadata.annotations['rollout.argoproj.io/workload-generation']"
)
_READY = _all_true("Ready")
_GATEWAY = "gateway.networking.k8s.io"
_NOT_ACCEPTED = f"{_is('Accepted', 'False')} && !{_is('Accepted', 'False', 'Pending', 'NotReconciled', 'Waiting')}"
_MANAGED = _all_true("Synced", "Ready")._replace(applies="has(spec.forProvider)")
_NOT_READY = _why_any("NotReady", "ReconciliationPaused")
_ELASTIC = _phase(["green"], [], "status.health")
_VELERO_FAILURES = ["Failed", "FailedValidation", "PartiallyFailed"]

# A key names kinds as `spec.health[].kind` does, with `|` between several. The first that matches wins.
SHIPPED: dict[str, Row] = {
    "SealedSecret.bitnami.com": _all_true("Synced", failed=_is("Synced", "False")),
    "ExternalSecret|ClusterExternalSecret|PushSecret|SecretStore|ClusterSecretStore.external-secrets.io": _READY,
    "Certificate.cert-manager.io": _READY._replace(
        failed=f"{_is('Issuing', 'False', 'Failed')} && !{_is('Ready')}",
        message=_why("c.status != 'True' && (c.type == 'Issuing' || !has(status.lastFailureTime))"),
    ),
    "Issuer|ClusterIssuer.cert-manager.io": _READY,
    # Ceph warns for hours while it rebalances, and serves all along.
    "CephCluster.ceph.rook.io": Row(
        "status.phase in ['Ready', 'Connected'] && status.ceph.health in ['HEALTH_OK', 'HEALTH_WARN']",
        "status.phase == 'Failure' || status.ceph.health == 'HEALTH_ERR'",
        message="status.?ceph.?health.orValue('no health') + ', ' + status.phase + ': ' + status.?message.orValue('')",
    ),
    "CephBlockPool|CephFilesystem|CephObjectStore|CephObjectStoreUser|CephNFS.ceph.rook.io": _phase(
        ["Ready", "Connected"], ["Failure", "Failed"]
    ),
    "ObjectBucketClaim.objectbucket.io": _phase(["Bound"], ["Failed"]),
    "VolumeSnapshot|VolumeSnapshotContent.snapshot.storage.k8s.io": Row(
        "status.readyToUse", message="status.error.message"
    ),
    "Rollout.argoproj.io": _phase(["Healthy"], ["Degraded"])._replace(
        progressing=_ROLLOUT_IS_BEHIND, message="status.phase + ': ' + status.message"
    ),
    "AnalysisRun|Experiment.argoproj.io": _phase(["Successful"], ["Failed", "Error", "Inconclusive"]),
    "Workflow.argoproj.io": _phase(["Succeeded"], ["Failed", "Error"]),
    # It has no status before its first run.
    "CronWorkflow.argoproj.io": Row(
        "true", _is("SpecError"), _is("SubmissionError"), _why_any("SpecError", "SubmissionError")
    ),
    "Application.argoproj.io": _phase(["Healthy"], ["Degraded"], "status.health.status", "status.health.?message"),
    "ApplicationSet.argoproj.io": Row(
        _is("ResourcesUpToDate"),
        _is("ErrorOccurred"),
        _is("RolloutProgressing"),
        _why_any("ErrorOccurred", "RolloutProgressing"),
    ),
    "Canary.flagger.app": _phase(["Initialized", "Succeeded"], ["Failed"], detail="status.?conditions[?0].?message"),
    # One for an OCI registry only holds an address.
    "HelmRepository.source.toolkit.fluxcd.io": Row("true", applies="spec.type == 'oci'"),
    "Provider|Configuration|Function.pkg.crossplane.io": _all_true("Installed", "Healthy"),
    "CompositeResourceDefinition.apiextensions.crossplane.io": _all_true("Established")._replace(
        progressing=f"has(spec.claimNames) && !{_is('Offered')}"
    ),
    "*.*.crossplane.io": _MANAGED,
    "*.*.upbound.io": _MANAGED,
    "*.*.services.k8s.aws": Row(
        _is("ACK.ResourceSynced"),
        _is("ACK.Terminal"),
        message=_why("c.type in ['ACK.Terminal', 'ACK.Recoverable'] && c.status == 'True'"),
        applies="status.conditions.exists(c, c.type in ['ACK.ResourceSynced', 'ACK.Terminal', 'ACK.Recoverable'])",
    ),
    f"GatewayClass.{_GATEWAY}": _all_true("Accepted", failed=_NOT_ACCEPTED),
    f"Gateway|ListenerSet.{_GATEWAY}": _all_true("Accepted", "Programmed", failed=_NOT_ACCEPTED)._replace(
        progressing=f"{_is('Accepted')} && status.listeners.exists(p, p.conditions.exists(c, {_REFUSED}))",
        message=f"(status.conditions.exists(c, {_REFUSED}) ? {_why(_REFUSED)} : {_why_among('status.listeners')})",
    ),
    f"HTTPRoute|GRPCRoute|TLSRoute|TCPRoute|UDPRoute.{_GATEWAY}": _attached("status.parents"),
    f"BackendTLSPolicy.{_GATEWAY}": _attached("status.ancestors"),
    # An orphan is a part that no root includes yet.
    "HTTPProxy.projectcontour.io": _phase(
        ["valid", "orphaned"], [], "status.currentStatus", "status.?description"
    )._replace(progressing=f"status.conditions.exists(c, !{_CURRENT})"),
    "Cluster.postgresql.cnpg.io": Row(
        f"status.phase == 'Cluster in healthy state' || {_is('cnpg.io/hibernation')}",
        "status.phase.matches('unrecoverable|^Invalid cluster|^Unable to create')",
        message="status.phase + ': ' + status.?phaseReason.orValue('')",
    ),
    "Backup.postgresql.cnpg.io": _phase(["completed"], ["failed", "invalid backup definition"], detail="status.?error"),
    "Database|Publication|Subscription.postgresql.cnpg.io": Row("status.applied", message="status.message"),
    "postgresql.acid.zalan.do": _phase(
        ["Running"], ["CreateFailed", "UpdateFailed", "Invalid"], "status.PostgresClusterStatus"
    ),
    # Trouble is a true NotReady, never a false Ready.
    "Kafka|KafkaConnect|KafkaConnector|KafkaBridge|KafkaMirrorMaker2|KafkaUser.kafka.strimzi.io": Row(
        _is("Ready"), progressing=_is("NotReady"), message=_NOT_READY
    ),
    "KafkaTopic.kafka.strimzi.io": Row(
        f"{_is('Ready')} || {_is('Unmanaged')}", message=_why("c.type == 'NotReady' || c.status != 'True'")
    ),
    "RabbitmqCluster.rabbitmq.com": _all_true("ReconcileSuccess", "AllReplicasReady", "ClusterAvailable"),
    # One node is yellow for good, since its replicas have nowhere to go.
    "Elasticsearch.elasticsearch.k8s.elastic.co": Row(
        "status.phase == 'Ready' && status.health in ['green', 'yellow']",
        "status.phase == 'Invalid'",
        message="'it is ' + status.phase + ', and its health is ' + status.?health.orValue('unknown')",
    ),
    "Kibana|ApmServer|Beat|Agent|Logstash.*.k8s.elastic.co": _ELASTIC,
    "Prometheus|PrometheusAgent|Alertmanager|ThanosRuler.monitoring.coreos.com": _all_true("Reconciled", "Available"),
    # These report only behind a feature gate, and then nothing to wait for.
    "ServiceMonitor|PodMonitor|Probe|PrometheusRule|ScrapeConfig|AlertmanagerConfig.monitoring.coreos.com": Row("true"),
    "Grafana.grafana.integreatly.org": Row(
        "status.stage == 'complete' && status.stageStatus == 'success'",
        message="status.stage + ' is ' + status.stageStatus + ': ' + status.?lastMessage.orValue('')",
    ),
    "GrafanaDashboard|GrafanaDatasource|GrafanaFolder.grafana.integreatly.org": Row(
        "status.conditions.exists(c, c.status == 'True' && (c.type.endsWith('Synchronized') || c.type == 'Suspended'))",
        _is("InvalidSpec"),
        _is("NoMatchingInstance"),
        _why("(c.status == 'True') != c.type.endsWith('Synchronized')"),
        applies="has(status.conditions)",
    ),
    "*.operator.victoriametrics.com": _phase(
        ["operational", "paused", "ignored"], ["failed"], "status.updateStatus", "status.?reason"
    )._replace(applies="has(status.updateStatus)"),
    "Backup|Restore.velero.io": _phase(["Completed"], _VELERO_FAILURES, detail="status.?failureReason"),
    "BackupStorageLocation.velero.io": _phase(["Available"], []),
    "Schedule.velero.io": _phase(["Enabled"], ["FailedValidation"], detail="status.?validationErrors[?0]"),
    "Subscription.operators.coreos.com": Row(
        "has(status.installedCSV) && status.state in ['AtLatestKnown', 'UpgradeAvailable', 'UpgradePending']",
        f"status.state == 'UpgradeFailed' || {_is('InstallPlanFailed')} || {_is('BundleUnpackFailed')}",
        message=_why("c.status == 'True'"),
    ),
    # A stream never completes, and nothing tells it from a batch.
    "SparkApplication.sparkoperator.k8s.io": _phase(
        ["RUNNING", "COMPLETED", "SUSPENDED"],
        ["FAILED"],
        "status.applicationState.state",
        "status.applicationState.?errorMessage",
    )._replace(done="status.applicationState.state == 'COMPLETED'"),
    "FlinkDeployment|FlinkSessionJob.flink.apache.org": _phase(
        ["STABLE", "SUSPENDED"], ["FAILED", "ROLLED_BACK"], "status.lifecycleState", "status.?error"
    ),
    "ClickHouseInstallation.clickhouse.altinity.com": _phase(
        ["Completed"], ["Aborted"], "status.status", "status.?error"
    ),
    "Tenant.minio.min.io": Row(
        "status.currentState == 'Initialized'",
        progressing="status.healthStatus == 'red'",
        message="status.currentState + ', health ' + status.?healthStatus.orValue('unknown')",
    ),
    "Route.route.openshift.io": Row(
        f"status.ingress.exists(p, {_is('Admitted', among='p.conditions')})",
        message=_why(among="status.ingress[0].conditions"),
    ),
    "VirtualMachine.kubevirt.io": _phase(
        ["Running", "Migrating", "Paused", "Stopped"], ["DataVolumeError"], "status.printableStatus"
    )._replace(progressing="status.printableStatus == 'Stopped' && (spec.running || spec.runStrategy == 'Always')"),
    "DataVolume.cdi.kubevirt.io": _phase(
        ["Succeeded", "WaitForFirstConsumer", "PendingPopulation", "UploadReady"], ["Failed"]
    ),
}
