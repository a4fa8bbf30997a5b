import contextlib
import itertools
import json

import av
import pytest
from support.clips import mean_difference, scene, write_clip
from support.servers import HttpCamera, ServerProcess, free_port, program, wait_until
from support.squares import Collector, square_pipeline, white_count

import cotenant


@pytest.fixture
def server(tmp_path):
    port = free_port()
    settings = {
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": "site", "pass": "p@ss", "permissions": [{"action": "publish"}]},
            {"user": "any", "permissions": [{"action": "read"}]},
        ],
        "paths": {"door": {}},
    }
    (tmp_path / "mediamtx.yml").write_text(json.dumps(settings))
    with ServerProcess(port, [program("mediamtx"), "mediamtx.yml"], tmp_path) as server:
        server.url = f"rtsp://site:p@ss@127.0.0.1:{port}/{{source}}"
        yield server


def watch(server):
    """A few pictures, if there are any yet."""
    url = f"rtsp://127.0.0.1:{server.port}/door"
    options = {"rtsp_transport": "tcp", "analyzeduration": "100000", "timeout": "10000000"}
    with contextlib.suppress(av.FFmpegError), av.open(url, options=options) as container:
        frames = itertools.islice(container.decode(video=0), 2)
        return [frame.to_ndarray(format="rgb24") for frame in frames]
    return []


def test_the_annotated_video_is_published_again_after_an_outage(server, tmp_path, caplog):
    with HttpCamera() as camera, square_pipeline(tmp_path) as pipeline:
        source = cotenant.Source(f"{camera.url}/live.ts", name="door")
        with Collector(pipeline.run(source, out=server.url)) as seen:
            shown = wait_until(lambda: watch(server))[-1]
            server.kill()
            wait_until(lambda: "is down" in caplog.text)
            count = len(seen.results)
            wait_until(lambda: len(seen.results) > count + 5)
            server.start()
            wait_until(lambda: watch(server))
    plain = min((scene(number) for number in range(20)), key=lambda p: mean_difference(p, shown))
    assert mean_difference(plain, shown) < 8
    assert (abs(plain.astype(int) - shown).max(axis=2) > 60).sum() > 200  # the box and its label
    assert "ss@" not in caplog.text


def test_what_is_redacted_is_not_published(server, tmp_path):
    stages = [cotenant.Redact(["square"], mode="fill", margin=1)]
    with HttpCamera() as camera, square_pipeline(tmp_path, stages=stages) as pipeline:
        source = cotenant.Source(f"{camera.url}/live.ts", name="door")
        with Collector(pipeline.run(source, out=server.url)):
            assert not any(map(white_count, wait_until(lambda: watch(server))))


def test_a_frozen_publisher_does_not_hang_the_run(tmp_path, monkeypatch):
    (frozen := tmp_path / "frozen.py").write_text("import time; time.sleep(100)")
    monkeypatch.setattr("cotenant.outputs.rtsp_video._PUBLISHER", frozen)
    monkeypatch.setattr("cotenant.outputs.rtsp_video._FROZEN_SECONDS", 0.1)
    clip = write_clip(tmp_path / "door.mp4", [scene()])
    url = f"rtsp://127.0.0.1:{free_port()}/door#wait=1"
    with square_pipeline(tmp_path) as pipeline, pytest.raises(cotenant.OutputError) as caught:
        pipeline.run(clip, out=url).wait()
    assert caught.match("the process that publishes it has ended")


def test_frames_that_were_never_published_fail_the_run(tmp_path):
    clip = write_clip(tmp_path / "door.mp4", [scene(n) for n in range(5)])
    url = f"rtsp://site:hunter2@127.0.0.1:{free_port()}/door#wait=1"
    with square_pipeline(tmp_path) as pipeline, pytest.raises(cotenant.OutputError) as caught:
        pipeline.run(clip, out=url).wait()
    assert caught.match(r"5 results did not reach rtsp://127.0.0.1:\d+/door: Connection refused")
