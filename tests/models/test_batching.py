"""`max_batch` and `call_async`."""

import asyncio
import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.frameworks import library
from support.graphs import random_weights, reference, write_convolution, write_onnx
from support.servers import wait_until

import cotenant
from cotenant.background import in_background
from cotenant.models import async_calls, call_queue
from cotenant.models.call_queue import CallQueue
from cotenant.models.model import residency_of


def all_at_once(model, inputs):
    """Each call's future. The calls are all in line before the first of them runs."""
    with ThreadPoolExecutor(len(inputs)) as threads, residency_of(model).locked():
        futures = [threads.submit(model, each) for each in inputs]
        wait_until(lambda: len(model._queue._line) + sum(f.done() for f in futures) == len(inputs))
    return futures


@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize("batch", ["N", 1])
def test_each_caller_gets_its_own_rows(device, tmp_path, batch, cuda_graph):
    path, free = (
        write_convolution(tmp_path / "a.onnx", batch),
        write_convolution(tmp_path / "b.onnx"),
    )
    model = cotenant.load(path, max_batch=8, device=device, cuda_graph=cuda_graph)
    inputs = [random_weights(seed % 3 + 1, 3, 16, 16, seed=seed) for seed in range(12)]
    for x, future in zip(inputs, all_at_once(model, inputs), strict=True):
        np.testing.assert_allclose(future.result()["y"], reference(free, x), rtol=2e-3)
    assert model(inputs[0][:0])["y"].shape == (0, 4)
    assert "share batches of up to 8" in model.placement.reason


@pytest.mark.gpu
def test_gpu_arrays_share_batches_and_graphs_beside_host_arrays(tmp_path):
    cupy, path = library("cupy"), write_convolution(tmp_path / "a.onnx")
    model = cotenant.load(path, max_batch=8, backend="tensorrt")
    graphs = dict(residency_of(model).runner._graphs)
    inputs = [random_weights(seed % 2 + 1, 3, 16, 16, seed=seed) for seed in range(12)]
    given = [cupy.asarray(x) if at % 3 else x for at, x in enumerate(inputs)]
    for x, array, future in zip(inputs, given, all_at_once(model, given), strict=True):
        y = future.result()["y"]
        assert type(y) is type(array)
        np.testing.assert_allclose(cupy.asnumpy(y), reference(path, x), rtol=2e-3)
    assert len(graphs) == 4
    assert all(residency_of(model).runner._graphs[key] is graphs[key] for key in graphs)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 2)), min_size=1, max_size=10))
def test_waiting_calls_of_one_shape_fill_batches(shapes):
    batches, may_run = [], threading.Event()

    def run(calls):
        may_run.wait()
        batches.append(np.concatenate([each["x"] for each in calls]).shape)
        return [{"y": -each["x"]} for each in calls]

    queue = CallQueue(run, 4, "it")
    inputs = [np.full(shape, at) for at, shape in enumerate(shapes)]
    with ThreadPoolExecutor(len(inputs)) as threads:
        futures = [threads.submit(queue.call, {"x": x}) for x in inputs]
        wait_until(lambda: len(queue._line) == len(inputs))
        may_run.set()
    assert [each.result()["y"].tolist() for each in futures] == [(-x).tolist() for x in inputs]
    assert sum(rows for rows, _ in batches) == sum(rows for rows, _ in shapes)
    assert max(rows for rows, _ in batches) <= 4
    for width in (1, 2):  # the first batch set out before the rest were in line
        assert sum(rows <= 2 for rows, each in batches[1:] if each == width) <= 1


def test_a_bad_input_fails_only_its_own_call(tmp_path):
    text = "g (int64[N] i) => (float[N,2] y) { y = Gather(table, i) }"
    path = write_onnx(tmp_path / "a.onnx", text, table=(table := random_weights(5, 2)))
    model = cotenant.load(path, max_batch=8, device="cpu", example_inputs=np.array([0, 1, 2]))
    inputs = [*map(np.array, ([0], [1], [99], [3, 4])), np.int32([2]), np.zeros(9, np.int64)]
    futures = all_at_once(model, inputs)
    for at in (0, 1, 3):
        np.testing.assert_array_equal(futures[at].result()["y"], table[inputs[at]])
    for at, cause in {2: "out of data bounds", 4: "must be int64", 5: "max_batch is 8"}.items():
        assert cause in str(futures[at].exception())


def test_each_caller_gets_its_own_library(tmp_path):
    torch = library("torch")
    module = torch.nn.Linear(4, 2)
    x = random_weights(1, 4)
    model = cotenant.load(module, max_batch=4, device="cpu", example_inputs=x)
    futures = all_at_once(model, [x, x + 1, torch.from_numpy(x + 2)])
    outputs = [next(iter(each.result().values())) for each in futures]
    assert list(map(type, outputs)) == [np.ndarray, np.ndarray, torch.Tensor]
    expected = module(torch.from_numpy(np.concatenate([x, x + 1, x + 2]))).detach()
    np.testing.assert_allclose(np.concatenate(outputs), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float[N,4] x) => (float[N,4] y) { y = Softmax<axis=0>(x) }", "what they get alone"),
        ("(float[N,4] x) => (float[N,4] y) { y = CumSum(x, zero) }", "what they get alone"),
        ("(float[N,4] x) => (float[4,N] y) { y = Transpose(x) }", "a row for each"),
        (
            "(float[N,4] x) => (float[N,4] y) "
            "{ top = ReduceMax(x) floor = Sub(top, eight) y = Max(x, floor) }",
            "beside a row of larger values",
        ),
        ("(float[N,4] x) => (float[N,4] y) { y = Sub(x, x) }", "nothing was compared"),
        ("(float[1,4] x) => (float[1,4] y) { y = Softmax<axis=0>(x) }", "cannot be rewritten"),
        ("(float[1,S] x) => (float[1,S] y) { y = Relu(x) }", "give its shapes"),
        ("(float[N,4] x, float k) => (float[N,4] y) { y = Mul(x, k) }", "no known batch axis"),
    ],
)
def test_a_model_whose_rows_are_not_independent_is_refused(tmp_path, graph, cause):
    path = write_onnx(tmp_path / "a.onnx", f"g {graph}", zero=np.array(0), eight=np.float32(8))
    with pytest.raises(cotenant.ModelError, match=cause):
        cotenant.load(path, max_batch=4, device="cpu")


@pytest.mark.parametrize("max_batch", [0, 1, 2.5, "8", 5000])
def test_a_bad_max_batch_is_refused(tmp_path, max_batch):
    with pytest.raises(cotenant.UsageError, match="from 2 to 1,024"):
        cotenant.load(write_convolution(tmp_path / "a.onnx"), max_batch=max_batch)


@pytest.mark.parametrize("max_batch", [None, 2])
def test_the_loop_goes_on_while_calls_wait(tmp_path, monkeypatch, max_batch):
    monkeypatch.setattr(async_calls, "MOST_WAITING_CALLS", 8)
    path = write_convolution(tmp_path / "a.onnx")
    model = cotenant.load(path, max_batch=max_batch, device="cpu")
    inputs = [random_weights(1, 3, 16, 16, seed=seed) for seed in range(8)]

    async def call_all():
        with residency_of(model).locked():  # no call can run
            tasks = [asyncio.create_task(model.call_async(x)) for x in inputs]
            await asyncio.sleep(0)
            with pytest.raises(cotenant.ModelError, match="8 calls waiting"):
                await model.call_async(inputs[0])
            for cancelled in tasks[0], tasks[-1]:
                cancelled.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await cancelled
        return await asyncio.gather(*tasks[1:-1], model.call_async(inputs[-1]))

    for x, outputs in zip(inputs[1:], asyncio.run(call_all()), strict=True):
        np.testing.assert_allclose(outputs["y"], reference(path, x), rtol=2e-3)


def test_a_model_that_takes_its_scales_from_the_whole_batch_is_refused(tmp_path):
    text = """g (float[N,64] x) => (float[N,64] y) {
        whole, scale, zero = DynamicQuantizeLinear(x)
        y = DequantizeLinear(whole, scale, zero)
    }"""
    with pytest.raises(cotenant.CotenantError, match="what they get alone"):
        cotenant.load(write_onnx(tmp_path / "m.onnx", text), device="cpu", max_batch=4)


def test_tasks_and_threads_share_batches_and_keep_their_own_rows_and_errors(device, tmp_path):
    path = write_convolution(tmp_path / "a.onnx")
    model = cotenant.load(path, max_batch=4, device=device)
    inputs = [random_weights(seed % 2 + 1, 3, 16, 16, seed=seed) for seed in range(60)]

    def call(at, x):
        if at % 3 == 0:
            return asyncio.to_thread(model, x)
        return model.call_async(x if at % 3 == 1 else np.asfortranarray(x))

    async def call_all():
        calls = [call(at, x) for at, x in enumerate(inputs)]
        bad = model.call_async(inputs[0].astype(np.float64))
        return await asyncio.gather(*calls, bad, return_exceptions=True)

    *results, error = asyncio.run(call_all())
    for x, outputs in zip(inputs, results, strict=True):
        np.testing.assert_allclose(outputs["y"], reference(path, x), rtol=2e-3)
    assert "must be float32" in str(error)
    model.close()
    with pytest.raises(cotenant.ModelError, match="closed"):
        asyncio.run(model.call_async(inputs[0]))


def negated(calls):
    return [{"y": -each["x"]} for each in calls]


class CrowdedQueue(CallQueue):
    """A thread, a task and another thread join the line as its first call sets out."""

    def __init__(self):
        super().__init__(negated, 3, "it")
        self.behind = []

    def _lead(self, first):
        if not self.behind:
            for call in self.call, lambda x: asyncio.run(self.call_async(x)), self.call:
                inputs = {"x": np.array([len(self.behind) + 1])}
                self.behind.append(in_background(call, inputs, is_daemon=True))
                while len(self._line) <= len(self.behind):
                    time.sleep(0.001)
        return super()._lead(first)


def is_interrupted(queue, moment):
    moments = itertools.count()

    def interrupt(frame, event, _):
        """Python runs a signal's handler as a function begins, and after a built-in one."""
        is_in_queue = frame.f_code.co_filename == call_queue.__file__
        if is_in_queue and event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        queue.call({"x": np.array([0])})
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_the_line_moves_on_wherever_its_first_thread_is_interrupted():
    moment = 0
    while is_interrupted(queue := CrowdedQueue(), moment):
        assert [each.result(30)["y"].item() for each in queue.behind] in ([], [-1, -2, -3])
        assert not queue._line
        moment += 1
    assert moment > 20


def test_a_batch_that_is_too_large_for_memory_is_run_call_by_call():
    def run(calls):
        if len(calls) > 1:
            raise cotenant.DeviceError("out of memory")
        return negated(calls)

    queue = CrowdedQueue()
    queue._run = run
    assert queue.call({"x": np.array([4])})["y"] == -4
    assert [each.result(30)["y"].item() for each in queue.behind] == [-1, -2, -3]


CALLS_TO_THE_END = """
import asyncio, atexit, os, sys, threading, time, weakref
import numpy as np

def call_in_each_way(when):
    inputs = x, np.asfortranarray(x)
    results = [asyncio.run(m.call_async(each)) for m in models for each in inputs]
    print(when, sum(r["y"].shape == (1, 4) for r in [*results, models[0](x)]), flush=True)

def keep_calling():
    while True:
        models[0](x)

weakref.finalize(sys, int)  # so that the next hook runs before the models are closed
atexit.register(lambda: time.sleep(0.05) or call_in_each_way("exit"))
import cotenant
x = np.ones((1, 3, 16, 16), np.float32)
models = [cotenant.load(sys.argv[1], device="cpu", threads=1, max_batch=n) for n in (2, None)]
call_in_each_way("first")
if not os.fork():
    call_in_each_way("child")
    os._exit(0)
os.wait()
threading.Thread(target=keep_calling, daemon=True).start()
threading.Thread(target=lambda: threading.main_thread().join() or call_in_each_way("late")).start()
"""


def test_calls_are_answered_after_a_fork_after_the_main_thread_and_at_exit(tmp_path):
    command = [sys.executable, "-c", CALLS_TO_THE_END, write_convolution(tmp_path / "a.onnx")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.splitlines() == ["first 5", "child 5", "late 5", "exit 5"], done.stderr


def test_a_model_and_its_threads_go_when_nothing_refers_to_it(tmp_path):
    model = cotenant.load(write_convolution(tmp_path / "a.onnx"), max_batch=2, device="cpu")
    before, x = set(threading.enumerate()), random_weights(1, 3, 16, 16)
    for each in x, np.asfortranarray(x):
        asyncio.run(model.call_async(each))
    threads = [t for t in set(threading.enumerate()) - before if t.name == "cotenant-call"]
    assert len(threads) == 2
    del model
    wait_until(lambda: not any(each.is_alive() for each in threads))


def test_a_model_that_fails_on_large_values_may_share_batches(tmp_path):
    text = "g (float[N,4] x) => (float[N,4] y) { i = Cast<to=7>(x) k = Gather(t, i) y = Add(x, k) }"
    path = write_onnx(tmp_path / "a.onnx", text, t=np.float32([1, 2]))
    model = cotenant.load(path, max_batch=4, device="cpu")
    assert model(np.ones((1, 4), np.float32))["y"].tolist() == [[3, 3, 3, 3]]
