"""`cotenant.Timers`: nested, named sections of the user's own code."""

from __future__ import annotations

import collections
import contextvars
import dataclasses
import functools
import inspect
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any, TypeVar, cast

import numpy as np

from cotenant.device.gpu import Gpu
from cotenant.device.selection import check_device_name, choose_device
from cotenant.device.timing import CallerSpans
from cotenant.errors import UsageError
from cotenant.tables import table
from cotenant.tools.profile.times import Statistics
from cotenant.tracing import open_traces

Function = TypeVar("Function", bound=Callable[..., Any])
_Call = list[int]  # its nanoseconds, in a cell that a generator's later steps add to
_AsyncSteps = Callable[..., AsyncGenerator[Any, Any]]

_CALLS_KEPT = 10_000  # for each section's percentiles


@dataclass(frozen=True)
class SectionTime:
    """The totals of one section, with the sections inside it."""

    name: str
    calls: int
    host_ms: float
    gpu_ms: float | None  # None without a GPU
    children: tuple[SectionTime, ...]
    host_ms_per_call: Statistics | None = None  # of the latest calls, once one has ended


@dataclass(frozen=True)
class TimerReport:
    sections: tuple[SectionTime, ...]

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        host = "host ms", "a call", "median", "p95", "p99"
        header = ("Section", "calls", *host, "GPU ms", "a call", "% of parent")
        return table(header, _rows(self.sections, 0, sum(s.host_ms for s in self.sections)))


def _rows(sections: tuple[SectionTime, ...], depth: int, whole_ms: float) -> Iterator[list[Any]]:
    for each in sections:
        totals = each.host_ms, each.gpu_ms
        host, gpu = ([ms and ms / count for count in (1, each.calls or 1)] for ms in totals)
        spread = each.host_ms_per_call
        ranks = (spread.median, spread.p95, spread.p99) if spread else (None,) * 3
        share = round(100 * each.host_ms / whole_ms) if whole_ms else None
        yield ["  " * depth + each.name, each.calls, *host, *ranks, *gpu, share]
        yield from _rows(each.children, depth + 1, each.host_ms)


class Timers:
    """`timers("name")` is a context manager and a decorator. Any thread or task may use it.

    With a GPU, a section also times the work that it queues on the caller's stream.
    """

    def __init__(self, *, device: str = "auto") -> None:
        check_device_name(device)
        self._device = device
        self._root = _Node()
        self._open = contextvars.ContextVar("open section", default=self._root)

    def __call__(self, name: str) -> _Section:
        if not isinstance(name, str):
            raise UsageError(f'A section needs a name, as in timers("detect"), not {name!r}.')
        return _Section(self, name)

    def report(self) -> TimerReport:
        """The totals so far. It waits for the GPU to finish the sections that have ended."""
        if self._spans:
            self._spans.collect(wait=True)
        return TimerReport(self._root.summary("", has_gpu=bool(self._spans)).children)

    @property
    def _spans(self) -> CallerSpans | None:
        return _spans_on(self._device)


_spans_by_device: dict[str, CallerSpans | None] = {}


def _spans_on(name: str) -> CallerSpans | None:
    """Started by the first section, so that decorating a function makes no CUDA call."""
    try:
        return _spans_by_device[name]
    except KeyError:
        device = choose_device(name).device
        spans = CallerSpans(device) if isinstance(device, Gpu) else None
        return _spans_by_device.setdefault(name, spans)


class _Node:
    def __init__(self) -> None:
        self.children: dict[str, _Node] = {}
        self._lock = threading.Lock()
        self._calls = self._host_ns = 0
        self._gpu_ms = 0.0
        self._latest: collections.deque[_Call] = collections.deque(maxlen=_CALLS_KEPT)

    def add(self, call: _Call | None, host_ns: int) -> _Call:
        """Add time to `call`, or to a new one."""
        with self._lock:
            if call is None:
                self._calls += 1
                self._latest.append(call := [0])
            call[0] += host_ns
            self._host_ns += host_ns
        return call

    def add_gpu_ms(self, ms: float) -> None:
        with self._lock:
            self._gpu_ms += ms

    def summary(self, name: str, *, has_gpu: bool) -> SectionTime:
        children = tuple(n.summary(key, has_gpu=has_gpu) for key, n in self.children.copy().items())
        with self._lock:
            gpu_ms = self._gpu_ms if has_gpu else None
            calls, host_ms, latest = self._calls, self._host_ns / 1e6, list(self._latest)
        spread = Statistics.of(np.ravel(latest) / 1e6) if latest else None
        return SectionTime(name, calls, host_ms, gpu_ms, children, spread)


class _Section:
    __slots__ = ("_continued", "_ended", "_name", "_state", "_timers")

    def __init__(self, timers: Timers, name: str, continued: _Call | None = None) -> None:
        self._timers, self._name, self._continued = timers, name, continued
        self._state: Any = None

    def __enter__(self) -> None:
        timers, name = self._timers, self._name
        if self._state:
            raise UsageError(f"The section {name!r} is open. Call timers({name!r}) for each use.")
        spans = timers._spans
        span = spans and spans.begin()
        parent = timers._open.get()
        node = self._open_under(parent)
        nvtx = sys.modules.get("cupy_backends.cuda.libs.nvtx")  # loaded if there is GPU work
        range_id = nvtx and nvtx.RangeStart(name, None)
        self._state = parent, node, spans, span, nvtx, range_id, perf_counter_ns()

    def _open_under(self, parent: _Node) -> _Node:
        node = parent.children.get(self._name) or parent.children.setdefault(self._name, _Node())
        self._timers._open.set(node)
        return node

    def __exit__(self, *exception: object) -> None:
        end_ns = perf_counter_ns()
        (parent, node, spans, span, nvtx, range_id, start_ns), self._state = self._state, None
        self._timers._open.set(parent)
        self._ended = node.add(self._continued, end_ns - start_ns)
        if nvtx:
            nvtx.RangeEnd(range_id)
        for trace in open_traces:
            trace.add(self._name, start_ns, end_ns)
        if span:
            spans.end(span, node.add_gpu_ms)

    def __call__(self, function: Function) -> Function:
        timers, name = self._timers, self._name

        def timed(*arguments: Any, **options: Any) -> Any:
            section = _Section(timers, name)
            with section:
                result = function(*arguments, **options)
            # Under another decorator, a function does not show that its work is yet to be done.
            if inspect.isgenerator(result):
                return _timed_steps(result, _Steps(timers, name, section._ended))
            if inspect.isasyncgen(result):
                steps = _Steps(timers, name, section._ended)
                return _with_timed_steps(lambda: result, lambda: steps)()
            if inspect.iscoroutine(result):
                return _timed_wait(result, _Section(timers, name, section._ended))
            return result

        async def timed_coroutine(*arguments: Any, **options: Any) -> Any:
            return await _timed_wait(function(*arguments, **options), _Section(timers, name))

        def timed_generator(*arguments: Any, **options: Any) -> Generator[Any, Any, Any]:
            return (yield from _timed_steps(function(*arguments, **options), _Steps(timers, name)))

        wrapper: Callable[..., Any] = timed
        if inspect.iscoroutinefunction(function):
            wrapper = timed_coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = timed_generator
        elif inspect.isasyncgenfunction(function):
            wrapper = _with_timed_steps(function, lambda: _Steps(timers, name))
        return cast(Function, functools.wraps(function)(wrapper))


class _Steps(_Section):
    """Entered for each step of a generator. Together they are one call, under one parent."""

    _node: _Node | None = None
    _innermost: _Node  # the generator may yield from inside a section of its own

    def _open_under(self, parent: _Node) -> _Node:
        if self._node is None:
            self._node = super()._open_under(parent)
        else:
            self._timers._open.set(self._innermost)
        return self._node

    def __exit__(self, *exception: object) -> None:
        self._innermost = self._timers._open.get()
        super().__exit__(*exception)
        self._continued = self._ended


def _timed_steps(generator: Generator[Any, Any, Any], steps: _Steps) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = generator.send
    value = None
    while True:
        try:
            with steps:
                item = resume(value)
        except StopIteration as end:
            return end.value
        try:
            resume, value = generator.send, (yield item)
        except BaseException as error:  # closing is one too, and its clean-up is timed
            resume, value = generator.throw, error


async def _timed_wait(awaitable: Awaitable[Any], section: _Section) -> Any:
    with section:
        return await awaitable


def _with_timed_steps(function: _AsyncSteps, new_steps: Callable[[], _Steps]) -> _AsyncSteps:
    """It makes the whole function, since an asynchronous generator has no `yield from`."""

    async def timed(*arguments: Any, **options: Any) -> AsyncGenerator[Any, Any]:
        generator, steps = function(*arguments, **options), new_steps()
        resume, value = generator.asend, None
        while True:
            try:
                with steps:
                    item = await resume(value)
            except StopAsyncIteration:
                return
            try:
                resume, value = generator.asend, (yield item)
            except BaseException as error:
                resume, value = generator.athrow, error

    return timed
