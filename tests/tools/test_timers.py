import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cotenant
from cotenant.tools.timers import Timers
from cotenant.tracing import Trace


def tree(sections):
    return {each.name: (each.calls, tree(each.children)) for each in sections}


@pytest.fixture
def timers(device):
    return Timers(device=device)


def test_sections_nest_and_add_up(timers):
    @timers("inner")
    def nap():
        time.sleep(0.01)
        return "slept"

    with timers("outer"):
        assert [nap(), nap()] == ["slept", "slept"]
    nap()
    report = timers.report()
    assert tree(report.sections) == {"outer": (1, {"inner": (2, {})}), "inner": (1, {})}
    assert report.sections[0].host_ms >= report.sections[0].children[0].host_ms >= 20
    assert [line[:7] for line in str(report).splitlines()[1:]] == ["outer  ", "  inner", "inner  "]


def test_a_generator_is_timed_while_it_runs_and_not_while_it_waits(timers, monkeypatch):
    now = [0]
    monkeypatch.setattr("cotenant.tools.timers.perf_counter_ns", lambda: now[0] * 10**6)

    @timers("read")
    def read():
        try:
            for number in range(9):
                with timers("decode"):
                    now[0] += 50
                assert (yield number) in (None, "sent")
        finally:
            now[0] += 1

    @timers("wait")
    async def wait():
        for number in range(2):
            await asyncio.sleep(0)
            now[0] += 7
            yield number

    async def consume():
        async for _ in wait():
            with timers("use"):
                now[0] += 1000

    frames = read()
    assert [next(frames), frames.send("sent")] == [0, 1]
    asyncio.run(consume())
    assert next(frames) == 2
    frames.close()
    sections = timers.report().sections
    assert tree(sections) == {"read": (1, {"decode": (3, {})}), "wait": (1, {}), "use": (2, {})}
    assert [each.host_ms for each in sections] == [151, 14, 2000]


def test_asynchronous_work_is_timed_under_another_decorator(timers, monkeypatch):
    now = [0]
    monkeypatch.setattr("cotenant.tools.timers.perf_counter_ns", lambda: now[0] * 10**6)

    async def fetch():
        now[0] += 5
        return "fetched"

    async def stream():
        for number in range(2):
            now[0] += 7
            yield number

    async def use():
        assert await timers("fetch")(lambda: fetch())() == "fetched"
        assert [each async for each in timers("stream")(lambda: stream())()] == [0, 1]

    asyncio.run(use())
    assert [(each.calls, each.host_ms) for each in timers.report().sections] == [(1, 5), (1, 14)]


def test_threads_keep_their_own_nesting(timers):
    def work(_):
        for _ in range(500):
            with timers("a"), timers("b"):
                pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert tree(timers.report().sections) == {"a": (2000, {"b": (2000, {})})}


def test_tasks_keep_their_own_nesting(timers):
    @timers("task")
    async def task():
        await asyncio.sleep(0.01)
        with timers("step"):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(task(), task())

    asyncio.run(main())
    assert tree(timers.report().sections) == {"task": (2, {"step": (2, {})})}


def test_an_error_closes_its_section(timers):
    with pytest.raises(KeyError), timers("failing"):
        raise KeyError
    with timers("next"):
        pass
    assert tree(timers.report().sections) == {"failing": (1, {}), "next": (1, {})}


def test_sections_are_in_an_open_trace(timers, tmp_path):
    trace = Trace(tmp_path / "trace.json")
    with timers("mine"):
        pass
    trace.close()
    events = json.loads((tmp_path / "trace.json").read_bytes())
    assert [event["name"] for event in events if event["ph"] == "X"] == ["mine"]


def test_misuse_is_explained():
    timers = Timers(device="cpu")
    with pytest.raises(cotenant.UsageError, match="needs a name"):
        timers(print)
    section = timers("once")
    with section, pytest.raises(cotenant.UsageError, match="is open"):
        section.__enter__()


@pytest.mark.gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_gpu_work_is_timed_without_being_waited_for(own_stream):
    import cupy

    source = """extern "C" __global__ void spin(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }"""
    spin, timers = cupy.RawKernel(source, "spin"), Timers(device="cuda")
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null as stream:
        spin((1,), (1,), (cupy.int64(1),))
        with timers("spin"):
            spin((1,), (1,), (cupy.int64(600_000_000),))  # 200 ms or more, at any clock rate
        assert not stream.done
    (section,) = timers.report().sections
    assert section.gpu_ms > 150, section


def test_percentiles_are_of_whole_calls(monkeypatch):
    timers, now = Timers(device="cpu"), [0]
    monkeypatch.setattr("cotenant.tools.timers.perf_counter_ns", lambda: now[0] * 10**6)

    @timers("steps")
    def steps(ms):
        for _ in range(3):
            now[0] += ms
            yield

    section = timers("plain")
    for ms in range(1, 101):
        with section:
            now[0] += ms
    list(zip(steps(1), steps(10), strict=True))
    plain, stepped = json.loads(json.dumps(timers.report().to_dict()))["sections"]
    assert [plain["host_ms_per_call"][key] for key in ("median", "p95", "max")] == [50.5, 95, 100]
    assert [stepped["host_ms_per_call"][key] for key in ("min", "max")] == [3, 30]
