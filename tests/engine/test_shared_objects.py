"""What we create at most: a chart's CRDs, a shared Namespace, and what Flux's marks protect."""

import json

import pytest

from reconciler.api.objects import Origin, Owner
from reconciler.errors import OwnershipError
from reconciler.plan.declare import declare_namespace
from reconciler.plan.model import Declared
from reconciler.plan.policy import Policy
from reconciler.plan.tracking import has_label, labelled
from reconciler.record.ledger import Ledger
from reconciler.sync.apply import Applier
from reconciler.sync.compare import Comparer
from tests.support.daemon import cluster_of
from tests.support.manifests import config_map, definition
from tests.support.project import component

FLUX = "kustomize.toolkit.fluxcd.io"


def with_fields(group, *names):
    crd = definition(group)
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = {name: {"type": "string"} for name in names}
    return crd


@pytest.fixture
def install(project, kubectl, group):
    """Applies a chart whose CRD has these fields, and gives the fields that the cluster's has then."""

    def apply(*fields, crds="own", names=("app",)):
        chart = project.root / "app"
        for folder, text in (("crds", with_fields(group, *fields)), ("templates", config_map("{{ .Release.Name }}"))):
            (chart / folder).mkdir(parents=True, exist_ok=True)
            (chart / folder / "a.yaml").write_text(json.dumps(text))
        (chart / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
        project.describe(*(component(name, path="app", helm={"crds": crds}) for name in names))
        apply.said = project.apply().out
        found = [crd for crd in kubectl.json("crds")["items"] if crd["spec"]["group"] == group]
        return found and set(found[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"])

    return apply


def test_a_chart_keeps_its_own_crd_up_to_date_unless_told_otherwise(install):
    assert not install("a", crds="skip")
    assert install("a") == {"a"}
    assert install("a", "b") == {"a", "b"}
    assert install("a", "b", "c", crds="create") == {"a", "b"}


def test_a_newer_crd_that_was_there_before_is_not_downgraded_or_destroyed(install, project, kubectl, group):
    kubectl("create", "-f-", stdin=json.dumps(with_fields(group, "a", "newer")))
    assert install("a") == {"a", "newer"}
    assert "differs from the chart's copy" in install.said
    assert install("a", "b") == {"a", "newer"}
    assert "differs from the chart's copy" in project.diff().out
    project.destroy()
    assert install("a") == {"a", "newer"}
    assert install("a", crds="apply") == {"a"}


def test_two_releases_of_one_chart_share_its_crd(install, project):
    assert install("a", names=("blue", "green")) == {"a"}
    assert project.names() == {"blue", "green"}
    project.diff()


def test_of_two_owners_that_find_an_object_missing_only_the_first_gets_it(project, kubectl, namespace, other_namespace):
    cluster, store = cluster_of(kubectl.kubeconfig), project.store()
    planned = []
    for owner in (Owner("Environment", namespace, name) for name in ("first", "second")):
        settings = Declared.of(labelled(config_map("a", namespace=namespace), owner, "main"), "main", Origin("a.yaml"))
        comparer = Comparer(cluster, owner, Policy(), lambda _: None, will_write=True)
        verdicts = comparer.compare([declare_namespace(other_namespace, owner), settings])
        planned.append((Applier(comparer, Ledger(store, store.load()), lambda: None), verdicts))
    (first, won), (second, lost) = planned
    first.apply(won)
    with pytest.raises(OwnershipError, match=r"ConfigMap .* belongs to Environment .*/first"):
        second.apply(lost)
    assert not second.written
    assert not second.ledger.record.uids
    assert all(has_label(kubectl.json(name), first.comparer.owner) for name in ("cm/a", f"ns/{other_namespace}"))


def test_the_marks_by_which_flux_leaves_an_object_alone(project, kubectl):
    marks = {"seed": "IfNotPresent", "skipped": "Ignore", "merged": "Merge", "plain": "Override"}

    def deploy(value):
        project.deploy(*(config_map(name, {f"{FLUX}/ssa": mark}, key=value) for name, mark in marks.items()))
        return {name: body["data"] for name, body in project.live().items()}

    assert deploy("1").keys() == {"seed", "merged", "plain"}
    for name in ("seed", "merged"):
        kubectl("patch", f"configmap/{name}", "-p", '{"data": {"added": "x"}}')
    project.diff()
    kubectl("annotate", "configmap/plain", f"{FLUX}/reconcile=disabled")
    project.diff(code=1)
    assert deploy("2") == {
        "seed": {"key": "1", "added": "x"},
        "merged": {"key": "2", "added": "x"},
        "plain": {"key": "2"},
    }
