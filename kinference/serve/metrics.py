"""Prometheus metrics. A label is a model's name, an endpoint's, a stage or a status, never a client's text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kinference.serve.catalog import Catalog

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = [float(f"{digit}e{power}") for power in range(-4, 2) for digit in (1, 2.5, 5)]


class Metrics:
    def __init__(self, catalog: Catalog) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Queues(catalog))
        labels = ["model", "endpoint"]
        requests = Counter("kinference_requests", "Requests ended.", [*labels, "status"], registry=registry)
        tokens = Counter("kinference_tokens", "Tokens of answered requests.", ["model", "kind"], registry=registry)
        histogram = partial(Histogram, buckets=_SECONDS, registry=registry)
        whole = histogram("kinference_request_seconds", "Time to answer.", labels)
        stages = histogram("kinference_stage_seconds", "Time by stage.", [*labels, "stage"])
        # Looking up a series takes longer than counting in it.
        self._requests, self._tokens = cache(requests.labels), cache(tokens.labels)
        self._whole, self._stages = cache(whole.labels), cache(stages.labels)

    def count_request(self, model: str, endpoint: str, status: int) -> None:
        self._requests(model, endpoint, status).inc()

    def count_time(self, model: str, endpoint: str, seconds: float, stages: Mapping[str, float]) -> None:
        self._whole(model, endpoint).observe(seconds)
        for stage, spent in stages.items():
            self._stages(model, endpoint, stage).observe(spent)

    def count_tokens(self, model: str, tokens: Mapping[str, int]) -> None:
        for kind, count in tokens.items():
            self._tokens(model, kind).inc(count)

    def text(self) -> bytes:
        return generate_latest(self._registry)


class _Queues(Collector):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def collect(self) -> Iterator[Metric]:
        places = GaugeMetricFamily("kinference_queue_places", "Places taken in the queue.", labels=["model"])
        seconds = CounterMetricFamily("kinference_busy_seconds", "Time in the model's steps.", labels=["model"])
        steps = CounterMetricFamily("kinference_steps", "Runs of the model.", labels=["model"])
        items = CounterMetricFamily("kinference_step_items", "Texts or feeds in those runs.", labels=["model"])
        for name, served in self._catalog.models.items():
            lanes = set(served.lanes.values())
            places.add_metric([name], served.places)
            seconds.add_metric([name], sum(lane.seconds for lane in lanes))
            steps.add_metric([name], sum(lane.steps for lane in lanes))
            items.add_metric([name], sum(lane.items_stepped for lane in lanes))
        yield from (places, seconds, steps, items)
