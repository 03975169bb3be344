import pytest

from reconciler.api.objects import Origin, Owner
from reconciler.plan.model import Declared
from reconciler.plan.policy import Policy
from reconciler.plan.prune import Orphan, judge_orphan
from reconciler.plan.tracking import labelled
from tests.support.manifests import config_map, manifest

OWNER = Owner("Environment", "shop", "prod")
FLUX, ARGO = "kustomize.toolkit.fluxcd.io", "argocd.argoproj.io/sync-options"


def fates(body, live_metadata=None):
    """Under a prune, and under a destroy."""
    applied = Declared.of(labelled(body, OWNER, "main"), "main", Origin("a.yaml"))
    live = applied.body()
    live["metadata"] |= {"uid": "1", "resourceVersion": "2"}
    for place, values in (live_metadata or {}).items():
        live["metadata"][place] |= values
    verdicts = (judge_orphan(Orphan(applied, "1", removal), live, OWNER) for removal in ("prune", "destroy"))
    return " ".join("asks" if verdict.confirm else "goes" if verdict.writes else "stays" for verdict in verdicts)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("reconciler.dev/prune", "False", "stays stays"),
        ("helm.sh/resource-policy", " Keep", "stays stays"),
        (f"{FLUX}/prune", "Disabled", "stays stays"),
        (f"{FLUX}/prune", "enabled", "goes goes"),
        (f"{FLUX}/reconcile", "disabled", "stays stays"),
        (f"{FLUX}/ssa", "ignore", "stays stays"),
        (f"{FLUX}/ssa", "IfNotPresent", "goes goes"),
        (ARGO, "Validate=false, Prune=false", "stays goes"),
        (ARGO, "Delete=false", "goes stays"),
        (ARGO, "Prune=confirm", "asks goes"),
        (ARGO, "Prune=false,Delete=confirm", "stays asks"),
        (ARGO, "NoPrune=false", "goes goes"),
    ],
)
def test_a_keep_mark_counts_in_git_and_live_and_as_a_label(name, value, expected):
    assert fates(config_map("a", {name: value})) == expected
    assert fates(config_map("a"), {"annotations": {name: value}}) == expected
    assert fates(config_map("a"), {"labels": {name: value}}) == expected


@pytest.mark.parametrize(
    ("api_version", "kind", "spec", "expected"),
    [
        ("v1", "PersistentVolume", {}, "stays goes"),
        ("snapshot.storage.k8s.io/v1", "VolumeSnapshot", {}, "stays goes"),
        ("postgresql.cnpg.io/v1", "Cluster", {}, "stays goes"),
        ("rds.services.k8s.aws/v1alpha1", "DBInstance", {}, "stays goes"),
        ("example.com/v1", "Cluster", {}, "goes goes"),
        ("apps/v1", "StatefulSet", {}, "goes goes"),
        ("apps/v1", "StatefulSet", {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}, "stays goes"),
    ],
)
def test_a_prune_keeps_what_holds_data(api_version, kind, spec, expected):
    assert fates(manifest(api_version, kind, "a", spec=spec)) == expected
    assert fates(manifest(api_version, kind, "a", {"reconciler.dev/prune": "True"}, spec=spec)) == "goes goes"


def test_flux_can_switch_drift_detection_off():
    assert Policy().mode_of(config_map("a", {"helm.toolkit.fluxcd.io/driftDetection": "disabled"})) == "ignore"
    assert Policy().mode_of(config_map("a", {"helm.toolkit.fluxcd.io/driftDetection": "enabled"})) == "alert"
