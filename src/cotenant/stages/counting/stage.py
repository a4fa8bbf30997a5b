"""The stage that applies each source's lines, zones and region, and reports the ends of tracks."""

import dataclasses
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.event import Event
from cotenant.data.frame import Frame
from cotenant.data.objects import NO_ROW, Objects, as_list
from cotenant.data.reader import Reader
from cotenant.errors import UsageError
from cotenant.runtime.stage import Stage
from cotenant.runtime.summary import Counts
from cotenant.stages.counting.kernel import Happening, follow
from cotenant.stages.counting.layout import Layout, Shape, packed
from cotenant.stages.counting.records import EXIT, IN, OUT, SITE, STANDING, Array
from cotenant.stages.counting.site import ByWay, Site, as_published, no_counts
from cotenant.stages.counting.table import TrackTable


class CountStage(Stage):
    """Serves one run. It does nothing until events are wanted, or a source has a shape."""

    name = "count"
    writes = ()
    takes_empty_batches = True

    def __init__(self, *, wants_events: bool, has_tracker: bool) -> None:
        self.gives_events, self._has_tracker = wants_events, has_tracker
        self._is_at_work = False
        self._sites: dict[str, Site] = {}
        self._counts: dict[str, dict[Shape, ByWay]] = {}  # of sources that have ended too
        self._table, self._site_records = TrackTable(), np.zeros(0, SITE)
        self._drawing: tuple[Array, Array, Array] | None = None  # None once it is out of date

    def accept(self, reader: Reader) -> None:
        settings = reader.settings
        if settings.lines or settings.zones:
            if not self._has_tracker:
                raise UsageError(
                    f"The lines and zones of {reader.name} need a tracker and a video. "
                    "Choose a tracker, or use `cotenant track`."
                )
            self.gives_events = True
            shapes = Layout(settings, (0, 0)).names
            self._counts.setdefault(reader.name, {shape: no_counts(shape) for shape in shapes})
        if not self._is_at_work and ((self.gives_events and self._has_tracker) or settings.region):
            self._follow([], Objects())  # compiles the loop, so that no batch waits for that
            self._is_at_work = True

    def process(self, batch: Batch) -> None:
        if not self._is_at_work:
            return
        events: list[Event] = []
        sites = [self._site_of(frame, events) for frame in batch.frames]
        if sites:
            events += self._observe(batch, sites)
        for end in batch.ended_tracks:
            events += self._ended(end, batch)
        for source in batch.ended_sources.keys() & self._sites.keys():
            site = self._sites[source]
            for track_id, _ in self._table.open_tracks(site.number):  # ids that a stage made up
                events += self._ended(Event("track_end", source, *site.last_frame, track_id), batch)
            del self._sites[source]
        if events:
            batch.events = sorted([*batch.events, *events], key=operator.attrgetter("frame"))

    def counts(self) -> Counts:
        return {source: as_published(each) for source, each in dict(self._counts).items() if each}

    def _site_of(self, frame: Frame, events: list[Event]) -> tuple[Site, tuple[float, ...]]:
        """With the frame's row for the loop."""
        if (site := self._sites.get(frame.source)) is None:
            site = self._open(frame)
        elif site.settings is not frame.reader.settings or site.frame_size != frame.size:
            events += self._refit(site, frame)
        site.last_frame = frame.index, frame.time_seconds
        frame.outlines = site.outlines
        return site, (site.number, frame.time_seconds, *site.scale, frame.is_predicted)

    def _open(self, first: Frame) -> Site:
        taken = {site.number for site in self._sites.values()}
        number = next(number for number in range(len(taken) + 1) if number not in taken)
        if number == len(self._site_records):
            self._site_records = np.resize(self._site_records, number + 1)
        self._site_records[number] = 0
        site = self._sites[first.source] = Site(number, first, self._counts.get(first.source, {}))
        self._take_up(site)
        return site

    def _refit(self, site: Site, frame: Frame) -> Iterator[Event]:
        """Those in a zone that is gone exit it. A line that has moved forgets who was where."""
        old, table = site.layout, self._table
        settings, tracks = frame.reader.settings, list(table.open_tracks(site.number))
        gone = [at for at, each in enumerate(old.names) if each.name not in settings.zones]
        for track_id, slot in tracks:
            moment = frame.source, frame.index, frame.time_seconds
            about = Event("exit", *moment, track_id, details=table.details(slot))
            yield from self._leave_zones(site, slot, about, gone)
        site.fit(frame, settings)
        self._take_up(site)
        slots = [slot for _, slot in tracks]
        before = table.standings[slots]
        after = np.zeros(before.shape, STANDING)
        for index, shape in enumerate(site.layout.names):
            if shape in old.shapes:
                has_moved = site.layout.has_moved(shape, old)
                if shape.kind == "zones" or not has_moved:
                    after[:, index] = before[:, old.names.index(shape)]
                    after["is_known"][:, index] &= not has_moved
        table.standings[slots] = after

    def _take_up(self, site: Site) -> None:
        self._counts[site.source], self._drawing = site.counts, None
        self._table.reserve(shapes=len(site.layout.shapes))

    def _observe(
        self, batch: Batch, sites: Sequence[tuple[Site, tuple[float, ...]]]
    ) -> list[Event]:
        objects, events = batch.objects, []
        slots, are_kept, happenings = self._follow([row for _, row in sites], objects)
        for row, index, kind, dwell_seconds in happenings:
            position = objects["frame"][row]
            site, about = sites[position][0], self._about(batch, row, int(slots[row]))
            events.append(site.count(index, kind, about, dwell_seconds))
            for later, (other, _) in zip(batch.frames[position:], sites[position:], strict=True):
                if other is site:
                    later.outlines = site.outlines
        self._table.remember(objects, slots)
        if any(site.layout.region for site, _ in sites) and not are_kept.all():
            _drop_all_but(batch, are_kept)
        return events

    def _follow(self, frames: Any, objects: Objects) -> tuple[Array, Array, list[Happening]]:
        if self._drawing is None:
            layouts = {site.number: site.layout for site in self._sites.values()}
            records = self._site_records
            self._drawing = records, *packed(list(map(layouts.get, range(len(records)))), records)
        table, track_ids = self._table, objects.get("track_id")
        if track_ids is None:
            track_ids = np.full(len(objects), NO_ROW)
        columns = objects["frame"], objects["box"], objects["score"], track_ids, objects["parent"]
        table.reserve(len(objects))
        rows = np.array(frames, float).reshape(-1, 5)
        table.count, *found = follow(rows, columns, self._drawing, table.arrays, table.count)
        return tuple(found)

    def _about(self, batch: Batch, row: int, slot: int) -> Event:
        """The moment and the track of a row, as an event that has yet to get its type."""
        objects = batch.objects
        frame, track_id = batch.frames[objects["frame"][row]], int(objects["track_id"][row])
        moment = frame.source, frame.index, frame.time_seconds
        own = {name: as_list(column[row : row + 1])[0] for name, column in objects.attributes()}
        own = {name: value for name, value in own.items() if value is not None}
        ids = objects.get("global_id")
        global_id = None if ids is None or ids[row] == NO_ROW else int(ids[row])
        details = self._table.details(slot, own, global_id)
        return Event("", *moment, track_id, objects["label"][row], details)

    def _ended(self, end: Event, batch: Batch) -> Iterator[Event]:
        site, table = self._sites.get(end.source), self._table
        if site is None or end.id is None or (slot := table.slot_of(site.number, end.id)) is None:
            return
        about = dataclasses.replace(end, details={**end.details, **table.details(slot)})
        track = table.tracks[slot]
        for index, standing in enumerate(table.standings[slot, : len(site.layout.names)]):
            if standing["is_leaving"]:
                yield site.count(index, IN if standing["passes"] > 0 else OUT, about)
        yield from self._leave_zones(site, slot, about, range(len(site.layout.names)))
        if not track["is_reported"]:  # it never came into the region
            batch.events = [e for e in batch.events if (e.source, e.id) != (end.source, end.id)]
        elif self.gives_events:
            seconds = round(float(track["last_seconds"] - track["first_seconds"]), 3)
            yield dataclasses.replace(about, details={"seconds": seconds, **about.details})
        table.release(site.number, end.id)

    def _leave_zones(
        self, site: Site, slot: int, about: Event, indices: Iterable[int]
    ) -> Iterator[Event]:
        for index in indices:
            standing = self._table.standings[slot, index]
            if site.layout.names[index].kind == "zones" and standing["side"] > 0:
                last_seen = self._table.tracks[slot]["seen_seconds"]
                until = last_seen if standing["offset"] >= 0 else standing["passed_seconds"]
                yield site.count(index, EXIT, about, float(until - standing["entered_seconds"]))


def _drop_all_but(batch: Batch, are_kept: Array) -> None:
    """With the events that earlier stages made about the others."""
    objects = batch.objects
    if batch.events and "track_id" in objects:
        rows = (objects[name][~are_kept].tolist() for name in ("frame", "track_id"))
        frames = batch.frames
        dropped = {(frames[at].source, frames[at].index, id) for at, id in zip(*rows, strict=True)}
        batch.events = [e for e in batch.events if (e.source, e.frame, e.id) not in dropped]
    batch.objects = objects[np.flatnonzero(are_kept)]
