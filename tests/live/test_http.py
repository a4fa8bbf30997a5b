import gc
import itertools
import re
import socket
import threading
import time
import weakref

import av
import numpy as np
import pytest
from support.clips import mean_difference, scene
from support.servers import HttpCamera, wait_until
from support.squares import Collector, square_pipeline

import cotenant
from cotenant.decoding.decoder import SoftwareDecoder
from cotenant.decoding.nvdec import destroy_idle_decoders
from cotenant.decoding.nvdec.library import nvcuvid
from cotenant.sources.opening import reader_for


def nearest_scene(image):
    height, width, _ = image.shape
    return min(mean_difference(image, scene(n, width, height)) for n in range(20))


@pytest.mark.parametrize(
    ("path", "encoding"),
    [("live.ts", {}), ("live.ts", {"bf": "2", "tune": "film"}), ("live.mjpg", {})],
    ids=["h264", "b-frames", "mjpeg"],
)
def test_a_stream_gives_its_pictures_and_times(squares, device, path, encoding):
    with HttpCamera(login="me:p@ss w#rd", **encoding) as camera:
        run = squares.run(f"{camera.url}/{path}".replace("//", "//me:p@ss w#rd@"))
        results = [next(run) for _ in range(30)]
        run.stop()
        results += run
    name, last = f"{camera.url}/{path}", results[-1]
    assert last.source == name
    assert len(results) + run.summary().dropped_frames.get(name, 0) == last.frame_index + 1
    assert nearest_scene(last.image) < 3
    np.testing.assert_allclose(last.boxes[0, [1, 3]], (32, 96), atol=6)
    steps = [
        b.time_seconds - a.time_seconds for a, b in zip(results[-10:], results[-9:], strict=False)
    ]
    assert np.median(steps) == pytest.approx(1 / 20, rel=0.001 if path == "live.ts" else 0.15)
    is_hardware = device == "cuda" and path == "live.ts"
    assert run.summary().decoders[name] == ("NVDEC" if is_hardware else "software")


@pytest.mark.parametrize("size", [(480, 360), (256, 192)])
def test_a_stream_may_change_its_size(squares, size):
    with HttpCamera() as camera:
        shapes, deadline = [], time.monotonic() + 20
        for result in squares.run(f"{camera.url}/live.ts"):
            shapes.append(result.image.shape[1::-1])
            if result.frame_index > 12:
                camera.size = size
            if shapes.count(size) == 3 or time.monotonic() > deadline:
                break
    assert list(dict.fromkeys(shapes)) == [(320, 240), size]
    assert nearest_scene(result.image) < 3


def test_a_stream_that_ends_is_opened_again(squares):
    with HttpCamera() as camera, Collector(squares.run(f"{camera.url}/live.ts")) as seen:
        wait_until(lambda: seen.results)
        camera.is_up = False
        wait_until(lambda: seen.run.summary().problems)
        camera.is_up = True
        wait_until(lambda: seen.run.summary().reconnects, 5)


@pytest.mark.parametrize("fault", ["hang-up", "decoding"])
def test_an_outage_frees_its_decoder_at_once(cpu_squares, monkeypatch, request, fault):
    decode, decoders, is_broken = SoftwareDecoder.decode, weakref.WeakSet(), False

    def decode_and_note(decoder, packet):
        decoders.add(decoder)
        if is_broken:
            raise av.BugError(0, "it broke")
        return decode(decoder, packet)

    monkeypatch.setattr(SoftwareDecoder, "decode", decode_and_note)
    gc.disable()  # in a long run, a full collection is rare
    request.addfinalizer(gc.enable)
    with HttpCamera() as camera, Collector(cpu_squares.run(f"{camera.url}/live.ts")) as seen:
        wait_until(lambda: seen.results)
        camera.is_up = is_broken = fault == "decoding"
        wait_until(lambda: not decoders, 5)


def test_silent_cameras_do_not_hold_up_the_others(cpu_squares, clip):
    with socket.create_server(("127.0.0.1", 0), backlog=128) as silent:
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}/{number}" for number in range(40)]
        with cpu_squares.run(*urls, clip) as run:
            problems = run.summary().problems
            assert [next(run).frame_index for _ in range(40)] == list(range(40))
            silent.setblocking(False)
            for _ in urls:  # all were tried at once, and none had timed out when the run began
                silent.accept()[0].close()
    assert problems == dict.fromkeys(urls, "not connected yet")


def test_a_wrong_password_does_not_stop_the_others(cpu_squares, clip):
    with HttpCamera(login="me:right") as camera:
        run, results = cpu_squares.run(f"{camera.url}/live.ts".replace("//", "//me:no@"), clip), []
        with pytest.raises(cotenant.SourceError, match="password is wrong"):
            results.extend(run)
    assert len(results) == 40


def assert_in_order_with_gaps_counted(run, results, stride=1):
    for earlier, later in itertools.pairwise(results):
        assert earlier.frame_index < later.frame_index
        assert earlier.time_seconds < later.time_seconds
    last = results[-1]
    missing = last.frame_index // stride + 1 - len(results)
    assert run.summary().dropped_frames[last.source] == missing


def test_a_reader_that_stalls_goes_on_with_the_newest_frames(cpu_squares):
    with HttpCamera(rate=60) as camera:
        run = cpu_squares.run(f"{camera.url}/live.ts")
        results = [next(run)]
        name = results[0].source
        wait_until(lambda: run.summary().dropped_frames.get(name, 0) > 30)
        # The camera ends, so that the count stands still and its last frames must come.
        camera.is_up = False
        wait_until(lambda: run.summary().problems)
        dropped = run.summary().dropped_frames[name]
        with Collector(run) as seen:
            wait_until(
                lambda: seen.results and seen.results[-1].frame_index == len(seen.results) + dropped
            )
    assert_in_order_with_gaps_counted(run, results + seen.results)


def test_cameras_that_are_decoded_in_software_share_a_few_threads(squares, monkeypatch):
    decode, threads = SoftwareDecoder.decode, set()

    def noting_thread(*both):
        threads.add(threading.current_thread())
        return decode(*both)

    monkeypatch.setattr(SoftwareDecoder, "decode", noting_thread)
    monkeypatch.setattr("cotenant.sources.network.turns._SOFTWARE_THREADS", 2)
    with (
        HttpCamera(rate=5) as camera,
        Collector(squares.run(*[f"{camera.url}/live.mjpg"] * 6)) as seen,
    ):
        wait_until(lambda: len({each.source for each in seen.results[:]}) == 6)
        assert len(threads) == 2
    assert nearest_scene(seen.results[-1].image) < 3


@pytest.mark.gpu
def test_a_camera_for_which_the_gpu_has_no_decoder_left_goes_on_in_software(
    tmp_path, monkeypatch, caplog
):
    destroy_idle_decoders()
    monkeypatch.setattr(nvcuvid(), "cuvidCreateDecoder", lambda *_: 2)
    with HttpCamera() as camera, square_pipeline(tmp_path, "cuda") as pipeline:
        run = pipeline.run(f"{camera.url}/live.ts")
        assert nearest_scene(next(run).image) < 3
        assert set(run.summary().decoders.values()) == {"software"}
    assert re.search("no decoder or memory left .* will be decoded in software", caplog.text)


def test_a_decoder_that_cannot_keep_up_skips_frames(cpu_squares, monkeypatch):
    decode = SoftwareDecoder.decode
    monkeypatch.setattr(SoftwareDecoder, "decode", lambda *both: time.sleep(0.1) or decode(*both))
    monkeypatch.setattr("cotenant.sources.network.shedding._LATE_SECONDS", 0.5)
    with (
        HttpCamera(rate=60, g="10") as camera,
        Collector(cpu_squares.run(f"{camera.url}/live.ts", frames=slice(0, None, 2))) as seen,
    ):
        wait_until(lambda: sum(seen.run.summary().dropped_frames.values()) > 5)
        count = len(seen.results)
        wait_until(lambda: len(seen.results) > count)
    assert_in_order_with_gaps_counted(seen.run, seen.results, stride=2)
    assert nearest_scene(seen.results[-1].image) < 3


@pytest.mark.parametrize("encoding", [{}, {"tune": "film", "bf": "2"}], ids=["plain", "B-frames"])
def test_max_fps_is_counted_apart_from_losses(squares, encoding):
    with HttpCamera(rate=40, **encoding) as camera:
        run = squares.run(cotenant.Source(f"{camera.url}/live.ts", max_fps=10), frames=range(60))
        results = list(run)
    assert 14 <= len(results) <= 16
    assert all(nearest_scene(each.image) < 3 for each in results)
    summary = run.summary()
    assert sum(summary.shed_frames["max_fps"].values()) == 60 - len(results)
    assert not summary.dropped_frames


def test_a_camera_has_the_size_at_which_it_is_shown():
    with HttpCamera(**{"x264-params": "sar=3/2"}) as server:
        camera = reader_for(f"{server.url}/live.ts")
        camera.measure()
    assert camera.frame_size == (480, 240)


def test_a_crop_on_the_left_is_applied(squares):
    cropping = {"x264-params": "crop-rect=38,10,0,0"}
    with HttpCamera(**cropping) as camera, squares.run(f"{camera.url}/live.ts") as run:
        result = next(run)
        assert (result.frame.reader.frame_size, result.image.shape) == ((282, 230), (230, 282, 3))
