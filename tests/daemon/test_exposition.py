import random

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.exposition import choose_encoder

from reconciler.daemon.exposition import Exposition
from tests.support.daemon import PROMETHEUS_ACCEPTS


def test_each_scrape_is_what_the_library_would_encode_afresh():
    registry, chance = CollectorRegistry(), random.Random(1)
    gauge = Gauge("level", "A level.", ["environment"], registry=registry)
    counter = Counter("events", "Events.", ["environment"], registry=registry)
    histogram = Histogram("seconds", "Durations.", registry=registry)
    changes = [
        lambda name: gauge.labels(name).set(chance.randrange(3)),
        lambda name: counter.labels(name).inc(),
        lambda _: histogram.observe(chance.random()),
        lambda _: gauge.clear(),
        lambda _: None,
    ]
    exposition = Exposition(registry)
    for _ in range(300):
        chance.choice(changes)(chance.choice(["a/one", "a/two", 'b/"quoted"']))
        accept = chance.choice(["", PROMETHEUS_ACCEPTS])
        encode, content_type = choose_encoder(accept)
        assert exposition.answer(accept) == (encode(registry), content_type)
