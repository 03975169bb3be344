"""The answer to a scrape. A fleet has some 25 series for each environment, and few of them change between scrapes."""

from dataclasses import dataclass

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

_END_OF_OPENMETRICS = b"# EOF\n"


@dataclass(frozen=True)
class _Alone(Collector):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


class Exposition:
    """Every value is read afresh. Only the encoding of an unchanged family is saved, which is most of the cost."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._encoded: dict[str, tuple[int, bytes]] = {}

    def answer(self, accept: str) -> tuple[bytes, str]:
        """The body and its content type."""
        encode, content_type = choose_encoder(accept)
        parts = []
        for family in self._registry.collect():
            samples = [(sample.name, *sample.labels.values(), sample.value) for sample in family.samples]
            fingerprint, known = hash((content_type, *samples)), self._encoded.get(family.name)
            if known is None or known[0] != fingerprint:
                known = fingerprint, encode(_Alone(family)).removesuffix(_END_OF_OPENMETRICS)
                self._encoded[family.name] = known
            parts.append(known[1])
        return b"".join([*parts, encode(CollectorRegistry())]), content_type
