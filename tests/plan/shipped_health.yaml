# By kind and group. Each entry: the status, the state, a part of the message, and perhaps the spec.
# A condition is written as "TYPE STATUS REASON". The object's generation is 2.
SealedSecret.bitnami.com:
  - [{}, Progressing, not seen]
  - [{conditions: [Synced True]}, Healthy, ""]
  - [{conditions: [{type: Synced, status: "False", message: no key could decrypt}]}, Failed, no key]
ExternalSecret.external-secrets.io:
  - [{}, Progressing, not seen]
  - [{conditions: [Ready True]}, Healthy, ""]
  - [{conditions: [Ready False SecretSyncedError]}, Progressing, SecretSyncedError]
Certificate.cert-manager.io:
  - [{conditions: [Ready True, Issuing False Failed]}, Healthy, ""]
  - [{conditions: [Ready False DoesNotExist, Issuing True]}, Progressing, DoesNotExist]
  - [{lastFailureTime: "2026-01-05T09:30:00Z", conditions: [Ready False DoesNotExist, Issuing False Failed]}, Failed, Failed]
ClusterIssuer.cert-manager.io:
  - [{}, Progressing, not seen]
  - [{conditions: [Ready True]}, Healthy, ""]
CephCluster.ceph.rook.io:
  - [{phase: Ready, ceph: {health: HEALTH_WARN}}, Healthy, ""]
  - [{phase: Ready, ceph: {health: HEALTH_ERR}, conditions: [Ready True]}, Failed, HEALTH_ERR]
  - [{phase: Progressing, message: Configuring Ceph Mons}, Progressing, Mons]
CephBlockPool.ceph.rook.io:
  - [{phase: Ready}, Healthy, ""]
  - [{phase: Connecting}, Progressing, Connecting]
  - [{phase: Failure}, Failed, Failure]
ObjectBucketClaim.objectbucket.io:
  - [{phase: Bound}, Healthy, ""]
  - [{phase: Released}, Progressing, Released]
VolumeSnapshot.snapshot.storage.k8s.io:
  - [{readyToUse: true}, Healthy, ""]
  - [{readyToUse: false, error: {message: no class}}, Progressing, no class]
Rollout.argoproj.io:
  - [{phase: Healthy, observedGeneration: "2"}, Healthy, ""]
  - [{phase: Healthy, observedGeneration: "1"}, Progressing, ""]
  - [{phase: Paused, message: CanaryPauseStep, observedGeneration: "2", conditions: [Available True]}, Progressing, CanaryPauseStep]
  - [{phase: Degraded, message: RolloutAborted, observedGeneration: "2", conditions: [Available True]}, Failed, RolloutAborted]
AnalysisRun.argoproj.io:
  - [{phase: Successful}, Healthy, ""]
  - [{phase: Running}, Progressing, Running]
  - [{phase: Inconclusive}, Failed, Inconclusive]
Workflow.argoproj.io:
  - [{phase: Succeeded}, Healthy, ""]
  - [{phase: Running}, Progressing, Running]
  - [{phase: Failed, message: child failed, conditions: [Completed True]}, Failed, child failed]
CronWorkflow.argoproj.io:
  - [{}, Healthy, ""]
  - [{conditions: [SpecError True]}, Failed, SpecError]
Application.argoproj.io:
  - [{health: {status: Healthy}}, Healthy, ""]
  - [{health: {status: Missing}}, Progressing, Missing]
  - [{health: {status: Degraded}}, Failed, Degraded]
ApplicationSet.argoproj.io:
  - [{conditions: [ErrorOccurred False, ResourcesUpToDate True]}, Healthy, ""]
  - [{conditions: [ErrorOccurred True RenderError]}, Failed, RenderError]
Canary.flagger.app:
  - [{phase: Initialized}, Healthy, ""]
  - [{phase: Promoting}, Progressing, Promoting]
  - [{phase: Failed, conditions: [{type: Promoted, message: analysis failed}]}, Failed, analysis failed]
HelmRepository.source.toolkit.fluxcd.io:
  - [{observedGeneration: -1}, Healthy, "", {type: oci}]
  - [{observedGeneration: -1}, Progressing, not seen]
  - [{conditions: [Ready False FetchFailed]}, Progressing, FetchFailed]
Provider.pkg.crossplane.io:
  - [{conditions: [Installed True, Healthy True]}, Healthy, ""]
  - [{conditions: [Installed False UnpackingPackage, Healthy True]}, Progressing, UnpackingPackage]
CompositeResourceDefinition.apiextensions.crossplane.io:
  - [{conditions: [Established True]}, Healthy, ""]
  - [{conditions: [Established True]}, Progressing, "", {claimNames: {kind: Database}}]
Release.helm.crossplane.io:
  - [{}, Progressing, not seen, {forProvider: {}}]
  - [{conditions: [Synced True, Ready True]}, Healthy, "", {forProvider: {}}]
Composition.apiextensions.crossplane.io:
  - [{}, Healthy, ""]
Bucket.s3.aws.upbound.io:
  - [{conditions: [Synced True, Ready True]}, Healthy, "", {forProvider: {}}]
  - [{conditions: [Synced False ReconcileError, Ready True]}, Progressing, ReconcileError, {forProvider: {}}]
Bucket.s3.services.k8s.aws:
  - [{conditions: [ACK.ResourceSynced True]}, Healthy, ""]
  - [{conditions: [ACK.Recoverable True Throttled]}, Progressing, Throttled]
  - [{conditions: [ACK.Terminal True BadName]}, Failed, BadName]
GatewayClass.gateway.networking.k8s.io:
  - [{conditions: [Accepted True]}, Healthy, ""]
  - [{conditions: [Accepted Unknown Pending]}, Progressing, Pending]
  - [{conditions: [Accepted False InvalidParameters]}, Failed, InvalidParameters]
Gateway.gateway.networking.k8s.io:
  - [{conditions: [Accepted True, Programmed True]}, Healthy, ""]
  - [{conditions: [Accepted True, Programmed False AddressNotAssigned]}, Progressing, AddressNotAssigned]
  - [{conditions: [Accepted True, {type: Programmed, status: "True", observedGeneration: 1}]}, Progressing, ""]
  - [{conditions: [Accepted True, Programmed True], listeners: [{conditions: [Conflicted False, Programmed True]}]}, Healthy, ""]
  - [{conditions: [Accepted True, Programmed True], listeners: [{conditions: [ResolvedRefs False InvalidCertificateRef]}]}, Progressing, InvalidCert]
HTTPRoute.gateway.networking.k8s.io:
  - [{}, Progressing, not seen, {parentRefs: [{name: edge}]}]
  - [{}, Healthy, "", {parentRefs: [{name: web, kind: Service}]}]
  - [{parents: [{conditions: [Accepted True, ResolvedRefs True]}]}, Healthy, ""]
  - [{parents: [{conditions: [Accepted True]}, {conditions: [{type: Accepted, status: "False", observedGeneration: 1}]}]}, Healthy, ""]
  - [{parents: [{conditions: [Accepted True]}, {conditions: [ResolvedRefs False BackendNotFound]}]}, Progressing, BackendNotFound]
BackendTLSPolicy.gateway.networking.k8s.io:
  - [{ancestors: [{conditions: [Accepted True]}]}, Healthy, ""]
  - [{ancestors: [{conditions: [Accepted False NoValidCACertificate]}]}, Progressing, NoValidCA]
HTTPProxy.projectcontour.io:
  - [{currentStatus: valid}, Healthy, ""]
  - [{currentStatus: invalid, description: no such Service}, Progressing, no such Service]
Cluster.postgresql.cnpg.io:
  - [{phase: Cluster in healthy state}, Healthy, ""]
  - [{phase: Waiting, conditions: [Ready False, cnpg.io/hibernation True]}, Healthy, ""]
  - [{phase: Failing over, conditions: [Ready True]}, Progressing, Failing over]
  - [{phase: Cluster is unrecoverable and needs manual intervention, phaseReason: no volumes}, Failed, no volumes]
Backup.postgresql.cnpg.io:
  - [{phase: completed}, Healthy, ""]
  - [{phase: running}, Progressing, running]
  - [{phase: failed, error: no bucket}, Failed, no bucket]
Database.postgresql.cnpg.io:
  - [{applied: true}, Healthy, ""]
  - [{applied: false, message: no such role}, Progressing, no such role]
postgresql.acid.zalan.do:
  - [{PostgresClusterStatus: Running}, Healthy, ""]
  - [{PostgresClusterStatus: CreateFailed}, Failed, CreateFailed]
Kafka.kafka.strimzi.io:
  - [{conditions: [Warning True, Ready True]}, Healthy, ""]
  - [{conditions: [NotReady True TimeoutException]}, Progressing, TimeoutException]
KafkaTopic.kafka.strimzi.io:
  - [{conditions: [Unmanaged True]}, Healthy, ""]
  - [{conditions: [Ready False NotSupported]}, Progressing, NotSupported]
RabbitmqCluster.rabbitmq.com:
  - [{conditions: [AllReplicasReady True, ClusterAvailable True, NoWarnings False, ReconcileSuccess True]}, Healthy, ""]
  - [{conditions: [AllReplicasReady False NotAllPodsReady, ClusterAvailable True, ReconcileSuccess True]}, Progressing, NotAllPodsReady]
Elasticsearch.elasticsearch.k8s.elastic.co:
  - [{phase: Ready, health: yellow}, Healthy, ""]
  - [{phase: Ready, health: red}, Progressing, red]
  - [{phase: Invalid}, Failed, Invalid]
Kibana.kibana.k8s.elastic.co:
  - [{health: green}, Healthy, ""]
  - [{health: red}, Progressing, red]
Prometheus.monitoring.coreos.com:
  - [{conditions: [Available True, Reconciled True]}, Healthy, ""]
  - [{conditions: [Available True, Reconciled False ReconciliationFailed]}, Progressing, ReconciliationFailed]
ServiceMonitor.monitoring.coreos.com:
  - [{}, Healthy, ""]
Grafana.grafana.integreatly.org:
  - [{stage: complete, stageStatus: success}, Healthy, ""]
  - [{stage: deployment, stageStatus: failed, lastMessage: forbidden}, Progressing, forbidden]
VMAgent.operator.victoriametrics.com:
  - [{updateStatus: operational}, Healthy, ""]
  - [{updateStatus: expanding}, Progressing, expanding]
  - [{updateStatus: failed, reason: bad flag}, Failed, bad flag]
Backup.velero.io:
  - [{phase: Completed}, Healthy, ""]
  - [{phase: Finalizing}, Progressing, Finalizing]
  - [{phase: PartiallyFailed}, Failed, PartiallyFailed]
BackupStorageLocation.velero.io:
  - [{phase: Available}, Healthy, ""]
  - [{phase: Unavailable, message: access denied}, Progressing, access denied]
Schedule.velero.io:
  - [{phase: Enabled}, Healthy, ""]
  - [{phase: FailedValidation, validationErrors: [bad cron]}, Failed, bad cron]
Subscription.operators.coreos.com:
  - [{state: AtLatestKnown, installedCSV: db.v1}, Healthy, ""]
  - [{state: UpgradePending, conditions: [InstallPlanPending True RequiresApproval]}, Progressing, RequiresApproval]
  - [{conditions: [InstallPlanFailed True]}, Failed, InstallPlanFailed]
SparkApplication.sparkoperator.k8s.io:
  - [{applicationState: {state: COMPLETED}}, Healthy, ""]
  - [{applicationState: {state: RUNNING}}, Healthy, ""]
  - [{applicationState: {state: SUBMITTED}}, Progressing, SUBMITTED]
  - [{applicationState: {state: FAILED, errorMessage: driver died}}, Failed, driver died]
VirtualMachine.kubevirt.io:
  - [{printableStatus: Stopped, conditions: [Ready False]}, Healthy, "", {runStrategy: Halted}]
  - [{printableStatus: Stopped}, Progressing, Stopped, {runStrategy: Always}]
  - [{printableStatus: DataVolumeError}, Failed, DataVolumeError]
DataVolume.cdi.kubevirt.io:
  - [{phase: WaitForFirstConsumer, conditions: [Ready False]}, Healthy, ""]
  - [{phase: ImportInProgress}, Progressing, ImportInProgress]
FlinkDeployment.flink.apache.org:
  - [{lifecycleState: STABLE}, Healthy, ""]
  - [{lifecycleState: DEPLOYED}, Progressing, DEPLOYED]
  - [{lifecycleState: ROLLED_BACK, error: no jar}, Failed, no jar]
ClickHouseInstallation.clickhouse.altinity.com:
  - [{status: Completed}, Healthy, ""]
  - [{status: InProgress}, Progressing, InProgress]
  - [{status: Aborted}, Failed, Aborted]
Tenant.minio.min.io:
  - [{currentState: Initialized, healthStatus: green}, Healthy, ""]
  - [{currentState: Initialized, healthStatus: red}, Progressing, red]
  - [{currentState: Restarting MinIO}, Progressing, Restarting]
Route.route.openshift.io:
  - [{ingress: [{conditions: [Admitted True]}]}, Healthy, ""]
  - [{ingress: [{conditions: [Admitted False HostAlreadyClaimed]}]}, Progressing, HostAlreadyClaimed]
GrafanaDashboard.grafana.integreatly.org:
  - [{conditions: [DashboardSynchronized True]}, Healthy, ""]
  - [{conditions: [DashboardSynchronized False ApplyFailed]}, Progressing, ApplyFailed]
  - [{conditions: [DashboardSynchronized True, InvalidSpec True BadModel]}, Failed, BadModel]
