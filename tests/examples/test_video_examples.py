"""On a GPU each example runs over a whole video, and the CPU checks its start."""

import itertools
import json
import os

import av
import numpy as np
import pytest
from support import ROOT, layouts, run_python
from support.boxes import iou
from support.frameworks import library, write_reid_graph
from support.raw_yolo import write_raw_yolo
from support.slowfast import write_small_slowfast

from cotenant.tracking.mot import read_detections

START_FRAMES = 12
V3_ANCHORS = dict(reversed(layouts.V3_ANCHORS.items()))

# Runs an example unchanged, and reports each call of a second model that gave real numbers.
# It waits for its engines, which so short a video would otherwise never reach.
WATCHED = """
import runpy, sys
import numpy as np
from cotenant.picture_models.action_model import ActionModel
from cotenant.picture_models.changeover import Changeover
from cotenant.picture_models.crop_model import CropModel

def watch(kind, name):
    method = getattr(kind, name)
    def watched(*arguments):
        rows = np.concatenate(found := method(*arguments))
        if np.isfinite(rows).all() and rows.any():
            sys.stderr.write("second model ran\\n")
        return found
    setattr(kind, name, watched)

Changeover._start_stand_in = lambda *_: False
watch(CropModel, "vectors")
watch(ActionModel, "scores")
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def write_start(video, path):
    """The first frames, bit for bit."""
    with av.open(video) as whole, av.open(path, "w") as start:
        stream = start.add_stream_from_template(whole.streams.video[0])
        for packet in itertools.islice(whole.demux(video=0), START_FRAMES + 4):
            packet.stream = stream
            start.mux(packet)
    return path


@pytest.fixture
def example(device, data, tmp_path):
    """Returns the example's lines on the device, its lines on the CPU, and its summary."""

    def once(program, arguments, **environment):
        done = run_python("-c", program, *arguments, env=os.environ | environment)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    def run(name, *models, video="TUD-Stadtmitte.mp4", first_on_gpu=""):
        arguments, video = [ROOT / f"examples/{name}.py", *models], data / "video" / video
        start = write_start(video, tmp_path / "start.mp4")
        on_cpu, summary = once(WATCHED, [*arguments, start], CUDA_VISIBLE_DEVICES="")
        if device == "cpu":
            return on_cpu, on_cpu, summary
        lines, summary = once(first_on_gpu + WATCHED, [*arguments, video])
        print(summary)
        with av.open(video) as whole:
            assert len(lines) == whole.streams.video[0].frames
        assert "tensorrt on cuda" in summary
        return lines, on_cpu, summary

    return run


@pytest.fixture
def raw_yolo(data, tmp_path):
    return lambda anchors: write_raw_yolo(
        tmp_path / "yolo.onnx", data / "models/yolox_nano.onnx", anchors
    )


def overlaps(expected, actual):
    """For each expected box of the first frames, its best IoU."""
    pairs = itertools.islice(zip(expected, actual, strict=False), START_FRAMES)
    found = [iou(np.reshape(a, (-1, 4)), np.reshape(b, (-1, 4))) for a, b in pairs]
    return np.concatenate([each.max(axis=1, initial=0) for each in found])


def column(lines, key):
    return [line[key] for line in lines]


def check_cascade(data, lines, on_cpu, summary):
    reference = read_detections(data / "mot/TUD-Stadtmitte/det_yolox_nano.txt")
    people = [boxes[scores > 0.8] for boxes, scores in map(reference.at, range(4, START_FRAMES))]
    assert np.mean(overlaps(people, column(lines, "boxes")[4:]) > 0.6) > 0.8
    assert np.mean(overlaps(column(on_cpu, "boxes"), column(lines, "boxes")) > 0.85) > 0.85
    assert len(set(lines[4]["ids"]) & set(lines[START_FRAMES - 1]["ids"])) >= 4
    assert len(lines[-1]["ids"]) >= 3
    assert summary.count("second model ran") >= max(len(lines) // 10, 2)


def test_two_runtimes(example, data, device):
    if device == "cuda":
        library("pycuda")
    lines, on_cpu, summary = example(
        "two_runtimes",
        data / "models/scrfd_500m_kps.onnx",
        video="MOT17-09.mp4",
        first_on_gpu="import pycuda.autoinit",
    )
    assert f"onnxruntime on {device}" in summary
    boxes = column(lines, "boxes")
    assert np.mean([bool(each) for each in boxes[:100]]) > 0.5
    assert np.mean(overlaps(column(lines, "onnxruntime_boxes"), boxes) > 0.9) > 0.8
    assert np.mean(overlaps(column(on_cpu, "boxes"), boxes) > 0.9) > 0.8
    assert all(len(line["landmarks"]) == len(line["boxes"]) for line in lines)


def test_two_engines(example, data, raw_yolo, device):
    reid = data / "models/osnet_x0_25_msmt17.onnx"
    lines, on_cpu, summary = example("two_engines", raw_yolo(layouts.V4_ANCHORS), reid)
    check_cascade(data, lines, on_cpu, summary)
    assert summary.count("tensorrt on cuda") == 2 * (device == "cuda")


def test_engine_and_tensorflow(example, data, raw_yolo, tmp_path):
    write_reid_graph(library("tensorflow"), tmp_path / "mars.pb")
    outcome = example("engine_and_tensorflow", raw_yolo(V3_ANCHORS), tmp_path / "mars.pb")
    check_cascade(data, *outcome)
    assert "tensorflow on cpu" in outcome[2]


def test_action_cascade(example, data, raw_yolo, tmp_path):
    (tmp_path / "actions.txt").write_text("\n".join("abcdefgh"))
    models = raw_yolo(V3_ANCHORS), write_small_slowfast(tmp_path / "slowfast.onnx", frames=4)
    lines, on_cpu, summary = example("action_cascade", *models, tmp_path / "actions.txt")
    check_cascade(data, lines, on_cpu, summary)
    assert any(lines[-1]["actions"])
    assert lines[10]["actions"] != lines[2]["actions"]
    ours, theirs = lines[10], on_cpu[10]
    pairs = iou(theirs["boxes"], ours["boxes"])
    differences = [
        abs(expected[0]["score"] - ours["actions"][row][0]["score"])
        for expected, row in zip(theirs["actions"], pairs.argmax(axis=1), strict=True)
        if expected and ours["actions"][row]
    ]
    assert len(differences) >= 3
    assert np.median(differences) < 0.03
