"""Makes the real API server lose touch with the group of a CRD, as it does with an aggregated API that is down."""

import json
from contextlib import contextmanager

from tests.support.daemon import cluster_of
from tests.support.waiting import eventually


@contextmanager
def unanswering(kubectl, group, patience=120):
    discovery, version = cluster_of(kubectl.kubeconfig).discovery, f"{group}/v1"
    # Without that label the server leaves the APIService alone, and it makes a sound one once this is deleted.
    patch = {
        "metadata": {"labels": {"kube-aggregator.kubernetes.io/automanaged": None}},
        "spec": {"service": {"namespace": "default", "name": "absent", "port": 443}},
    }

    def answers():
        catalogue = discovery.catalogue(max_age=0)
        return version not in catalogue.stale and any(served == version for served, _ in catalogue.resources)

    kubectl("patch", "apiservice", f"v1.{group}", "--type=merge", "-p", json.dumps(patch))
    try:
        eventually(lambda: version in discovery.catalogue(max_age=0).stale, patience)
        yield
    finally:
        kubectl("delete", "apiservice", f"v1.{group}", "--wait=false")
        eventually(answers, patience)
