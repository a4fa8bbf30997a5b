"""Stand-ins for YOLOs that give keypoints, masks or turned boxes, of one object in one place."""

import numpy as np

from support.graphs import write_onnx

SIDE, CELLS = 64, 84
BOX, ANGLE = (16, 20, 48, 44), np.pi / 2
KEYPOINTS = [[20, 24, 0.5], [40, 30, 0.75]]
CORNERS = [[44, 16], [44, 48], [20, 48], [20, 16]]
MASK_BOX = (16, 20, 32, 44)  # the left half of the box
_EXTRAS = {"pose": np.ravel(KEYPOINTS), "segment": [1, 0], "obb": [ANGLE]}


def write_yolo(path, task, *, finished=False, has_metadata=True):
    """It sees the object in any picture that has something bright."""
    is_centred = task == "obb" or not finished
    row = [*((32, 32, 32, 24) if is_centred else BOX), 0.9, *[0] * finished, *_EXTRAS[task]]
    table = np.zeros((1, 300 if finished else CELLS, len(row)), np.float32)
    table[0, 0] = row
    table = table if finished else table.transpose(0, 2, 1).copy()
    prototypes = np.zeros((1, 2, 16, 16), np.float32)
    prototypes[0, 0] = 7.5 - np.arange(16)
    outputs = f"float[N,{table.shape[1]},{table.shape[2]}] y"
    outputs += ", float[N,2,16,16] p" if task == "segment" else ""
    text = f"""g (float[N,3,{SIDE},{SIDE}] x) => ({outputs}) {{
        brightest = ReduceMax<axes=[1,2,3]>(x) is_seen = Greater(brightest, level)
        seen = Cast<to=1>(is_seen) p = Mul(seen, prototypes)
        each = Squeeze(seen, last) y = Mul(each, table)
    }}"""
    metadata = {"task": task, "names": "{0: 'thing'}", "kpt_shape": "[2, 3]"}
    weights = {"table": table, "prototypes": prototypes, "level": np.float32(0.6), "last": [3]}
    return write_onnx(path, text, metadata=metadata if has_metadata else {}, **weights)


def assert_is_the_object(task, record, scale=1, shift=(0, 0)):
    """`record` is in the form of a JSON line."""
    if task == "pose":
        found, expected = np.array(record["keypoints"]), np.array(KEYPOINTS)
        assert found[:, 2].tolist() == expected[:, 2].tolist()
        found, expected = found[:, :2], expected[:, :2]
    elif task == "obb":
        found, expected = np.array(record["corners"]), np.array(CORNERS)
        np.testing.assert_allclose(record["box"], [*found.min(0), *found.max(0)], atol=0.02)
    else:
        (points,) = np.array(record["polygons"])
        found, expected = [points.min(0), points.max(0)], np.reshape(MASK_BOX, (2, 2))
    np.testing.assert_allclose(found, expected * scale + shift, atol=0.1 * scale)
