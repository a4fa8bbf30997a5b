"""Keypoints, masks and turned boxes of stand-in models, through a pipeline to its outputs."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from support.clips import write_clip
from support.figures import BOX, CORNERS, MASK_BOX, assert_is_the_object, write_yolo
from support.graphs import write_onnx
from support.plates import write_plate_detector

import cotenant
from cotenant.cli import main
from cotenant.picture_models import kept_figures

TASKS = ["pose", "segment", "obb"]
WHITE = np.full((96, 128, 3), 255, np.uint8)
LETTERBOXED = {"scale": 2, "shift": (0, -16)}


def pipeline_of(detector, device="cpu", **options):
    options = {"tracker": None, "backend": "onnxruntime", "precision": "fp32"} | options
    return cotenant.Pipeline(detector, None, device=device, **options)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_raw_and_end_to_end_exports_give_the_object(tmp_path, device, task, finished):
    with pipeline_of(write_yolo(tmp_path / "a.onnx", task, finished=finished), device) as pipeline:
        first, dark, last = pipeline([WHITE, 0 * WHITE, WHITE[:64, :64]])
    assert dark.to_dict()["objects"] == []
    assert_is_the_object(task, *first.to_dict()["objects"], **LETTERBOXED)
    assert_is_the_object(task, *last.to_dict()["objects"])


@pytest.mark.parametrize("task", TASKS)
def test_an_end_to_end_export_needs_no_metadata_once_its_family_is_named(tmp_path, task):
    model = write_yolo(tmp_path / "a.onnx", task, finished=True, has_metadata=False)
    if task != "segment":  # whose prototypes tell
        with pytest.raises(cotenant.UsageError, match=r"Give --detector-family end-to-end;"):
            pipeline_of(model)
    with pipeline_of(cotenant.Detector(model, family="yolo26")) as pipeline:
        assert_is_the_object(task, *pipeline(WHITE).to_dict()["objects"], **LETTERBOXED)


def write_suppressing(path, row, count):
    """With no metadata. Like a trained one, it finds nothing in the trial's scene."""
    text = f"""g (float[N,3,64,64] x) => (float[N,{count},{len(row)}] y) {{
        darkest = ReduceMin<axes=[1,2,3]>(x) is_seen = Greater(darkest, level)
        seen = Cast<to=1>(is_seen) each = Squeeze(seen, last) shown = Mul(each, table)
        best, ranks = TopK<axis=1>(shown, one) y = Pad(best, pads)
    }}"""
    weights = {"table": np.float32([[row]]), "level": np.float32(0.9), "last": [3], "one": [1]}
    return write_onnx(path, text, pads=[0, 0, 0, 0, count - 1, 0], **weights)


def test_an_end_to_end_export_may_have_few_rows(tmp_path):
    model = write_suppressing(tmp_path / "a.onnx", [*BOX, 0.9, 0, 20, 24, 0.5], 20)
    with pipeline_of(cotenant.Detector(model, family="yolo11")) as pipeline:
        assert pipeline(WHITE[:64, :64]).keypoints.tolist() == [[[20, 24, 0.5]]]


@pytest.mark.parametrize(
    ("extras", "message"), [([], "already chosen its boxes"), ([20, 24], "gives a score of 21.6")]
)
def test_a_wrong_family_for_an_end_to_end_export_is_refused(tmp_path, extras, message):
    model = write_suppressing(tmp_path / "a.onnx", [*BOX, 0.9, 0, *extras], 300)
    with pytest.raises(cotenant.ModelError, match=message):
        pipeline_of(cotenant.Detector(model, family="yolov5"))(WHITE[:64, :64])


def test_masks_that_outgrow_their_room_are_made_again(tmp_path, monkeypatch, device):
    monkeypatch.setattr(kept_figures, "_LEAST_MASK_SAMPLES", 100)
    with pipeline_of(write_yolo(tmp_path / "a.onnx", "segment"), device) as pipeline:
        pipeline(0 * WHITE)
        (mask,) = pipeline(WHITE[:64, :64]).masks
    x1, y1, x2, y2 = MASK_BOX
    assert mask.sum() == mask[y1:y2, x1:x2].sum() == (x2 - x1) * (y2 - y1)


@pytest.mark.parametrize("task", TASKS)
def test_figures_found_inside_an_object_are_in_the_pixels_of_the_frame(tmp_path, task):
    class Parent(cotenant.Stage):
        place, adds_labels = "before_tracker", ("parent",)

        def process(self, batch):
            batch.add_objects(box=[[70, 40, 102, 72]], frame=0, label="parent")

    inner = cotenant.Detect(write_yolo(tmp_path / "a.onnx", task), classes=["parent"])
    with pipeline_of(None, stages=[Parent(), inner]) as pipeline:
        _, child = pipeline(WHITE).to_dict()["objects"]
    assert_is_the_object(task, child, scale=0.5, shift=(70, 40))


@pytest.mark.parametrize("task", TASKS)
def test_figures_survive_tracking_and_refining_into_every_table(tmp_path, task):
    parquet = pytest.importorskip("pyarrow.parquet")
    clip = write_clip(tmp_path / "a.mp4", [WHITE * (n != 15) for n in range(30)])
    out = [tmp_path / f"a.{suffix}" for suffix in ("jsonl", "csv", "parquet")]
    model = write_yolo(tmp_path / "a.onnx", task)
    with pipeline_of(model, tracker="default", refine_tracks=True) as pipeline:
        pipeline.run(clip, out=out).wait()
    records = [json.loads(line)["objects"][0] for line in out[0].read_text().splitlines()]
    assert [record["id"] for record in records] == [1] * 30
    for record in records:
        assert_is_the_object(task, record, **LETTERBOXED)
    details = [{key: record[key] for key in list(record)[4:]} for record in records]
    for rows in (
        csv.DictReader(out[1].read_text().splitlines()),
        parquet.read_table(out[2]).to_pylist(),
    ):
        assert [json.loads(row["details"]) for row in rows] == details


def test_a_predicted_mask_goes_with_its_box_when_that_is_smoothed(tmp_path):
    class Jumps(cotenant.Stage):
        place, adds_labels = "before_tracker", ("thing",)

        def process(self, batch):
            for position, frame in enumerate(batch.frames):
                x = 10 + 6 * (frame.index // 2 % 2)
                outline = np.float32([[x, 10], [x + 60, 10], [x + 60, 80], [x, 80]])
                box = [[x, 10, x + 60, 80]]
                batch.add_objects(frame=position, box=box, label="thing", polygons=[[outline]])

    detector = cotenant.Detector(write_yolo(tmp_path / "a.onnx", "segment"), every_frames=2)
    with pipeline_of(detector, stages=[Jumps()], tracker="default", refine_tracks=True) as pipeline:
        results = list(pipeline.run([WHITE * 0] * 16, frame_rate=30))
    for result in results[1::2]:
        ((outline,),) = result.polygons
        assert result.is_predicted
        assert outline[:, 0].mean() == pytest.approx(result.boxes[0, ::2].mean(), abs=0.5)


def test_a_later_model_sees_a_turned_box_upright(tmp_path, device):
    picture = WHITE[:64, :64].copy()
    picture[:32, :, 0] = 0  # the upper half of the box, which is long from top to bottom
    text = """g (float[N,3,8,16] x) => (float[N,6] y) {
        halves = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x) y = Flatten(halves) }"""
    plain = {"pixel_range": 1, "mean": (0, 0, 0), "std": (1, 1, 1)}
    features = cotenant.Features(write_onnx(tmp_path / "b.onnx", text), **plain)
    with pipeline_of(write_yolo(tmp_path / "a.onnx", "obb"), device, stages=[features]) as pipeline:
        (vector,) = pipeline(picture).attributes["features"]
    assert sorted(vector[:2]) == pytest.approx([0, 1], abs=0.02)


def test_a_head_of_ones_own_may_give_every_figure(tmp_path):
    def head(outputs, size):
        rows = outputs["y"]
        return {
            **{"boxes": rows[..., :4], "scores": rows[..., 4], "keypoints": rows[..., None, :3]},
            **{"angles": rows[..., 4] * 0 + np.pi / 2},
            **{"mask_weights": rows[..., 6:], "prototypes": outputs["p"]},
        }

    model = write_yolo(tmp_path / "a.onnx", "segment", finished=True)
    with pipeline_of(cotenant.Detector(model, head=head)) as pipeline:
        result = pipeline(WHITE[:64, :64])
    assert result.keypoints.tolist() == [[list(BOX[:3])]]
    np.testing.assert_allclose(result.corners, [CORNERS], atol=0.01)
    assert result.masks.sum() == 16 * 24


def detect_to_coco(folder, model, *sources):
    out = folder / "found.json"
    flags = ["--detector", str(model), "--device", "cpu", "--out", str(out)]
    status = main(["detect", *map(str, sources), *flags])
    return json.loads(out.read_text()) if status == 0 else status


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for name, level in ("000007.png", 255), ("8.png", 0), ("cat.png", 255):
        Image.new("L", (64, 64), level).save(folder / name)
    return folder


def test_coco_results_have_ids_boxes_and_keypoints(tmp_path, images):
    first, second = detect_to_coco(tmp_path, write_yolo(tmp_path / "a.onnx", "pose"), images)
    assert first == {
        **{"image_id": 7, "category_id": 1, "category_name": "thing", "score": 0.9},
        **{"bbox": [16, 20, 32, 24], "keypoints": [20, 24, 0.5, 40, 30, 0.75]},
    }
    assert second == first | {"image_id": "cat"}


def test_coco_results_are_a_list_though_nothing_is_found(tmp_path, images):
    assert detect_to_coco(tmp_path, write_yolo(tmp_path / "a.onnx", "obb"), images / "8.png") == []


def test_two_pictures_never_share_an_image_id(tmp_path, images, capsys):
    model, clip = (
        write_yolo(tmp_path / "a.onnx", "pose"),
        write_clip(tmp_path / "a.mp4", [WHITE] * 2),
    )
    assert [each["image_id"] for each in detect_to_coco(tmp_path, model, clip)] == [0, 1]
    assert detect_to_coco(tmp_path, model, images, clip) == 2
    assert "Put {source} in its name" in capsys.readouterr().err
    Image.new("L", (64, 64)).save(images / "7.jpg")
    assert detect_to_coco(tmp_path, model, images) == 2
    assert "would both have the image id 7" in capsys.readouterr().err


def test_a_tracked_turned_box_stays_round_its_corners(tmp_path):
    class Jitter(cotenant.Stage):
        place = "before_tracker"

        def process(self, batch):
            shifts = np.float32([3 * (frame.index % 2) for frame in batch.frames])
            batch.objects["box"] += shifts[:, None]
            batch.objects["corners"] += shifts[:, None, None]

    model = write_yolo(tmp_path / "a.onnx", "obb")
    with pipeline_of(model, tracker="default", stages=[Jitter()]) as pipeline:
        *_, last = pipeline.run([WHITE] * 8)
    np.testing.assert_allclose(last.boxes, [[*last.corners[0].min(0), *last.corners[0].max(0)]])


def test_the_first_detector_keeps_its_columns_where_only_a_second_finds_anything(tmp_path):
    plates = cotenant.Detect(write_plate_detector(tmp_path / "b.onnx", (40, 40, 60, 60, 0.9)))
    with pipeline_of(write_yolo(tmp_path / "a.onnx", "pose"), stages=[plates]) as pipeline:
        result = pipeline(WHITE * 0)
    assert result.labels == ["plate"]
    assert result.keypoints.shape == (1, 2, 3)
