import numpy as np
from support.squares import write_detector

import cotenant
from cotenant.backends.options import LoadOptions
from cotenant.device.stream import CPU
from cotenant.picture_models.detector_model import Areas, DetectorModel
from cotenant.runtime.stage import Plan, Setup
from cotenant.vision.picture import Picture


def test_objects_of_areas_are_in_the_pixels_of_their_pictures(tmp_path):
    pixels = np.zeros((2, 200, 300, 3), np.uint8)
    pixels[0, 40:60, 40:60] = pixels[1, 150:170, 260:280] = pixels[1, 10:30, 0:10] = 255
    pictures = [Picture.of_rgb(each, CPU.stream()) for each in pixels]
    choice = cotenant.Detector(write_detector(tmp_path / "squares.onnx"))
    detector = DetectorModel(choice, Setup(LoadOptions(device="cpu"), ()))
    detector.prepare_for_areas(Plan(CPU, 1, False, None, frozenset()), [4])
    boxes = np.float32([[200, 100, 300, 200], [20, 20, 120, 120], [0, 0, 100, 100]])
    rule = detector.rule(None, None, None)
    found = detector.detect(pictures, rule, None, Areas(np.array([1, 0, 1]), boxes))
    detector.model.close()
    assert found["frame"].tolist() == [0, 1, 2]
    expected = [[260, 150, 280, 170], [40, 40, 60, 60], [0, 10, 15, 30]]
    np.testing.assert_allclose(found["box"], expected, atol=1.5)
