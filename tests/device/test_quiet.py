"""Keeping other threads from a graph capture."""

import contextlib
import sys
import threading
import time

import pytest
from support import run_python
from support.servers import wait_until

from cotenant.device.quiet import never_held, other_threads_held

holds_threads = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")


@contextlib.contextmanager
def calling_without_pause(wrap=lambda function: function):
    calls, done = [], threading.Event()

    def note():
        calls.append(0)

    def call():
        while not done.is_set():
            note()

    thread = threading.Thread(target=wrap(call))
    thread.start()
    try:
        yield calls
    finally:
        done.set()
        thread.join()


def wait_for_more(calls):
    before = len(calls)
    wait_until(lambda: len(calls) > before + 10)


@holds_threads
def test_other_threads_make_no_call_while_they_are_held():
    with calling_without_pause() as calls:
        with other_threads_held(60) as is_safe:
            before = len(calls)
            time.sleep(0.05)
            assert (is_safe, len(calls)) == (True, before)
        wait_for_more(calls)


@holds_threads
def test_they_are_let_go_if_the_capture_takes_too_long():
    with calling_without_pause() as calls, other_threads_held(0.05):
        wait_for_more(calls)


@holds_threads
def test_a_marked_callback_goes_on_with_all_that_it_calls():
    def in_callback(function):
        return never_held(lambda: function())

    with calling_without_pause(in_callback) as calls, other_threads_held(600):
        wait_for_more(calls)


@holds_threads
@pytest.mark.parametrize(
    ("module", "expected"), [("onnxruntime.capi", False), ("torch", False), ("camera", True)]
)
def test_a_long_call_into_a_gpu_library_makes_a_capture_unsafe(module, expected):
    started, may_return = threading.Event(), threading.Lock()
    names = {"__name__": module, "started": started, "may_return": may_return}
    thread = threading.Thread(target=exec, args=["started.set(); may_return.acquire()", names])
    with may_return:
        thread.start()
        started.wait()
        wait_until(lambda: sys._current_frames()[thread.ident].f_globals is names)
        with other_threads_held(60) as is_safe:
            assert is_safe is expected
    thread.join()


@pytest.mark.parametrize(
    ("asker", "framework", "other", "expected"),
    [
        ("MainThread", "torch", "cotenant-detect", True),
        ("MainThread", "none", "trainer", False),
        ("cotenant-build", "none", "cotenant-detect", True),
        ("cotenant-build", "none", "trainer", False),
        ("cotenant-build", "torch", "cotenant-detect", False),
        ("cotenant-build", "cupy", "cotenant-detect", False),
    ],
)
def test_where_threads_cannot_be_held_none_may_be_the_users(asker, framework, other, expected):
    program = """if True:
        import io, sys, threading, time, rich.console, rich.live
        from cotenant.device import quiet
        quiet._monitoring, (asker, framework, other) = None, sys.argv[1:]
        sys.modules["onnxruntime"] = type(sys)("onnxruntime")  # as we import it, unseen by the user
        imported = sys.modules[framework] = type(sys)(framework)
        threading.Thread(target=time.sleep, args=[600], name=other, daemon=True).start()
        rich.live.Live(console=rich.console.Console(file=io.StringIO())).start()  # with a thread
        def ask():
            with quiet.other_threads_held(1) as is_safe:
                print(is_safe)
        if asker == "MainThread":
            ask()
        else:
            (thread := threading.Thread(target=ask, name=asker)).start()
            thread.join()
    """
    done = run_python("-c", program, asker, framework, other)
    assert done.stdout == f"{expected}\n", done.stderr
