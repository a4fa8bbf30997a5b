"""Snapshots and clips."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support.clips import decode
from support.servers import HttpCamera, RtspCamera, wait_until
from support.squares import Collector, square_pipeline

import cotenant

RATE, COUNT, BITS = 10, 60, 6
SECRET = np.s_[40:64, 8:40]  # a white patch, which a stage may hide


def picture(number):
    """Its number is in black and white bars along the top."""
    pixels = np.full((96, 16 * BITS, 3), 100, np.uint8)
    pixels[:16] = np.repeat(255 * (number >> np.arange(BITS) & 1), 16)[:, None]
    pixels[SECRET] = 255
    return pixels


def number_in(pixels):
    return int((pixels[8, 8::16, 1] > 128) @ (1 << np.arange(BITS)))


def write_video(path, codec="libx264", **options):
    with av.open(path, "w") as container:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        video = container.add_stream(
            codec, RATE, {"g": "10", "sc_threshold": "0"} | quiet | options
        )
        video.width, video.height = picture(0).shape[1::-1]
        video.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in range(COUNT):
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture(number), "rgb24")))
        container.mux(video.encode())
    return path


def pictures_in(path):
    return [pixels for _, _, pixels in decode(path)[1]]


class Alarm(cotenant.Stage):
    place = "before_tracker"  # so that no box is drawn round the whole frame

    def __init__(self, at, hides=()):
        self.at, self.hides = at, hides

    def process(self, batch):
        for result in batch:
            if result.frame_index in self.hides:
                result.fill([8, 40, 40, 64])
            if result.frame_index in self.at:
                batch.events.append(result.event("alarm"))


class LiveAlarm(Alarm):
    """Sounds once, at the first of these frames that the camera has not shed."""

    def process(self, batch):
        if due := [result for result in batch if result.frame_index in self.at]:
            batch.events.append(due[0].event("alarm"))
            self.at = ()


def events_of(source, stage, folder, device="cpu", **options):
    options = {"clip_before_seconds": 1, "clip_after_seconds": 1} | options
    with cotenant.Pipeline(None, None, tracker=None, stages=[stage], device=device) as pipeline:
        run = pipeline.run(source, clips=folder / "clips", frame_rate=RATE, **options)
        return [event.details for result in run for event in result.events]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "door.mp4")


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"x264-params": "b-adapt=0"}),
        ("a.mp4", "libx264", {"x264-params": "b-adapt=0:open-gop=1"}),
        ("a.ts", "libx264", {}),
        ("a.mkv", "libx265", {}),
        ("a.h264", "libx264", {"bf": "0"}),
        ("a.avi", "mjpeg", {}),
    ],
)
def test_a_clip_has_the_very_pixels_of_its_source(tmp_path, device, name, codec, options):
    source = write_video(tmp_path / name, codec, **options)
    whole = pictures_in(source)
    events = events_of(source, Alarm([2, 35, 58]), tmp_path, device)
    for event, at in zip(events, [2, 35, 58], strict=True):
        clip = pictures_in(event["clip"])
        first = number_in(clip[0])
        assert at - 20 <= first <= max(at - 10, 0)
        assert min(at + 10, COUNT - 1) < first + len(clip) <= at + 16
        np.testing.assert_array_equal(clip, whole[first : first + len(clip)])


@pytest.mark.parametrize("batch_size", [1, 4, 32])
def test_which_events_share_a_clip_does_not_depend_on_the_batch(video, tmp_path, batch_size):
    options = {"tracker": None, "stages": [Alarm([2, 17, 35, 58])], "batch_size": batch_size}
    with cotenant.Pipeline(None, None, device="cpu", **options) as pipeline:
        run = pipeline.run(video, clips=tmp_path, clip_before_seconds=1, clip_after_seconds=1)
        clips = [event.details["clip"] for result in run for event in result.events]
    assert [clips.index(clip) for clip in clips] == [0, 0, 0, 3]


def test_every_target_names_the_files_and_close_events_share_a_clip(video, tmp_path):
    paths = {"out": tmp_path / "out.jsonl", "events": tmp_path / "{source}.jsonl"}
    events = events_of(video, Alarm([25, 30]), tmp_path, snapshots=tmp_path / "stills", **paths)
    results = map(json.loads, paths["out"].read_text().splitlines())
    in_results = [event for result in results for event in result.get("events", ())]
    assert in_results == list(map(json.loads, (tmp_path / "door.jsonl").read_text().splitlines()))
    assert [{key: each[key] for key in ("snapshot", "clip")} for each in in_results] == events
    assert [number_in(np.array(Image.open(each["snapshot"]))) for each in events] == [25, 30]
    (clip,) = (tmp_path / "clips" / "door").iterdir()
    assert {each["clip"] for each in events} == {str(clip)}
    assert set(range(15, 41)) <= set(map(number_in, pictures_in(clip)))


@pytest.mark.parametrize("hides", [range(COUNT), range(27, 29), range(44, 46)], ids=str)
@pytest.mark.parametrize("kind", ["file", "every other frame", "arrays"])
def test_what_a_stage_hides_is_in_no_clip_or_snapshot(video, tmp_path, kind, hides):
    source = [picture(number) for number in range(COUNT)] if kind == "arrays" else video
    step = 2 if kind == "every other frame" else 1
    options = {"frames": slice(None, None, step), "snapshots": tmp_path}
    (event,) = events_of(source, Alarm([36], hides), tmp_path, **options)
    clip = pictures_in(event["clip"])
    numbers = list(map(number_in, clip))
    assert numbers[-(20 // step + 1) :] == list(range(26, 47, step))
    for pixels in [*clip, np.array(Image.open(event["snapshot"]))]:
        assert (pixels[SECRET].mean() < 50) == (number_in(pixels) in hides)


def test_frames_that_a_declared_editor_did_not_see_are_left_out(video, tmp_path):
    (stage := Alarm([36])).writes = ["picture"]
    (event,) = events_of(video, stage, tmp_path, frames=slice(None, None, 2))
    assert list(map(number_in, pictures_in(event["clip"]))) == list(range(26, 47, 2))


@pytest.mark.parametrize("hides", [(), range(COUNT)], ids=str)
def test_a_turned_video_with_a_hidden_start_stays_so(video, tmp_path, hides):
    with av.open(video) as old, av.open(source := tmp_path / "phone.mp4", "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        stream.set_display_rotation(180)
        for packet in old.demux():
            if packet.size:
                shift = round(3 / RATE / packet.time_base)
                packet.stream, packet.pts, packet.dts = (
                    stream,
                    packet.pts - shift,
                    packet.dts - shift,
                )
                new.mux(packet)
    (event,) = events_of(source, Alarm([2], hides), tmp_path)
    clip = pictures_in(event["clip"])
    assert [number_in(each[::-1, ::-1]) for each in clip][:13] == list(range(3, 16))
    assert all((each[SECRET].mean() < 50) == bool(hides) for each in clip)


@pytest.mark.parametrize("kind", ["rtsp", "live.ts", "live.mjpg"])
def test_a_camera_that_goes_down_leaves_its_clip_unencoded(tmp_path, device, monkeypatch, kind):
    monkeypatch.setattr("cotenant.outputs.clips._SILENCE_SECONDS", 0.3)
    monkeypatch.setattr("cotenant.outputs.cutting.Recorder.add", None)
    alarm = LiveAlarm(range(12, 10_000))
    with (
        RtspCamera(tmp_path) if kind == "rtsp" else HttpCamera() as camera,
        square_pipeline(tmp_path, device, tracker=None, stages=[alarm]) as pipeline,
    ):
        url = camera.url if kind == "rtsp" else f"{camera.url}/{kind}"
        options = {"clips": tmp_path, "clip_before_seconds": 0.5, "clip_after_seconds": 0.5}
        with Collector(pipeline.run(url, **options)) as seen:
            (event,) = wait_until(lambda: [e for each in seen.results for e in each.events])
            camera.is_up, camera.is_paused = False, True
            wait_until(Path(event.details["clip"]).exists)
    assert not any(each.frame.origin for each in seen.results)
    clip = pictures_in(event.details["clip"])
    assert len(clip) >= 10
    assert clip[0].shape == (240, 320, 3)


def test_no_packet_is_kept_unasked(video):
    with cotenant.Pipeline(None, None, tracker=None, stages=[Alarm([1])], device="cpu") as pipeline:
        assert not any(result.frame.origin for result in pipeline.run(video))


def test_a_file_that_cannot_be_written_fails_the_run(video, tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "door").write_text("in the way")
    with pytest.raises(cotenant.OutputError, match=r"Cannot write.*door"):
        events_of(video, Alarm([5]), tmp_path)


def test_detections_alone_have_no_pictures(tmp_path):
    (detections := tmp_path / "det.txt").write_text("1,-1,0,0,9,9,1\n")
    with pytest.raises(cotenant.UsageError, match="A clip needs pictures"):
        events_of(cotenant.Source(detections=detections), Alarm([]), tmp_path)
