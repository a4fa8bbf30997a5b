"""A run's state in Prometheus's text format. It is gathered when asked for, at no cost before."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from cotenant.extras import require
from cotenant.runtime.summary import Counts
from cotenant.service.monitor import Monitor
from cotenant.service.record import LATENCY_BOUNDS_SECONDS


class Metrics:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._client = client = require("prometheus_client", extra="serve")
        self._families = require("prometheus_client.core", extra="serve")
        self._registry = client.CollectorRegistry()
        self._registry.register(self)
        client.ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return self._client.generate_latest(self._registry)

    def collect(self) -> Iterator[Any]:
        summary, records = self._monitor.summary(), self._monitor.records()
        if summary is None:
            return
        up = set(summary.active_sources) - set(summary.problems)
        none = dict.fromkeys(records, 0)
        by_source: dict[tuple[str, str], Mapping[str, float]] = {
            ("frames_total", "Frames that gave a result"): {
                name: record.frames for name, record in records.items()
            },
            ("frames_per_second", "Results a second, of late"): {
                name: record.frames_per_second for name, record in records.items()
            },
            ("dropped_frames_total", "Live frames passed over"): {**none, **summary.dropped_frames},
            ("reconnects_total", "Returns after an outage"): {**none, **summary.reconnects},
            ("source_up", "1 while the source gives frames"): {n: n in up for n in records},
        }
        by_stage: dict[tuple[str, str], Mapping[str, float]] = {
            ("queue_depth", "Frames (first stage) or batches waiting"): summary.queue_depths,
            ("busy_seconds_total", "Time at work, for each thread"): summary.stage_seconds,
        }
        by_target: dict[tuple[str, str], Any] = collections.defaultdict(dict)
        for sink in self._monitor.sinks():
            for metric, value in sink.metrics().items():
                by_target[metric][sink.name] = value
        for label, table in ("source", by_source), ("stage", by_stage), ("target", by_target):
            for (name, meaning), values in table.items():
                yield self._family(name, meaning, label, values)

        shed = self._families.CounterMetricFamily(
            "cotenant_shed_frames_total", "Live frames with no result", labels=["source", "cause"]
        )
        for cause, counts in summary.shed_frames.items():
            for name, count in {**none, **counts}.items():
                shed.add_metric([_as_text(name), cause], count)
        yield shed
        yield from self._counts(summary.counts)

        latency = self._families.HistogramMetricFamily(
            "cotenant_latency_seconds",
            "From a live frame's arrival to its output",
            labels=["source"],
        )
        bounds = [*map(str, LATENCY_BOUNDS_SECONDS), "+Inf"]
        for name, record in records.items():
            if record.latency_seconds is not None:
                buckets = zip(bounds, itertools.accumulate(record.latency_counts), strict=True)
                latency.add_metric([name], list(buckets), record.latency_sum_seconds)
        yield latency
        yield self._families.GaugeMetricFamily(
            "cotenant_gpu_memory_bytes", "GPU memory in use, by all processes", summary.gpu_bytes
        )

    def _counts(self, counts: Counts) -> Iterator[Any]:
        counter, gauge = self._families.CounterMetricFamily, self._families.GaugeMetricFamily
        at_line, in_zone = ["source", "line", "label", "direction"], ["source", "zone", "label"]
        crossings = counter("cotenant_line_crossings_total", "Crossings", labels=at_line)
        by_way = {
            "entered": counter("cotenant_zone_entries_total", "Entries", labels=in_zone),
            "exited": counter("cotenant_zone_exits_total", "Exits", labels=in_zone),
            "inside": gauge("cotenant_zone_occupancy", "Tracks inside now", labels=in_zone),
        }
        for source, kinds in counts.items():
            for name, ways in itertools.chain(kinds["lines"].items(), kinds["zones"].items()):
                for way, label in itertools.product(ways, sorted(set().union(*ways.values()))):
                    keys = [_as_text(source), name, label] + [way] * (way not in by_way)
                    by_way.get(way, crossings).add_metric(keys, ways[way].get(label, 0))
        yield from (crossings, *by_way.values())

    def _family(self, name: str, meaning: str, label: str, values: Mapping[str, float]) -> Any:
        kinds = self._families
        kind = kinds.CounterMetricFamily if name.endswith("_total") else kinds.GaugeMetricFamily
        family = kind(f"cotenant_{name}", meaning, labels=[label])
        for key, value in values.items():
            family.add_metric([_as_text(key)], value)
        return family


def _as_text(name: str) -> str:
    """A file's name may hold bytes that are not text."""
    return name.encode(errors="replace").decode()
