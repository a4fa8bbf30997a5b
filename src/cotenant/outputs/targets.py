"""Turns a run's targets into sinks, and hands each the batches that are its own."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from cotenant.data.batch import Batch
from cotenant.data.reader import Reader
from cotenant.errors import OutputError, UsageError, check_choice, urls
from cotenant.outputs.annotator import compile_painting
from cotenant.outputs.coco_results import CocoResults
from cotenant.outputs.csv_table import CsvTable
from cotenant.outputs.event_files import EventFiles
from cotenant.outputs.json_lines import JsonLines
from cotenant.outputs.mot_text import MotText
from cotenant.outputs.mqtt import MqttTopic
from cotenant.outputs.parquet_table import ParquetTable
from cotenant.outputs.redis_stream import RedisStream
from cotenant.outputs.retention import Pruner, Rotation
from cotenant.outputs.rtsp_video import RtspVideo
from cotenant.outputs.target import ClosedPipeError, Target, TargetSink
from cotenant.outputs.video import AnnotatedVideo
from cotenant.outputs.webhook import Webhook
from cotenant.runtime.sink import RunView, Sink
from cotenant.writing import FileClaims, StrPath

log = logging.getLogger(__name__)

Output = StrPath | Sink
_AnySink = TypeVar("_AnySink", bound=Sink)

_BY_SUFFIX: dict[str, type[TargetSink]] = {
    ".jsonl": JsonLines,
    ".json": CocoResults,
    ".csv": CsvTable,
    ".parquet": ParquetTable,
    ".txt": MotText,
    ".mp4": AnnotatedVideo,
}
_BY_SCHEME: dict[str, type[TargetSink]] = {
    **dict.fromkeys(["redis", "rediss"], RedisStream),
    **dict.fromkeys(["mqtt", "mqtts"], MqttTopic),
    **dict.fromkeys(["http", "https"], Webhook),
    "rtsp": RtspVideo,
}
_STANDARD_OUTPUT = "-"
_PLACEHOLDER = "{source}"


class Outputs:
    """What is wrong with a target is found as it is added, before any work is done."""

    def __init__(
        self, claims: FileClaims, *, rotate: str | None = None, keep: str | None = None
    ) -> None:
        self._claims = claims
        self.detector_labels: Sequence[str] | None = None  # set once the models are loaded here
        self._rotation = None if rotate is None else Rotation(rotate)
        self._pruner = None if keep is None else Pruner(keep, claims)
        # Two, so that a slow sink does not hold up the adding of a source.
        self._adding, self._writing = threading.Lock(), threading.RLock()
        self._run: RunView | None = None
        self._shared: list[Sink] = [self._pruner] if self._pruner else []
        self._for_each_source: list[tuple[str, bool]] = []  # targets, and if they are for events
        self._by_source: dict[str, list[TargetSink]] = {}
        # Of sources that have ended while cameras go on: those that still hold results for a
        # server, by their targets, and those that are closing.
        self._undelivered: dict[str, TargetSink] = {}
        self._draining: list[TargetSink] = []
        self._source_count = 0
        self._cut_short: set[str] = set()  # the sources that the user has stopped
        self._without_results: list[TargetSink] = []  # of sources that were read to their end
        self._late_error: OutputError | None = None  # which waits for the other outputs

    def add(self, output: Output, *, is_for_events: bool = False) -> None:
        if isinstance(output, EventFiles):
            self._shared.insert(0, output)  # so that every other sink sees the names of its files
            if self._pruner:
                self._pruner.add_event_files(output)
        elif isinstance(output, Sink):
            self._shared.append(output)
        elif not isinstance(output, str | os.PathLike):
            raise UsageError(f"An output is a path, a URL or a cotenant.Sink, not {output!r}.")
        elif _kind_of(text := os.fspath(output)).serves_many_sources and _PLACEHOLDER not in text:
            self._shared.append(self._sink_for(text, is_for_events))
        else:
            self._for_each_source.append((text, is_for_events))

    def add_source(self, reader: Reader) -> None:
        with self._adding:
            for shared in tuple(self._shared):
                shared.accept(reader)
            own: list[TargetSink] = []
            for text, is_for_events in self._for_each_source:
                if self._source_count and _PLACEHOLDER not in text:
                    raise UsageError(
                        f"Several sources cannot share {text}. Put {_PLACEHOLDER} in its name."
                    )
                name = quote(reader.short_name) if urls.is_url(text) else reader.short_name
                own.append(self._sink_for(text.replace(_PLACEHOLDER, name), is_for_events))
                own[-1].accept(reader)
                if own[-1].picture_interval_seconds is not None and not reader.has_pictures:
                    raise UsageError(f"{text} needs pictures. Name the video that was detected in.")
            self._source_count += 1
            # A camera that returns takes up its old buffer, so that its results stay in order.
            own = [self._undelivered.pop(sink.target.text, sink) for sink in own]
            if own:
                self._by_source[reader.name] = own
            if self._run:
                for sink in own:
                    self._open(sink, self._run)

    def sinks(self) -> list[Sink]:
        own = [sink for sinks in list(self._by_source.values()) for sink in sinks]
        return [*self._shared, *own, *self._undelivered.values()]

    def open(self, run: RunView) -> None:
        self._run = run
        for sink in self.sinks():
            self._open(sink, run)

    def write(self, batch: Batch) -> None:
        with self._writing:
            if self._rotation and self._rotation.has_turned():
                self._rotate()
            self._write(self._shared, batch)
            for source, part in batch.by_source().items() if self._by_source else ():
                self._write(self._by_source.get(source, []), part)
                if part.ended_sources:
                    self._end(source, has_failed=part.ended_sources[source] is not None)
            if self._undelivered or self._draining:
                self._close_drained()

    def note_stopped(self, readers: Iterable[Reader]) -> None:
        """A stopped file has not shown that it has no results. A camera ends no other way."""
        self._cut_short.update(reader.name for reader in readers if not reader.is_live)

    def finish(self, *, has_failed_source: bool) -> None:
        """The run has come to its end. The outputs that rightly have no results are emptied."""
        with self._writing:
            if not (has_failed_source or self._cut_short):
                self._without_results += _untouched(self._shared)
            self._write_empty()

    def close(self) -> None:
        with self._writing:
            sinks = [*self.sinks(), *self._draining]
            self._shared, self._by_source, self._undelivered, self._draining = [], {}, {}, []
            self._without_results.clear()
            _close_all(sinks)
            error, self._late_error = self._late_error, None
            if error:
                raise error

    def _open(self, sink: Sink, run: RunView) -> None:
        if isinstance(sink, TargetSink):
            sink.detector_labels = self.detector_labels
        if sink.picture_interval_seconds is not None and run.has_live_source():
            compile_painting()
        sink.open(run)

    def _rotate(self) -> None:
        for sink in self.sinks():
            if isinstance(sink, TargetSink):
                sink.rotate()

    def _write(self, sinks: list[_AnySink], batch: Batch) -> None:
        for sink in tuple(sinks):
            try:
                sink.write(batch)
            except ClosedPipeError as error:
                sinks.remove(sink)
                with contextlib.suppress(ClosedPipeError):
                    sink.close()
                if not _is_standard_output(sink):
                    self._report_later(error)
                if not any(other.is_an_output for other in self.sinks()):
                    raise BrokenPipeError(str(error)) from None

    def _end(self, source: str, *, has_failed: bool) -> None:
        sinks = self._by_source.pop(source, [])
        is_live = self._run and self._run.has_live_source()
        if is_live:  # the cameras must not wait for a server that is down
            waiting = [sink for sink in sinks if sink.waiting_count]
            self._undelivered |= {sink.target.text: sink for sink in waiting}
            self._draining += _begin_closing([sink for sink in sinks if sink not in waiting])
            self._close_drained()
        else:
            _close_all(sinks)
        if not has_failed and source not in self._cut_short:
            self._without_results += _untouched(sinks)
        # A run that is failing ends its sources too, so old files are replaced only once it has
        # not. A live run may never get there, and it keeps the old files anyway.
        if is_live:
            self._write_empty()

    def _close_drained(self) -> None:
        for text, sink in list(self._undelivered.items()):
            # `add_source` may take it back meanwhile.
            if not sink.waiting_count and self._undelivered.pop(text, None) is sink:
                self._draining += _begin_closing([sink])
        for sink in [each for each in self._draining if not each.is_draining]:
            self._draining.remove(sink)
            try:
                _close(sink)
            except OutputError as error:
                self._report_later(error)

    def _write_empty(self) -> None:
        while self._without_results:
            self._without_results.pop().write_empty()

    def _report_later(self, error: OutputError) -> None:
        log.warning("%s", error)
        self._late_error = self._late_error or error

    def _sink_for(self, text: str, is_for_events: bool) -> TargetSink:
        kind = _kind_of(text)
        if is_for_events and not kind.serves_events:
            raise UsageError(
                f"{text} cannot hold events. Name a .jsonl, .csv or .parquet file, or a URL of "
                "Redis, MQTT or a webhook. For pictures of events, ask for snapshots or clips."
            )
        is_file = text != _STANDARD_OUTPUT and not urls.is_url(text)
        sink = kind(Target(text, self._claims.claim(text) if is_file else None, is_for_events))
        self._claims.protect(sink.inputs)
        if self._pruner and sink.target.path:
            self._pruner.add_file(sink.target.path)
        return sink


def _kind_of(text: str) -> type[TargetSink]:
    if urls.is_url(text):
        check_choice("kind of output URL", scheme := urls.parse(text).scheme, _BY_SCHEME)
        return _BY_SCHEME[scheme]
    if kind := JsonLines if text == _STANDARD_OUTPUT else _BY_SUFFIX.get(Path(text).suffix.lower()):
        return kind
    raise UsageError(
        f"Cannot tell the format of the output {text}. End it with {', '.join(_BY_SUFFIX)}, "
        "write - for standard output, or give a URL."
    )


def _begin_closing(sinks: Sequence[Sink]) -> list[TargetSink]:
    targets = [sink for sink in sinks if isinstance(sink, TargetSink)]
    for sink in targets:
        sink.begin_closing()
    return targets


def _close_all(sinks: Sequence[Sink]) -> None:
    _begin_closing(sinks)  # so that their waits for a server pass side by side
    with contextlib.ExitStack() as closing:  # all of them, even if one fails
        for sink in sinks:
            closing.callback(_close, sink)


def _close(sink: Sink) -> None:
    try:
        sink.close()
    except ClosedPipeError:
        if not _is_standard_output(sink):
            raise


def _is_standard_output(sink: Sink) -> bool:
    """Its reader may leave when it has all that it wants, as `head` does."""
    return isinstance(sink, TargetSink) and sink.target.text == _STANDARD_OUTPUT


def _untouched(sinks: Sequence[Sink]) -> list[TargetSink]:
    return [sink for sink in sinks if isinstance(sink, TargetSink) and sink.is_file_untouched]
