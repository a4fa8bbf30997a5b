import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.boxes import to_picture_coordinates
from support.frameworks import library
from support.graphs import write_onnx

import cotenant
from cotenant import Classifier, Features
from cotenant.vision.alignment import face_regions

ARCFACE_POINTS = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)


def frames_seen(results, name="features"):
    """For the first object, the frame that its value was taken from."""
    return [round(result.attributes[name][0][1] * 25.5) for result in results]


def test_each_object_of_the_chosen_classes_gets_its_own_result(device, run_stages, squares, colour):
    stages = [
        Classifier(colour, labels=["red", "green", "blue"]),
        Features(colour, classes=["car"], name="paint"),
    ]
    results = run_stages(stages, squares(3), squares(2, "more"), device=device)
    assert len(results) == 5
    for result in results:
        assert [each["label"] for each in result.attributes["class"]] == ["red", "blue"]
        of_person, of_car = result.attributes["paint"]
        assert of_person is None
        np.testing.assert_allclose(of_car, [0, result.frame_index * 10 / 255, 1], atol=1e-4)
    assert results[0].attributes["class"][0]["score"] == pytest.approx(np.e / (np.e + 2), abs=1e-4)
    assert results[0].actions is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"every_frames": 3}, [0, 0, 0, 3, 3, 3, 6]), ({"once_per_track": True}, [0] * 7)],
)
@pytest.mark.parametrize("batch_size", [1, 16])
def test_tracks_keep_their_value(run_stages, squares, colour, options, expected, batch_size):
    sources = squares(7), squares(7, "more")
    results = run_stages([Features(colour, **options)], *sources, batch_size=batch_size)
    for source in sources:
        assert frames_seen(each for each in results if each.source == str(source)) == expected


def test_a_second_run_starts_afresh(two_boxes, squares, colour):
    stages, source = [Features(colour, once_per_track=True)], squares(4)
    with cotenant.Pipeline(two_boxes, None, stages=stages, device="cpu") as pipeline:
        assert frames_seen(pipeline.run(source)) == [0] * 4
        assert frames_seen(pipeline.run(source, frames=range(2, 4))) == [2] * 2


@given(st.floats(-3, 3), st.floats(0.1, 10), st.floats(0, 2000), st.floats(0, 2000))
def test_alignment_undoes_any_turn_zoom_and_shift(angle, zoom, x, y):
    turn = zoom * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    landmarks = (ARCFACE_POINTS @ turn + (x, y))[None]
    regions = face_regions(np.zeros(1), landmarks, (112, 112))
    found = to_picture_coordinates(ARCFACE_POINTS[None] + 0.5, regions) - 0.5
    np.testing.assert_allclose(found, landmarks, atol=0.01)


@pytest.mark.parametrize("value", [0, np.nan])
def test_landmarks_with_no_extent_give_a_usable_region(value):
    assert np.isfinite(face_regions(np.zeros(1), np.full((1, 5, 2), value), (112, 112))).all()


def test_faces_are_cut_as_opencv_cuts_them_for_arcface(device, data, tmp_path):
    cv2 = library("cv2")
    text = "g (float[N,3,112,112] x) => (float[N,37632] y) { y = Flatten(x) }"
    stages = [Features(write_onnx(tmp_path / "arcface.onnx", text))]
    options = {"stages": stages, "tracker": None, "device": device, "backend": "onnxruntime"}
    with cotenant.Pipeline(data / "models/scrfd_500m_kps.onnx", **options) as pipeline:
        (result,) = pipeline.run(data / "video/MOT17-09.mp4", frames=range(100, 101))
    assert len(result.boxes) >= 2
    for points, vector in zip(result.landmarks, result.attributes["features"], strict=True):
        equations = np.array([row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])])
        a, b, right, down = np.linalg.lstsq(equations, ARCFACE_POINTS.ravel(), rcond=None)[0]
        face = cv2.warpAffine(result.image, np.array([[a, -b, right], [b, a, down]]), (112, 112))
        ours = vector.reshape(3, 112, 112).transpose(1, 2, 0) * 127.5 + 127.5
        assert abs(ours - face).mean() < 0.6


def test_wrong_stages_are_explained(run_stages, colour, two_boxes):
    for stages, options, message in [
        ([colour], {}, "wrap it in Classifier"),
        ([Features(colour), Features(colour)], {}, "'features' is taken"),
        ([Features(colour, once_per_track=True)], {"tracker": None}, "needs a tracker"),
        ([Features(colour, classes=["persn"])], {}, "Did you mean 'person'"),
        ([Features(colour, align_faces=True)], {}, "does not give five landmarks"),
        ([Features(colour, output="z")], {}, "Unknown output 'z'"),
        ([Classifier(colour, labels=["a"])], {}, "name 1 classes, but the model has 3"),
        ([Classifier(two_boxes)], {}, "not a classifier"),
    ]:
        with pytest.raises(cotenant.CotenantError, match=message):
            run_stages(stages, **options)
