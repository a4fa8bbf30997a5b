"""Real detectors in other exports must find the same people, or be refused with flags that do."""

import re

import numpy as np
import pytest
from support import exports
from support.boxes import iou
from support.graphs import random_weights, write_onnx

import cotenant
from cotenant.cli import main
from cotenant.picture_models import trial
from cotenant.tracking.mot import read_detections

FRAME = 19


def detect(data, detector, device="cpu", **options):
    options |= {"tracker": None, "device": device, "backend": "onnxruntime", "precision": "fp32"}
    with cotenant.Pipeline(detector, **options) as pipeline:
        (result,) = pipeline.run(data / "video/TUD-Stadtmitte.mp4", frames=range(FRAME, FRAME + 1))
    return result


def assert_are_the_people(data, found, least_overlap=0.9):
    boxes, scores = read_detections(data / "mot/TUD-Stadtmitte/det_yolox_nano.txt").at(FRAME)
    assert 7 <= len(found) <= 9
    assert (iou(boxes[scores > 0.7].clip(0, (640, 480) * 2), found).max(1) > least_overlap).all()


@pytest.mark.parametrize("ending", ["decoded", "nms"])
def test_yolox_needs_no_flags_however_its_graph_ends(data, tmp_path, device, ending):
    model = exports.yolox(data, tmp_path / "a.onnx", ending=ending)
    assert_are_the_people(data, detect(data, model, device, classes=["person"]).boxes)
    assert cotenant.inspect(model, device="cpu").detector_family == "yolox"


@pytest.mark.parametrize(
    ("pixels", "ending", "convention"),
    [("legacy", None, "legacy"), ("legacy", "nms", "legacy"), ("unit", "decoded", "YOLOv5")],
)
def test_other_pixels_are_refused_with_the_flags_that_work(
    data, tmp_path, capsys, pixels, ending, convention
):
    model = exports.yolox(data, tmp_path / "a.onnx", pixels=pixels, ending=ending)
    with pytest.raises(cotenant.UsageError, match="not trained on BGR, 0 to 255") as refusal:
        cotenant.Pipeline(model, None, device="cpu")
    assert "--detector-pixel-range 255" not in str(refusal.value)
    flags = re.search(f"{convention}.*: (.*)", str(refusal.value))[1].split()
    video, out = data / "video/TUD-Stadtmitte.mp4", tmp_path / "found.txt"
    usual = f"--device cpu --classes person --frames {FRAME}:{FRAME + 1}".split()
    assert (
        main(["detect", str(video), "--detector", str(model), "--out", str(out), *usual, *flags])
        == 0
    )
    assert_are_the_people(data, read_detections(out).at(FRAME)[0], 0.7)


def test_with_no_graph_to_read_a_trial_run_tells_legacy_weights(data, tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "graph_of", lambda source: None)  # as for an engine
    for options in {"pixels": "legacy"}, {"ending": "nms"}:
        with pytest.raises(cotenant.UsageError, match="trial run does not bear out"):
            cotenant.Pipeline(exports.yolox(data, tmp_path / "a.onnx", **options), None)
    found = detect(data, data / "models/yolox_nano.onnx", classes=["person"])
    assert_are_the_people(data, found.boxes)


def yolov8_as(data, path, form, metadata=None):
    endings = {
        "transposed": "(float[1,8400,84] rows) { rows = Transpose<perm=[0,2,1]>(y) }",
        "fractions": "(float[1,84,8400] rows) { rows = Div(y, sides) }",
        "yolov6": """(float[1,8400,85] rows) { box, scores = Split<axis=1>(y, parts)
            columns = Concat<axis=1>(box, ones, scores)
            rows = Transpose<perm=[0,2,1]>(columns) }""",
    }
    sides = np.where(np.arange(84) < 4, 640.0, 1.0)[:, None]
    weights = {"sides": sides, "parts": [4, 80], "ones": np.ones((1, 1, 8400))}
    source = data / "models/yolov8n_int8.onnx"
    return exports.edited(source, path, after=endings[form], metadata=metadata, **weights)


@pytest.mark.parametrize(
    ("form", "metadata"), [("transposed", None), ("fractions", None), ("yolov6", {})]
)
def test_other_layouts_of_yolov8_give_its_people(data, tmp_path, device, form, metadata):
    model = yolov8_as(data, tmp_path / "a.onnx", form, metadata)
    assert_are_the_people(data, detect(data, model, device, classes=["person"]).boxes, 0.7)


def test_rows_with_no_metadata_and_no_objectness_must_be_named(data, tmp_path):
    with pytest.raises(cotenant.UsageError, match="--detector-family yolov8"):
        cotenant.Pipeline(yolov8_as(data, tmp_path / "a.onnx", "transposed", {}), None)


def test_two_classes_in_rows_are_not_taken_for_a_score_and_a_class(data, tmp_path):
    after = "(float[1,8400,6] rows) { two = MatMul(kept, y) rows = Transpose<perm=[0,2,1]>(two) }"
    source, kept = data / "models/yolov8n_int8.onnx", np.eye(84)[:6]
    model = exports.edited(source, tmp_path / "a.onnx", after=after, metadata={}, kept=kept)
    assert_are_the_people(data, detect(data, cotenant.Detector(model, family="yolov8")).boxes, 0.7)


def test_objectness_in_columns_is_not_taken_for_a_class(data, tmp_path):
    after = """(float[1,85,8400] columns) { box, scores = Split<axis=1>(y, parts)
        columns = Concat<axis=1>(box, ones, scores) }"""
    source, weights = data / "models/yolov8n_int8.onnx", {"ones": np.ones((1, 1, 8400))}
    model = exports.edited(
        source, tmp_path / "a.onnx", after=after, metadata={}, parts=[4, 80], **weights
    )
    with pytest.raises(cotenant.ModelError, match="scores 1 everywhere"):
        cotenant.Pipeline(model, None, device="cpu")


def test_a_classifier_of_seven_classes_is_no_detector(tmp_path):
    text = """g (float[N,3,32,32] x) => (float[N,7] y) {
        means = ReduceMean<axes=[2,3], keepdims=0>(x) y = MatMul(means, w) }"""
    with pytest.raises(cotenant.ModelError, match="not a detector"):
        cotenant.Pipeline(write_onnx(tmp_path / "a.onnx", text, w=random_weights(3, 7)), None)


def test_class_numbers_get_cocos_names_only_if_the_graph_has_80(data, tmp_path):
    assert detect(data, data / "models/deimv2_atto.onnx").labels.count("person") >= 5
    model = exports.edited(data / "models/plate_yolo26.onnx", tmp_path / "a.onnx", metadata={})
    for labels, expected in (None, "0"), ("coco", "person"):
        detector = cotenant.Detector(model, family="end-to-end", labels=labels)
        with cotenant.Pipeline(detector, tracker=None, device="cpu") as pipeline:
            assert pipeline(data / "plates/eu_1.jpg").labels == [expected]
    with pytest.raises(cotenant.UsageError, match=r"numbers.*--detector-labels coco"):
        detect(data, cotenant.Detector(model, family="end-to-end"), classes=["person"])


@pytest.mark.parametrize(
    ("name", "after", "family"),
    [
        ("plate_yolo26", None, "end-to-end"),
        ("yolov8n_int8", "(float[1,8400,84] rows) { rows = Transpose<perm=[0,2,1]>(y) }", "yolov8"),
    ],
)
def test_only_families_that_the_trial_bears_out_are_suggested(data, tmp_path, name, after, family):
    source = data / f"models/{name}.onnx"
    with pytest.raises(cotenant.UsageError, match=rf"It could be {family}\. "):
        detect(data, exports.edited(source, tmp_path / "a.onnx", after=after, metadata={}))


def test_no_family_is_suggested_for_a_text_reader(data):
    with pytest.raises(cotenant.ModelError, match="not a detector of a known family"):
        detect(data, cotenant.Detector(data / "models/ppocrv4_rec.onnx", input_size=(48, 320)))
