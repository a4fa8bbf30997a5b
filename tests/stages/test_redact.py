"""`Redact`: what it covers, and that no picture leaves the pipeline without it."""

import io

import av
import numpy as np
import pytest
from PIL import Image
from support.clips import decode, scene, write_clip
from support.plates import write_plate_detector
from support.servers import HttpCamera, wait_until
from support.service import request, served
from support.squares import square_pipeline, white_count, write_detector

import cotenant
from cotenant.cli import main

GREY = np.full((80, 240, 3), 128, np.uint8)


class Finds(cotenant.Stage):
    """Stands in for a detector. `columns_at` gives a frame's objects by its index."""

    place = "before_tracker"
    adds_labels = ("face", "car")

    def __init__(self, columns_at):
        self.columns_at = columns_at

    def process(self, batch):
        for position, frame in enumerate(batch.frames):
            if columns := self.columns_at(frame.index):
                batch.add_objects(frame=position, **{"label": "face", "score": 0.9} | columns)


class Alarm(cotenant.Stage):
    def process(self, batch):
        batch.events += [result.event("alarm") for result in batch if result.frame_index == 10]


def hiding(label="square", **options):
    return cotenant.Redact([label], mode="fill", **options)


def results_of(stages, count, frame_rate=10, **options):
    with cotenant.Pipeline(None, None, stages=stages, device="cpu", **options) as pipeline:
        return list(pipeline.run([GREY] * count, frame_rate=frame_rate))


def is_hidden(result, box):
    x1, y1, x2, y2 = box
    return not result.image[y1:y2, x1:x2].any()


def moving(index):
    return [10 + 6 * index, 20, 40 + 6 * index, 50]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    pictures = [scene(n % 20, 160, 160) for n in range(40)]
    return write_clip(tmp_path_factory.mktemp("clip") / "door.mp4", pictures)


def test_no_file_or_result_shows_what_is_hidden(device, clip, tmp_path):
    seen = []
    look = cotenant.Function(lambda image, result: seen.append(image))
    outputs = {"out": tmp_path / "a.mp4", "snapshots": tmp_path / "s", "clips": tmp_path / "c"}
    with square_pipeline(tmp_path, device, stages=[hiding(margin=1), Alarm(), look]) as pipeline:
        results = list(pipeline.run(clip, **outputs))
        single = pipeline(scene(0, 160, 160))
    assert results[0].frame.picture is None  # so it is decoded again
    (event,) = results[10].events
    ways_out = {
        "plot": [results[0].plot(), results[-1].plot(), single.plot()],
        "image": [results[0].image, results[-1].image, single.image],
        "function": seen,
        "notebook": [np.asarray(Image.open(io.BytesIO(results[1]._repr_png_())))],
        "video": [pixels for _, _, pixels in decode(outputs["out"])[1]],
        "snapshot": [np.asarray(Image.open(event.details["snapshot"]))],
        "clip": [pixels for _, _, pixels in decode(event.details["clip"])[1]],
    }
    assert white_count(scene(0, 160, 160)) == 64 * 64
    shown = {way: max(map(white_count, pictures)) for way, pictures in ways_out.items()}
    assert shown == dict.fromkeys(ways_out, 0)


def test_a_clip_of_a_turned_video_is_hidden_in_the_right_place(tmp_path):
    with av.open(tmp_path / "turned.mp4", "w") as container:
        video = container.add_stream("libx264", 10, width=160, height=160)
        video.set_display_rotation(90)
        for _ in range(12):
            container.mux(video.encode(av.VideoFrame.from_ndarray(scene(0, 160, 160), "rgb24")))
        container.mux(video.encode())
    with square_pipeline(tmp_path, stages=[hiding(margin=1), Alarm()]) as pipeline:
        results = list(pipeline.run(tmp_path / "turned.mp4", clips=tmp_path / "clips"))
    shown = decode(results[10].events[0].details["clip"])[1]
    assert {white_count(pixels) for _, _, pixels in shown} == {0}


def test_the_page_shows_nothing_that_is_hidden(tmp_path):
    pytest.importorskip("starlette")
    pipeline = square_pipeline(tmp_path, stages=[hiding(margin=1), Alarm()])
    with HttpCamera() as camera, pipeline, served(pipeline, f"{camera.url}/live.ts") as client:
        wait_until(lambda: len(client.seen.results) > 11)
        key = client.get("/page/status")["sources"][0]["key"]
        paths = f"/page/{key}.jpg?", f"/page/{key}.jpg?plain=1&"
        jpegs = [request(f"{client.site}{path}token={client.token}")[1] for path in paths]
    assert [white_count(np.asarray(Image.open(io.BytesIO(each)))) for each in jpegs] == [0, 0]


def test_crops_are_cut_from_the_hidden_picture(device, clip, tmp_path):
    class Crops(cotenant.Stage):
        def process(self, batch):
            batch.objects["light"] = batch.crops((8, 8), library="numpy").max(axis=(1, 2, 3))

    with square_pipeline(tmp_path, device, stages=[hiding(), Crops()]) as pipeline:
        results = list(pipeline.run(clip, frames=range(6)))
    assert results[-1].attributes["light"] == [0]


def test_objects_that_the_tracker_leaves_out_are_hidden_and_other_classes_are_not():
    boxes = [[10, 10, 40, 40], [60, 10, 90, 40], [110, 10, 140, 40]]
    columns = {"box": boxes, "score": [0.9, 0.12, 0.9], "label": ["face", "face", "car"]}
    stages = [Finds(lambda index: index == 3 and columns), hiding("face")]
    result = results_of(stages, 4, start_frames=3)[3]
    assert result.labels == []
    assert [is_hidden(result, box) for box in boxes] == [True, True, False]


@pytest.mark.parametrize(("seen", "frame_rate"), [(8, 10), (2, 10), (8, 1)])
def test_a_moving_object_stays_hidden_through_missed_detections(seen, frame_rate):
    finds = Finds(lambda index: index < seen and {"box": [moving(index)]})
    results = results_of([finds, hiding("face")], seen + 8, frame_rate, start_frames=3)
    assert all(is_hidden(results[index], moving(index)) for index in range(seen + 3))
    assert np.array_equal(results[-1].image, GREY)


def test_a_neighbour_does_not_take_over_the_cover_of_one_that_is_missed():
    both = [[10, 20, 40, 50], [35, 20, 65, 50]]
    finds = Finds(lambda index: {"box": both if index < 1 else both[1:]})
    assert is_hidden(results_of([finds, hiding("face")], 3, start_frames=3)[2], both[0])


def test_a_mask_is_hidden_with_a_margin_and_the_rest_of_its_box_is_not():
    triangle = np.array([[20, 10], [80, 70], [20, 70]], np.float32)
    finds = Finds(lambda index: {"box": [[20, 10, 80, 70]], "polygons": [[triangle]]})
    result = results_of([finds, hiding("face")], 5)[-1]
    assert not result.image[result.masks[0]].any()
    assert is_hidden(result, (18, 40, 20, 72))
    assert (result.image[10:30, 60:80] == 128).all()


def test_a_parent_that_nobody_has_looked_inside_is_hidden_whole():
    class Plates(cotenant.Stage):
        classes, adds_labels = ("car",), ("plate",)

        def process(self, batch):
            cars = batch.objects.rows_labelled(self.classes)
            batch.add_objects(parent=cars, box=[[30, 50, 60, 60]] * len(cars), label="plate")

    car = [10, 10, 100, 70]
    finds = Finds(lambda index: index > 0 and {"box": [car], "label": "car"})
    results = results_of([finds, Plates(), hiding("plate")], 6, start_frames=3)
    assert (results[1].labels, is_hidden(results[1], car)) == ([], True)
    assert (results[5].labels, is_hidden(results[5], car)) == (["car", "plate"], False)
    assert is_hidden(results[5], (30, 50, 60, 60))


def test_a_cascade_is_hidden_between_detections(clip, tmp_path):
    model = write_detector(tmp_path / "squares.onnx")
    stages = [cotenant.Detect(model, classes=["square"], labels=["core"]), hiding("core")]
    detector = cotenant.Detector(model, every_frames=3)
    with cotenant.Pipeline(detector, None, stages=stages, device="cpu") as pipeline:
        results = list(pipeline.run(clip, frames=range(3, 15)))
    assert "core" in results[-1].labels
    for result in results:
        x1, y1, x2, y2 = result.boxes[result.labels.index("square")].round().astype(int)
        assert not result.image[(y1 + y2) // 2, (x1 + x2) // 2].any()


def test_what_was_read_from_a_hidden_object_is_drawn_neither_on_it_nor_on_its_parent():
    class Reads(cotenant.Stage):
        def __init__(self, text):
            self.text = text

        def process(self, batch):
            batch.add_objects(parent=[0], box=[[30, 50, 60, 60]], label="face")
            batch.objects["text"] = [self.text] * 2

    plots = []
    for text in {"label": "LS15EBC", "score": 1.0}, None:
        finds = Finds(lambda index: {"box": [[20, 40, 80, 70]], "label": "car"})
        plots.append(results_of([finds, Reads(text), hiding("face")], 1, tracker=None)[0].plot())
    assert np.array_equal(*plots)


def test_it_can_be_set_by_flags_or_a_file(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    square_pipeline(tmp_path).close()
    (tmp_path / "p.toml").write_text(
        '[[stages]]\nkind = "redact"\nclasses = ["square"]\nmode = "fill"\nmargin = 1\n'
    )
    common = ["track", str(clip), "--detector", "squares.onnx", "--embedder", "none"]
    common += ["--device", "cpu", "--frames", "0:3"]
    flags = ["--redact", "square", "--redact-mode", "fill", "--redact-margin", "1"]
    for name, given in ("flags.mp4", flags), ("file.mp4", ["--pipeline", "p.toml"]):
        assert main([*common, *given, "--out", name]) == 0
        assert [white_count(pixels) for _, _, pixels in decode(name)[1]] == [0, 0, 0]


def test_a_class_that_would_never_be_found_is_refused(run_stages, squares, two_boxes):
    frames = squares(1)
    with pytest.raises(cotenant.UsageError, match="Unknown class 'face'"):
        run_stages([hiding("face")], frames)
    with pytest.raises(cotenant.UsageError, match="cannot hide 'person'"):
        run_stages([hiding("person")], frames, classes=["car"])
    with pytest.raises(cotenant.UsageError, match="cannot hide 'person'"):
        run_stages([hiding("person")], cotenant.Source(frames, classes=["car"]))
    inside = cotenant.Detect(two_boxes, classes=["car"], labels=["plate", "wheel"], keep=["wheel"])
    with pytest.raises(cotenant.UsageError, match="cannot hide 'plate'"):
        run_stages([inside, hiding("plate")], frames)
    with pytest.raises(cotenant.UsageError, match="cannot hide what is inside each 'car'"):
        run_stages([inside, hiding("wheel")], cotenant.Source(frames, classes=["person"]))
    with pytest.raises(cotenant.UsageError, match="Detect would find nothing"):
        run_stages([inside], frames, classes=["person"])


def test_a_class_that_is_found_after_its_redaction_is_refused(run_stages, squares, tmp_path):
    frames, model = squares(1), write_plate_detector(tmp_path / "a.onnx", (40, 40, 60, 60, 0.9))
    more = cotenant.Detect(model, classes=["car"], labels=["person"])
    with pytest.raises(cotenant.UsageError, match="Put Redact after that stage"):
        run_stages([hiding("person"), more], frames)
    for stages in [hiding("car"), more], [hiding("person"), more, hiding("person")]:
        (result,) = run_stages(stages, frames)
        assert result.labels == ["person", "car", "person"]
    with pytest.raises(cotenant.UsageError, match="earlier stages only"):
        run_stages([hiding("plate"), cotenant.Detect(model, classes=["car"])], frames)


def test_a_gap_that_is_filled_is_hidden(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [GREY] * 30)
    finds = Finds(lambda index: None if 10 <= index < 20 else {"box": [moving(index)]})
    stages = [finds, hiding("face", hold_seconds=0)]
    with cotenant.Pipeline(None, None, stages=stages, device="cpu", refine_tracks=True) as pipeline:
        results = list(pipeline.run(clip))
    assert not results[15].attributes
    assert all(is_hidden(results[index], moving(index)) for index in (10, 15, 19))


@pytest.mark.parametrize(
    "options",
    [
        {"classes": []},
        {"classes": None},
        {"mode": "pixelate"},
        {"margin": -1},
        {"fill_color": "red"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(cotenant.UsageError):
        cotenant.Redact(**{"classes": ["face"], "mode": "fill"} | options)
