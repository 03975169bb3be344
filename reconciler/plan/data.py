"""Objects that hold data: which ones take it with them when they are deleted, and what a claim cannot undo."""

from reconciler.api.objects import CLAIM, CRD, NAMESPACE, VOLUME, Json, ObjectKey, dig
from reconciler.plan.estimate import amount_of
from reconciler.plan.model import Declared
from reconciler.plan.paths import with_value

_SIZE = ("spec", "resources", "requests", "storage")
_KINDS_BY_GROUP = {
    "snapshot.storage.k8s.io": ("VolumeSnapshot", "VolumeSnapshotContent"),
    "groupsnapshot.storage.k8s.io": ("VolumeGroupSnapshot", "VolumeGroupSnapshotContent"),
    "objectstorage.k8s.io": ("Bucket", "BucketClaim"),
    "objectbucket.io": ("ObjectBucket", "ObjectBucketClaim"),
    # Each of these stands for a Namespace.
    "project.openshift.io": ("Project",),
    "hnc.x-k8s.io": ("SubnamespaceAnchor",),
    "capsule.clastix.io": ("Tenant",),
    # Their operators delete the data themselves, so no ownerReference tells of it.
    "ceph.rook.io": ("CephCluster", "CephBlockPool", "CephFilesystem", "CephObjectStore"),
    "longhorn.io": ("Volume", "Backup"),
    "cdi.kubevirt.io": ("DataVolume",),
    "kubevirt.io": ("VirtualMachine",),
    "kafka.strimzi.io": ("Kafka", "KafkaNodePool", "KafkaTopic"),
    "rabbitmq.com": ("RabbitmqCluster", "Queue", "Vhost"),
    "postgresql.cnpg.io": ("Cluster", "Database"),
    "acid.zalan.do": ("postgresql",),
    "postgres-operator.crunchydata.com": ("PostgresCluster",),
    "k8s.mariadb.com": ("MariaDB", "Database"),
    "pxc.percona.com": ("PerconaXtraDBCluster",),
    "pgv2.percona.com": ("PerconaPGCluster",),
    "psmdb.percona.com": ("PerconaServerMongoDB",),
    "elasticsearch.k8s.elastic.co": ("Elasticsearch",),
    "clickhouse.altinity.com": ("ClickHouseInstallation",),
    "minio.min.io": ("Tenant",),
    "cluster.x-k8s.io": ("Cluster",),
    # A cloud's databases and buckets, through ACK, Config Connector, Azure's operator and Crossplane.
    "rds.services.k8s.aws": ("DBInstance", "DBCluster"),
    "s3.services.k8s.aws": ("Bucket",),
    "dynamodb.services.k8s.aws": ("Table",),
    "sql.cnrm.cloud.google.com": ("SQLInstance", "SQLDatabase"),
    "storage.cnrm.cloud.google.com": ("StorageBucket",),
    "dbforpostgresql.azure.com": ("FlexibleServer", "FlexibleServersDatabase"),
    "dbformysql.azure.com": ("FlexibleServer", "FlexibleServersDatabase"),
    "storage.azure.com": ("StorageAccount", "StorageAccountsBlobServicesContainer"),
    "resources.azure.com": ("ResourceGroup",),
    "rds.aws.upbound.io": ("Instance", "Cluster"),
    "s3.aws.upbound.io": ("Bucket",),
    "dynamodb.aws.upbound.io": ("Table",),
    "sql.gcp.upbound.io": ("DatabaseInstance", "Database"),
    "storage.gcp.upbound.io": ("Bucket",),
}
_KINDS = {NAMESPACE, CRD, CLAIM, VOLUME} | {(group, kind) for group, kinds in _KINDS_BY_GROUP.items() for kind in kinds}


def holds_data(body: Json) -> bool:
    claims_go_too = dig(body, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
    return ObjectKey.of(body).group_kind in _KINDS or claims_go_too


def with_grown_size(body: Json, applied: Declared | None, live: Json) -> Json:
    """A claim cannot shrink, so its adoption, or a commit to the rest of it, has to keep the size that it has."""
    if ObjectKey.of(body).group_kind != CLAIM or (applied and dig(body, *_SIZE) != dig(applied.body(), *_SIZE)):
        return body
    declared, present = (amount_of(dig(side, *_SIZE)) for side in (body, live))
    grown: Json = with_value(body, _SIZE, dig(live, *_SIZE)) if declared and present and present > declared else body
    return grown
