"""The table of generators, and the product of a set's."""

from collections.abc import Callable, Iterable, Mapping
from itertools import product
from math import prod
from typing import Any, NamedTuple

from reconciler.api.cluster import ClusterSpec
from reconciler.api.environment_set import ListItems, SetSpec
from reconciler.api.objects import Json, labels_of
from reconciler.api.selector import Selector
from reconciler.engine.sets import paths, pulls
from reconciler.engine.sets.items import Inputs, Item, Listing, refuse_too_many
from reconciler.render.interpolate import as_text

_LABEL_LENGTH = 100


def _clusters(inputs: Inputs, selector: Selector) -> Listing:
    found = sorted((cluster["metadata"]["name"], labels_of(cluster)) for cluster in inputs.clusters())
    return Listing(
        tuple(
            Item(f"cluster {name}", {"cluster": {"name": name, "labels": labels}})
            for name, labels in found
            if selector.matches(labels)
        )
    )


def _list(_: Inputs, items: ListItems) -> Listing:
    def label(values: Json) -> str:
        """Not its position, or a new first item would rewrite the Environments of all the others."""
        return " ".join(["item", *(f"{key}={as_text(values[key])}" for key in sorted(values))])[:_LABEL_LENGTH]

    return Listing(tuple(Item(label(values), {"item": values}) for values in items))


class GeneratorKind(NamedTuple):
    root: str
    """Its values are under `each.ROOT`."""
    listing: Callable[[Inputs, Any], Listing]
    """Takes the value of its field."""


GENERATORS: Mapping[str, GeneratorKind] = {
    "folders": GeneratorKind("folder", paths.folders),
    "files": GeneratorKind("file", paths.files),
    "clusters": GeneratorKind("cluster", _clusters),
    "list": GeneratorKind("item", _list),
    "pull_requests": GeneratorKind("pull", pulls.pull_requests),
}
"""By the name of their field in `Generator`."""


def listings_of(inputs: Inputs, spec: SetSpec) -> list[Listing]:
    chosen = (generator.chosen for generator in spec.each)
    return [GENERATORS[name].listing(inputs, settings) for name, settings in chosen]


def combinations(listings: list[Listing]) -> Iterable[tuple[Item, ...]]:
    refuse_too_many(prod(len(listing.items) for listing in listings))
    return product(*(listing.items for listing in listings))


def usable_from(namespace_labels: Mapping[str, str], clusters: Iterable[Json]) -> list[Json]:
    """For a tenant, who must not even learn the names of the others."""

    def allows(cluster: Json) -> bool:
        spec = ClusterSpec.parse(cluster.get("spec") or {}, place="a Cluster", skip_unknown=True)
        return spec.allowed_namespaces is not None and spec.allowed_namespaces.matches(namespace_labels)

    return list(filter(allows, clusters))
