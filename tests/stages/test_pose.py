"""Top-down pose models, with stand-ins whose three keypoints are a red, a green and a blue spot."""

import numpy as np
import pytest
from support.graphs import random_weights, write_onnx

import cotenant

SPOTS = np.array([[[60.3, 40], [75, 90.6], [52, 130]], [[150, 8], [190, 30], [170, 20]]])
BOXES = [[45, 30, 85, 140], [145, 2, 196, 34]]
BLACK = np.zeros((64, 48, 3), np.uint8)
_POOLED = "AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)"
_SIMCC = """columns = ReduceMax<axes=[2], keepdims=0>(x) rows = ReduceMax<axes=[3], keepdims=0>(x)
    simcc_x = Resize<mode="linear">(columns, , twice)
    simcc_y = Resize<mode="linear">(rows, , twice)"""
MODELS = {
    "heat maps": f"(float[N,3,128,96] x) => (float[N,3,32,24] y) {{ y = {_POOLED} }}",
    "channels last": f"""(float[N,3,128,96] x) => (float[N,32,24,3] y) {{
        maps = {_POOLED} y = Transpose<perm=[0,2,3,1]>(maps) }}""",
    "simcc": f"""(float[N,3,128,96] x)
        => (float[N,3,192] simcc_x, float[N,3,256] simcc_y) {{ {_SIMCC} }}""",
    "square simcc": f"""(float[N,3,128,128] x)
        => (float[N,3,256] simcc_y, float[N,3,256] simcc_x) {{ {_SIMCC} }}""",
    "square simcc, named otherwise": f"""(float[N,3,128,128] x)
        => (float[N,3,256] y_logits, float[N,3,256] x_logits) {{ {_SIMCC}
        y_logits = Identity(simcc_y) x_logits = Identity(simcc_x) }}""",
}


class People(cotenant.Stage):
    place, adds_labels = "before_tracker", ("person", "car")

    def process(self, batch):
        batch.add_objects(box=[*BOXES, BOXES[0]], frame=0, label=["person", "person", "car"])


def pose_pipeline(model, device="cpu", **options):
    stages = [People(), cotenant.Pose(model, classes=["person"], **options)]
    exact = {"backend": "onnxruntime", "precision": "fp32"}
    return cotenant.Pipeline(None, None, tracker=None, stages=stages, device=device, **exact)


@pytest.mark.parametrize("kind", MODELS)
def test_keypoints_are_at_the_peaks_in_the_pixels_of_the_frame(tmp_path, device, kind):
    y, x = np.indices((160, 200)) + 0.5
    squares = (x[..., None, None] - SPOTS[..., 0]) ** 2 + (y[..., None, None] - SPOTS[..., 1]) ** 2
    picture = (255 * np.exp(-squares / 32)).max(axis=2).astype(np.uint8)
    model = write_onnx(tmp_path / "a.onnx", f"g {MODELS[kind]}", twice=np.float32([1, 1, 2]))
    with pose_pipeline(model, device, pixel_range=1) as pipeline:
        result = pipeline(picture)
    np.testing.assert_allclose(result.keypoints[:2, :, :2], SPOTS, atol=0.6)
    assert (result.keypoints[:2, :, 2] > 0.7).all()
    assert ["keypoints" in each for each in result.to_dict()["objects"]] == [True, True, False]


def test_a_log_softmax_scores_as_its_softmax_does(tmp_path):
    picture, found = np.zeros((160, 200, 3), np.uint8), []
    picture[60:64, 60:64] = 255
    for ending in "Softmax", "LogSoftmax":
        text = f"""g (float[N,3,128,96] x) => (float[N,3,192] a, float[N,3,256] b) {{ {_SIMCC}
            a = {ending}(simcc_x) b = {ending}(simcc_y) }}"""
        model = write_onnx(tmp_path / f"{ending}.onnx", text, twice=np.float32([1, 1, 2]))
        with pose_pipeline(model, pixel_range=1) as pipeline:
            found.append(pipeline(picture).keypoints[0, :, 2])
    assert found[0].min() > 0
    np.testing.assert_allclose(*found, rtol=1e-4)


def test_it_is_a_kind_in_a_pipeline_file(tmp_path):
    write_onnx(tmp_path / "pose.onnx", f"g {MODELS['heat maps']}")
    (tmp_path / "a.toml").write_text(
        'device = "cpu"\ndetector = "none"\n'
        '[[stages]]\nkind = "pose"\nmodel = "pose.onnx"\ncrop_scale = 1.0'
    )
    with cotenant.Pipeline.from_file(tmp_path / "a.toml") as pipeline:
        assert pipeline(BLACK).keypoints.shape == (1, 3, 3)


@pytest.mark.parametrize(
    ("outputs", "ending", "message"),
    [
        ("float[N,5,64,48] y", "y = Softmax<axis=1>(d)", "may be a segmentation model"),
        ("float[N,5,64,48] y", "y = Mul(d, large)", "may be a segmentation model"),
        ("float[N,5,1,1] y", "y = GlobalAveragePool(d)", "neither a heat map"),
        ("float[N,5,64,48] c, float[N,5,64,48] d", "", "Name one with --pose-output"),
    ],
)
def test_other_models_are_refused(tmp_path, outputs, ending, message):
    text = f"""g (float[N,3,64,48] x) => ({outputs}) {{
        e = Conv(x, first) a = Relu(e)
        b = Conv(a, w) c = Conv(b, w) d = Conv(c, w) {ending} }}"""
    weights = {"first": random_weights(5, 3, 1, 1), "w": random_weights(5, 5, 1, 1)}
    model = write_onnx(tmp_path / "a.onnx", text, large=np.float32(1000), **weights)
    with pytest.raises(cotenant.CotenantError, match=message):
        pose_pipeline(model)(BLACK)


def test_a_yolo_pose_model_is_sent_to_the_detector(data):
    with pytest.raises(cotenant.ModelError, match="give it as --detector"):
        pose_pipeline(data / "models/yolov8n-pose.onnx")(BLACK)
