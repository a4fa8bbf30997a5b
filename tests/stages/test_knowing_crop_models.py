"""How a classifier or an embedder is fed and read is known, or it is refused."""

import numpy as np
import pytest
from support import exports
from support.graphs import write_onnx

import cotenant
from cotenant import Classifier, Features
from cotenant.vision.scores import Scoring

PLAIN = {"mean": (0, 0, 0), "std": (1, 1, 1)}
MEANS = "means = ReduceMean<axes=[2,3], keepdims=0>(x)"


def model_of(path, nodes, length, metadata=None, **weights):
    text = f"g (float[N,3,8,8] x) => (float[N,{length}] y) {{ {nodes} }}"
    weights = {name: np.array(values, np.float32) for name, values in weights.items()}
    return write_onnx(path, text, metadata=metadata, **weights)


@pytest.fixture
def classes_of(run_stages, squares):
    """What a stage gives the red object and the blue one."""
    source = squares(1)
    return lambda stage: run_stages([stage], source)[0].attributes[stage.name]


@pytest.mark.parametrize("last", ["", "unit = Identity(logit) y = Max(unit, unit)"])
@pytest.mark.parametrize("logits", [(0.05, 0.99), (0.99, 1.01)])
def test_one_logit_always_gets_a_sigmoid(classes_of, tmp_path, logits, last):
    nodes = f"{MEANS} logit = MatMul(means, w) {last or 'y = Identity(logit)'}"
    model = model_of(tmp_path / "a.onnx", nodes, 1, w=[[logits[0]], [0], [logits[1]]])
    scores = [each["score"] for each in classes_of(Classifier(model, **PLAIN))]
    assert scores == pytest.approx(1 / (1 + np.exp(-np.array(logits))), abs=1e-4)


def test_one_output_can_say_no(classes_of, tmp_path):
    model = model_of(tmp_path / "a.onnx", f"{MEANS} y = MatMul(means, w)", 1, w=[[2], [0], [-3]])
    assert classes_of(Classifier(model, labels=["no", "yes"], **PLAIN)) == [
        {"label": "yes", "score": 0.8808},
        {"label": "no", "score": 0.9526},
    ]
    with pytest.raises(cotenant.UsageError, match="always 1"):
        classes_of(Classifier(model, activation="softmax"))


@pytest.mark.parametrize("last", ["y = Identity(each)", "y = Max(each, each)"])
def test_a_sigmoid_for_each_label_is_left_alone(classes_of, tmp_path, last):
    nodes = f"{MEANS} logits = Add(means, b) each = Sigmoid(logits) {last}"
    model = model_of(tmp_path / "a.onnx", nodes, 3, b=[2.5] * 3)
    assert classes_of(Classifier(model, **PLAIN))[0] == {"label": "0", "score": 0.9707}


def test_scores_that_belie_the_trial_are_an_error():
    trials = [np.array([[0.3]])]
    scoring = Scoring.choose("a", "auto", for_logits="sigmoid", last_operators=(), trials=trials)
    with pytest.raises(cotenant.ModelError, match="Set its activation"):
        scoring.probabilities(np.array([[1.5]]))


def test_an_ultralytics_classifier_gets_the_middle_of_the_box_from_0_to_1(tmp_path, two_boxes):
    model = model_of(tmp_path / "a.onnx", "y = Flatten(x)", 192, {"task": "classify"})
    picture = np.zeros((96, 128, 3), np.uint8)
    picture[30:70] = (255, 51, 0)  # the middle square of both boxes
    with cotenant.Pipeline(two_boxes, None, stages=[Features(model)], device="cpu") as pipeline:
        seen = pipeline(picture).attributes["features"][0]
    np.testing.assert_allclose(seen, np.repeat([1, 0.2, 0], 64), atol=1e-6)


def test_an_ultralytics_classifier_that_is_not_square_gets_the_whole_box(tmp_path):
    text = "g (float[N,3,8,4] x) => (float[N,96] y) { y = Flatten(x) }"
    model = write_onnx(tmp_path / "a.onnx", text, metadata={"task": "classify", "imgsz": "[8, 4]"})
    picture = np.zeros((64, 64, 3), np.uint8)
    picture[:, :16] = 255
    with cotenant.Pipeline(None, None, stages=[Features(model)], device="cpu") as pipeline:
        seen = pipeline(picture).attributes["features"][0]
    np.testing.assert_allclose(seen, np.tile([1, 0, 0, 0], 24), atol=1e-6)


def test_an_ultralytics_classifier_without_its_metadata_is_refused(classes_of, tmp_path):
    def exported(name, ending):
        text = f"""g (float[N,3,8,8] images) => (float[N,3] output0) {{
            means = ReduceMean<axes=[2,3], keepdims=0>(images) logits = MatMul(means, "{name}")
            output0 = {ending}(logits) }}"""
        return write_onnx(tmp_path / "a.onnx", text, **{name: np.eye(3, dtype=np.float32)})

    model = exported("model.9.linear.weight", "Softmax")
    with pytest.raises(cotenant.UsageError, match=r"YOLOv8.*--classifier-resize center-crop"):
        classes_of(Classifier(model))
    assert classes_of(Classifier(model, pixel_range=1, **PLAIN))[0]["label"] == "0"
    for like_timm in ("model.9.linear.weight", "Identity"), ("fc.weight", "Softmax"):
        assert classes_of(Classifier(exported(*like_timm)))[0]["label"] == "0"


def test_channels_last_must_be_stated(classes_of, tmp_path):
    text = "g (float[N,8,8,3] x) => (float[N,3] y) { y = ReduceMean<axes=[1,2], keepdims=0>(x) }"
    model = write_onnx(tmp_path / "keras.onnx", text)
    for stage, message in [
        (Classifier(model), "MobileNet.*--classifier-color rgb --classifier-pixel-range 1 "),
        (Classifier(model, pixel_range=255), "shows the order of its colours"),
        (Features(model), "--features-pixel-range 255"),
    ]:
        with pytest.raises(cotenant.UsageError, match=message):
            classes_of(stage)
    stated = Classifier(model, color="rgb", pixel_range=1)
    assert [each["label"] for each in classes_of(stated)] == ["0", "2"]


def test_an_embedder_goes_by_its_graph(data, classes_of, tmp_path):
    normalising = data / "models/person-reidentification-retail-0288.onnx"
    assert len(classes_of(Features(normalising))[0]) == 256
    osnet = data / "models/osnet_x0_25_msmt17.onnx"
    of_bytes = exports.edited(osnet, tmp_path / "a.onnx", before="fed = Div(x, std)", std=58.0)
    with pytest.raises(cotenant.UsageError, match="not trained on RGB, 0 to 1, mean"):
        classes_of(Features(of_bytes))


def test_a_detector_is_no_embedder_or_classifier(data, classes_of, two_boxes, tmp_path):
    with_nms = exports.yolox(data, tmp_path / "a.onnx", ending="nms")
    for model in data / "models/deimv2_atto.onnx", with_nms:
        with pytest.raises(cotenant.ModelError, match="not a classifier, but a detector"):
            classes_of(Classifier(model))
        with pytest.raises(cotenant.ModelError, match="not an embedder, but a detector"):
            cotenant.Pipeline(two_boxes, model, device="cpu")
