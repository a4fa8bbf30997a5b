"""The processes that read cameras."""

import contextlib
import subprocess
import sys

import psutil
from support.servers import HttpCamera, wait_until
from support.squares import Collector

import cotenant
from cotenant.sources.network import helpers

SCRIPT = """
import pathlib, sys
from support.squares import square_pipeline
for result in square_pipeline(pathlib.Path(sys.argv[1])).run(sys.argv[2]):
    print(result.frame_index, flush=True)
"""


def helpers_of(pid=None):
    def is_helper(process):
        try:
            return "cotenant.sources.network.demuxer" in process.cmdline()
        except psutil.Error:
            return False

    return list(filter(is_helper, psutil.Process(pid).children()))


def test_a_crash_costs_one_reconnect_and_parts_the_cameras(cpu_squares, monkeypatch):
    monkeypatch.setattr(helpers, "_COMPANY_SIZES", (32, 1))
    others = set(helpers_of())
    with HttpCamera(login="me:hunter2") as camera:
        url = f"{camera.url}/live.ts".replace("//", "//me:hunter2@")
        run = cpu_squares.run(*(cotenant.Source(url, name=name) for name in "ab"))
        with Collector(run) as seen:
            wait_until(lambda: {each.source for each in seen.results} == {"a", "b"})
            (shared,) = set(helpers_of()) - others
            assert "hunter2" not in str(shared.cmdline())
            shared.kill()
            wait_until(lambda: run.summary().reconnects == {"a": 1, "b": 1})
            assert len(set(helpers_of()) - others) == 2
    assert set(helpers_of()) <= others


def test_a_frozen_helper_is_reported_ended_and_replaced(cpu_squares, monkeypatch, caplog):
    monkeypatch.setattr(helpers, "SILENCE_SECONDS", 1)
    others = set(helpers_of())
    with HttpCamera() as camera, Collector(cpu_squares.run(f"{camera.url}/live.ts")) as seen:
        wait_until(lambda: seen.results)
        (frozen,) = set(helpers_of()) - others
        frozen.suspend()
        wait_until(lambda: seen.run.summary().reconnects)
        assert not frozen.is_running()
    assert "is down: the process that read it froze" in caplog.text


def test_a_helper_with_nothing_to_send_is_not_taken_for_frozen(monkeypatch):
    heard = []
    monkeypatch.setattr(helpers._Helper, "_sort", lambda _, messages: heard.append(messages))
    with contextlib.closing(helpers._Helper(1)):
        wait_until(lambda: sum(map(len, heard)) > 1)


def test_they_serve_a_script_with_no_guard_and_end_when_it_is_killed(tmp_path, request):
    (script := tmp_path / "script.py").write_text(
        f"import sys; sys.path.append({str(request.config.rootpath / 'tests')!r})" + SCRIPT
    )
    with HttpCamera() as camera:
        command = [sys.executable, script, tmp_path, f"{camera.url}/live.ts"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline() == b"0\n"
                (helper,) = helpers_of(process.pid)
            finally:
                process.kill()
        wait_until(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE)


def test_a_helper_that_cannot_start_is_an_outage(cpu_squares, monkeypatch):
    with HttpCamera() as camera:
        monkeypatch.setattr(sys, "executable", "/no/such/python")
        with Collector(cpu_squares.run(f"{camera.url}/live.ts")) as seen:
            wait_until(lambda: "cannot start" in str(seen.run.summary().problems))
            monkeypatch.undo()
            wait_until(lambda: seen.results)


def test_a_helper_starts_where_large_pipes_are_refused(cpu_squares, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("fcntl.fcntl", refuse)
    with HttpCamera() as camera:
        assert len(list(cpu_squares.run(f"{camera.url}/live.ts", frames=range(2)))) == 2


def test_a_run_may_be_collected_on_the_thread_that_hears_its_helper(cpu_squares, monkeypatch):
    sort, others = helpers._Helper._sort, set(helpers_of())
    with HttpCamera() as camera:
        next((runs := [cpu_squares.run(f"{camera.url}/live.ts")])[0])
        (helper,) = helpers._helpers
        monkeypatch.setattr(helpers._Helper, "_sort", lambda *both: runs.clear() or sort(*both))
        wait_until(lambda: helper.has_ended)
    assert set(helpers_of()) <= others
