"""Reads counters from a Prometheus text page, for the tests and the benchmarks."""

from collections import Counter
from collections.abc import Collection

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from reconciler.kube.client import Client


def samples(page: str, name: str) -> list[Sample]:
    lines = "\n".join(line for line in page.split("\n") if line.startswith((f"{name}{{", f"{name} ")))
    return [sample for family in text_string_to_metric_families(lines) for sample in family.samples]


def server_requests(cluster: Client, resources: Collection[str] | None = None) -> Counter[str]:
    """The API server's own count, as `VERB resource`. Watches are left out, and dry runs are marked."""
    counts = Counter[str]()
    for sample in samples(cluster.read("/metrics")[1].decode(), "apiserver_request_total"):
        labels = sample.labels
        if labels["verb"] != "WATCH" and (resources is None or labels["resource"] in resources):
            resource = "/".join(filter(None, (labels["resource"], labels["subresource"])))
            counts[f"{'dry-run ' if labels['dry_run'] else ''}{labels['verb']} {resource}"] += int(sample.value)
    return counts
