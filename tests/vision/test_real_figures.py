"""Real pose, mask and turned-box models, against results from separate NumPy decoders."""

import dataclasses
import functools

import numpy as np
import pytest
from support.boxes import iou

import cotenant
from cotenant.backends.options import LoadOptions
from cotenant.device.stream import CPU
from cotenant.picture_models.image_model import ImageModel
from cotenant.picture_models.trial import Trial
from cotenant.vision.heads import recognise
from cotenant.vision.preprocessing import Preprocessing


@functools.cache
def found_by(data, task, device):
    is_aerial = task == "obb"
    source = data / ("images/aerial_P1888.png" if is_aerial else "video/TUD-Stadtmitte.mp4")
    options = {"classes": None if is_aerial else ["person"], "tracker": None, "device": device}
    model, frame = data / f"models/yolov8n-{task}.onnx", 0 if is_aerial else 19
    detector = cotenant.Detector(model, score_threshold=0.25 if is_aerial else 0.5)
    with cotenant.Pipeline(detector, None, backend="onnxruntime", precision="fp32", **options) as p:
        (result,) = p.run(source, frames=range(frame, frame + 1))
    return result


def test_keypoints(data, device):
    result = found_by(data, "pose", device)
    assert result.keypoints.shape == (7, 17, 3)
    person = result.keypoints[iou(np.array([[400, 85, 495, 318]]), result.boxes).argmax()]
    nose_and_ankles = [[455, 107], [418, 310], [463, 309]]
    np.testing.assert_allclose(person[[0, 15, 16], :2], nose_and_ankles, atol=1.5)


def test_masks(data, device):
    result = found_by(data, "seg", device)
    assert result.masks.shape == (7, 480, 640)
    person = result.masks[iou(np.array([[264, 94, 341, 309]]), result.boxes).argmax()]
    assert person.sum() == pytest.approx(10_210, rel=0.015)


def test_turned_boxes(data, device):
    result = found_by(data, "obb", device)
    assert [result.labels.count(f"{size} vehicle") for size in ("large", "small")] == [51, 19]
    corners = result.corners @ (1, 1j)
    first, second, third, _ = corners[abs(corners.mean(axis=1) - (471 + 344j)).argmin()]
    assert (first + third) / 2 == pytest.approx(471 + 344j, abs=1)
    assert np.abs([second - first, third - second]) == pytest.approx([48, 11], abs=1)
    assert np.angle(second - first, deg=True) == pytest.approx(82, abs=1)


@pytest.mark.gpu
@pytest.mark.parametrize("task", ["pose", "seg", "obb"])
def test_the_gpu_agrees_with_the_cpu(data, task):
    ours, theirs = found_by(data, task, "cuda"), found_by(data, task, "cpu")
    pairs = iou(ours.boxes, theirs.boxes).argmax(axis=1)
    assert sorted(pairs) == list(range(len(theirs.boxes)))
    if task == "seg":
        differences = (ours.masks != theirs.masks[pairs]).sum(axis=(1, 2))
        assert (differences < 0.03 * ours.masks.sum(axis=(1, 2))).all()
    else:
        name = "keypoints" if task == "pose" else "corners"
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name)[pairs], atol=2)


@functools.cache
def signature_of(path):
    """With no metadata. Its trial is run once for all the tests."""
    model = ImageModel(path, LoadOptions(device="cpu"), None)
    trial = Trial(model.source, model.input, model.fixed_size)
    trial.suits = functools.cache(trial.suits)
    return trial.signature(model.output_shapes(model.fixed_size), model.outputs, {})


@dataclasses.dataclass
class Replayed:
    """The trial of another export of the same model."""

    arrays: dict

    def outputs(self, preprocessing):
        return self.arrays

    def suits(self, preprocessing):
        return None


def exported_as(data, task, change, /, **metadata):
    signature = signature_of(data / f"models/yolov8n-{task}.onnx")
    arrays = dict(enumerate(change(*signature.trial.outputs(Preprocessing()).values())))
    arrays = {f"y{number}": array for number, array in arrays.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    return dataclasses.replace(signature, outputs=shapes, metadata=metadata, trial=Replayed(arrays))


def decoded(signature, family=None):
    head = recognise("model", signature, family)
    return head.decode(signature.trial.outputs(Preprocessing()), signature.input_size, CPU.stream())


def in_fractions(table):
    is_place = np.r_[[True] * 4, False, [True, True, False] * 17]
    return [table / np.where(is_place, 640, 1).astype(np.float32)[:, None]]


EXPORTS = {
    "pose": ("pose", lambda table: [table]),
    "pose in rows": ("pose", lambda table: [table.transpose(0, 2, 1)]),
    "pose in fractions": ("pose", in_fractions),
    "pose with no scores": ("pose", lambda table: [np.delete(table, np.s_[7::3], axis=1)]),
    "masks": ("seg", lambda *outputs: outputs[::-1]),
    "masks, channels last": ("seg", lambda table, maps: [table, maps.transpose(0, 2, 3, 1)]),
    "turned": ("obb", lambda table: [table]),
}


@pytest.mark.parametrize("family", [None, "yolo11"])
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_with_no_metadata_is_read_as_the_original(data, export, family):
    task, change = EXPORTS[export]
    signature = exported_as(data, task, change)
    if export == "pose in rows" and family is None:  # as for a plain detector in rows
        with pytest.raises(cotenant.UsageError, match="--detector-family yolov8"):
            decoded(signature)
        return
    found, (table, *maps) = (
        decoded(signature, family),
        signature_of(data / f"models/yolov8n-{task}.onnx").trial.outputs(Preprocessing()).values(),
    )
    rows, classes = table[0].T, {"pose": 1, "seg": 80, "obb": 15}[task]
    np.testing.assert_allclose(found.boxes[0], rows[:, :4], atol=0.01)
    np.testing.assert_array_equal(found.scores[0], rows[:, 4 : 4 + classes])
    extras = rows[:, 4 + classes :]
    if task == "pose":
        expected = extras.reshape(-1, 17, 3)[..., : found.keypoints.shape[3]]
        np.testing.assert_allclose(found.keypoints[0], expected, atol=0.01)
    elif task == "seg":
        np.testing.assert_array_equal(found.mask_weights[0], extras)
        np.testing.assert_array_equal(found.prototypes, maps[0])
    else:
        np.testing.assert_array_equal(found.angles[0], extras[:, 0])


@pytest.mark.parametrize("family", [None, "yolo11"])
@pytest.mark.parametrize(
    ("task", "change", "metadata", "message"),
    [
        ("seg", lambda table, maps: [table], {}, "keypoints, masks, angles"),
        ("seg", lambda table, maps: [table], {"task": "segment"}, "exported for the task"),
        ("obb", lambda table: [table[:, :-1]], {"task": "obb", "names": ["a"] * 15}, "not 15"),
        ("pose", lambda table: [table], {"task": "detect"}, "keypoints, masks, angles"),
        ("pose", lambda table: [table], {"task": "pose", "kpt_shape": [5, 3]}, "not all scores"),
        ("pose", lambda table: [table[:, :-1]], {}, "scores"),
    ],
)
def test_an_export_that_is_not_what_it_seems_is_refused(
    data, task, change, metadata, message, family
):
    with pytest.raises(cotenant.ModelError, match=message):
        decoded(exported_as(data, task, change, **metadata), family)


def finished(table, *, scale=1):
    """The best 300 cells as corners, a score, a class and the last 32 or 51 values."""
    rows, extras = table[0].T, 51 if table.shape[1] == 56 else 32
    rows = rows[np.argsort(-rows[:, 4])[:300]]
    corners = [rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]
    return scale * np.hstack([*corners, rows[:, 4:5], 0 * rows[:, :1], rows[:, -extras:]])[None]


@pytest.mark.parametrize("scale", [1, 0], ids=["top 300", "suppressed, and empty"])
def test_what_follows_the_class_in_finished_rows_is_known_or_refused(data, scale):
    poses = exported_as(data, "pose", lambda table: [finished(table, scale=scale)])
    assert decoded(poses, "yolo26").keypoints.shape == (1, 300, 17, 3)
    whole = exported_as(data, "seg", lambda table, maps: [finished(table, scale=scale), maps])
    assert decoded(whole).mask_weights.shape == (1, 300, 32)
    weights_alone = exported_as(data, "seg", lambda table, _: [finished(table, scale=scale)])
    for family, message in ("yolo26", "nothing tells what follows"), (None, "not a detector of"):
        with pytest.raises(cotenant.ModelError, match=message):
            decoded(weights_alone, family)


def test_ultraface_finds_the_face_that_yunet_is_surest_of(data, device):
    found, options = [], {"tracker": None, "backend": "onnxruntime", "precision": "fp32"}
    for name in ("ultraface_rfb_320", "yunet_n_dynamic"):
        with cotenant.Pipeline(data / f"models/{name}.onnx", None, device=device, **options) as p:
            found += p.run(data / "video/MOT17-09.mp4", frames=range(1))
    assert found[0].labels == ["face"]
    assert iou(found[0].boxes, found[1].boxes)[0, 0] > 0.6


@pytest.mark.parametrize("family", ["detr", "rt-detr", "rf-detr", "d-fine", "yolov8"])
def test_ultraface_is_not_read_as_another_family(data, family):
    with pytest.raises(cotenant.UsageError, match=f"not a {family} detector"):
        recognise("model", signature_of(data / "models/ultraface_rfb_320.onnx"), family)


def test_no_family_is_suggested_that_a_trial_run_rules_out(data):
    def scores_and_boxes(table, maps):
        rows = table.transpose(0, 2, 1)[:, ::28]
        return [rows[..., 4:84], rows[..., :4]]

    with pytest.raises(cotenant.ModelError, match="not a detector of a known family"):
        decoded(exported_as(data, "seg", scores_and_boxes))


def test_a_size_that_a_model_cannot_take_is_refused_with_one_that_it_can(data):
    detector = cotenant.Detector(data / "models/yunet_n_dynamic.onnx", input_size=(360, 640))
    with pytest.raises(cotenant.UsageError, match=r"of 32\. Give --detector-input-size 384x640"):
        cotenant.Pipeline(detector, None, device="cpu")


def test_a_tflite_file_is_named_as_one(tmp_path):
    (tmp_path / "a.tflite").write_bytes(b"\x1c\0\0\0TFL3" + bytes(100))
    with pytest.raises(cotenant.ModelError, match=r"TensorFlow Lite.*tf2onnx"):
        cotenant.Pipeline(tmp_path / "a.tflite", None)
