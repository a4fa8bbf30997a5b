"""Tiny stand-ins for the files that the manual names.

Every video shows a red person and a blue car that stand still, and every detector reports them,
whatever it is shown, in its own family's layout. The other models do read their pixels.
"""

import av
import numpy as np
from PIL import Image
from support import plates, squares
from support.figures import write_yolo
from support.frameworks import library
from support.generators import tiny
from support.graphs import random_weights, write_onnx

import cotenant

WIDTH, HEIGHT, FRAME_COUNT, FRAME_RATE = 256, 192, 12, 25
PERSON, CAR = [16, 16, 48, 80], [64, 40, 120, 72]
PERSON_SCORE, CAR_SCORE = 0.912345, 0.75
RED, BLUE, GREY = (200, 40, 40), (40, 40, 200), (120, 120, 120)
LANDMARKS = [[24.123, 32], [40, 32], [32, 44], [26, 60], [38, 60]]  # of a face in the person's box
ACTION_SCORES = {"stand": 0.612345, "walk": 0.9, "sit": 0.1}
SIDE = 128  # of a detector's input, so a letterbox halves the picture

_OBJECTS = (PERSON, PERSON_SCORE, 0), (CAR, CAR_SCORE, 2)  # with COCO's class numbers
_STRIDES = 8, 16, 32
_CELL_COUNT = sum((SIDE // stride) ** 2 for stride in _STRIDES)
_YOLOV4_ANCHORS = [12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401]


def picture():
    pixels = np.full((HEIGHT, WIDTH, 3), GREY, np.uint8)
    for (x1, y1, x2, y2), colour in (PERSON, RED), (CAR, BLUE):
        pixels[y1:y2, x1:x2] = colour
    return pixels


def images(batch=1):
    return np.random.default_rng(0).random((batch, 3, SIDE, SIDE), np.float32)


def write_video(path):
    # With its index at the front, it can also be served over HTTP without seeking.
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        video = container.add_stream("libx264", FRAME_RATE, {"crf": "10"})
        video.width, video.height = WIDTH, HEIGHT
        for index in range(FRAME_COUNT):
            pixels = picture()
            pixels[-8:, :8] += 3 * index  # a calibration needs frames that differ
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(video.encode())


def write_photos(folder):
    folder.mkdir()
    for name in "1.jpg", "2.jpg", "10.png":
        write_photo(folder / name)


def write_photo(path):
    Image.fromarray(picture()).save(path)


def write_constant_model(path, metadata=None, **outputs):
    """Gives these outputs for each picture of a batch."""
    declared, nodes, weights = [], [], {"zero": np.float32(0)}
    for name, values in outputs.items():
        declared.append(f"float[N,{','.join(map(str, values.shape))}] {name}")
        nodes.append(f"{name}_zeros = Reshape(zeros, {name}_shape)")
        nodes.append(f"{name} = Add({name}_zeros, {name}_values)")
        weights[f"{name}_shape"] = np.array([-1] + [1] * values.ndim)
        weights[f"{name}_values"] = values[None].astype(np.float32)
    text = f"""g (float[N,3,{SIDE},{SIDE}] images) => ({", ".join(declared)}) {{
        mean = ReduceMean<axes=[1,2,3]>(images)
        zeros = Mul(mean, zero)
        {" ".join(nodes)}
    }}"""
    write_onnx(path, text, metadata=metadata, **weights)


def write_yolox(path):
    rows = np.zeros((_CELL_COUNT, 85))
    for box, score, class_id in _OBJECTS:
        centre, size = _centre_and_size(np.divide(box, 2 * 8))
        row = rows[int(centre[1]) * SIDE // 8 + int(centre[0])]
        row[:5], row[5 + class_id] = [*centre % 1, *np.log(size), 1], score
    write_constant_model(path, output=rows)


def write_yolov8(path):
    rows = np.zeros((_CELL_COUNT, 84))
    for row, (box, score, class_id) in zip(rows, _OBJECTS, strict=False):
        centre, size = _centre_and_size(np.divide(box, 2) + np.tile([0, (WIDTH - HEIGHT) / 4], 2))
        row[:4], row[4 + class_id] = [*centre, *size], score
    write_constant_model(path, output0=rows.T)


def write_yolov4(path, class_count=80):
    heads = {
        f"head_{s}": np.full((3, 5 + class_count, SIDE // s, SIDE // s), -12.0) for s in _STRIDES
    }
    for box, score, class_id in _OBJECTS:
        centre, size = _centre_and_size(_stretched(box))
        (column, row), offset = np.divmod(centre / 8, 1)
        cell = heads["head_8"][0, :, int(row), int(column)]
        cell[:5] = [*_logit((offset + 0.1) / 1.2), *np.log(size / _YOLOV4_ANCHORS[:2]), 12]
        cell[5 + class_id] = _logit(score)
    write_constant_model(path, **{k: v.reshape(-1, *v.shape[2:]) for k, v in heads.items()})


def write_darknet_cfg(path):
    anchors = ",".join(map(str, _YOLOV4_ANCHORS))
    layers = (
        f"[yolo]\nmask={mask}\nanchors={anchors}\nclasses=3\nscale_x_y={scale}\n"
        for mask, scale in (("0,1,2", 1.2), ("3,4,5", 1.1), ("6,7,8", 1.05))
    )
    path.write_text(f"[net]\nwidth={SIDE}\nheight={SIDE}\n{''.join(layers)}")


def write_scrfd(path):
    outputs = {
        f"{kind}_{stride}": np.zeros((2 * (SIDE // stride) ** 2, columns))
        for kind, columns in (("score", 1), ("bbox", 4), ("kps", 10))
        for stride in _STRIDES
    }
    box, cell = np.divide(PERSON, 2 * 8), np.array([2, 3])
    row = 2 * (cell[1] * SIDE // 8 + cell[0])
    outputs["score_8"][row] = PERSON_SCORE
    outputs["bbox_8"][row] = [*cell - box[:2], *box[2:] - cell]
    outputs["kps_8"][row] = (np.divide(LANDMARKS, 2 * 8) - cell).ravel()
    write_constant_model(path, **outputs)


def write_rows(path):
    """For a head of the user's own: corners, then the logits of three classes."""
    rows = np.full((2, 7), -12.0)
    for row, (box, score, class_id) in zip(rows, _OBJECTS, strict=True):
        row[:4], row[4 + class_id] = _stretched(box), _logit(score)
    write_constant_model(path, rows=rows)


def write_crop_model(path, weights, size="32,32"):
    """The mean of each channel, times `weights`."""
    text = f"""g (float[N,3,{size}] images) => (float[N,{len(weights[0])}] output) {{
        means = ReduceMean<axes=[2,3], keepdims=0>(images)
        output = MatMul(means, weights)
    }}"""
    write_onnx(path, text, weights=np.array(weights, np.float32))


def write_slowfast(path):
    text = """g (float[1,3,2,32,32] slow, float[1,3,8,32,32] fast, float[K,5] boxes)
        => (float[K,3] actions) {
        slow_mean = ReduceMean<keepdims=0>(slow)
        fast_mean = ReduceMean<keepdims=0>(fast)
        box_means = ReduceMean<axes=[1]>(boxes)
        total = Sum(box_means, slow_mean, fast_mean)
        zeros = Mul(total, zero)
        actions = Add(zeros, scores)
    }"""
    scores = np.array([list(ACTION_SCORES.values())], np.float32)
    write_onnx(path, text, zero=np.float32(0), scores=scores)


def write_any_size_model(path):
    text = """g (float[N,3,H,W] images) => (float[N,4] output) {
        maps = Conv<strides=[8,8]>(images, kernel)
        active = Sigmoid(maps)
        output = ReduceMean<axes=[2,3], keepdims=0>(active)
    }"""
    write_onnx(path, text, kernel=random_weights(4, 3, 3, 3))


def write_frozen_graph(path):
    tf = library("tensorflow")
    with tf.Graph().as_default() as graph:
        pixels = tf.compat.v1.placeholder(tf.uint8, (None, 128, 64, 3), name="images")
        tf.reduce_mean(tf.cast(pixels, tf.float32), (1, 2), name="features")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def write_sequence(folder):
    """As MOTChallenge lays one out."""
    for name, ending in ("det", "{score}"), ("gt", "1,1,1"):
        (folder / name).mkdir(parents=True)
        (folder / name / f"{name}.txt").write_text(_mot_rows(ending, has_ids=name == "gt"))
    info = f"[Sequence]\nname={folder.name}\nframeRate={FRAME_RATE}\nseqLength={FRAME_COUNT}\n"
    (folder / "seqinfo.ini").write_text(info)


def _mot_rows(ending, *, has_ids):
    return "".join(
        f"{frame},{number if has_ids else -1},{x1},{y1},{x2 - x1},{y2 - y1},"
        f"{ending.format(score=score)}\n"
        for frame in range(1, FRAME_COUNT + 1)
        for number, ((x1, y1, x2, y2), score, _) in enumerate(_OBJECTS, 1)
    )


def _engine_of(write_model):
    def write(path):
        source = path.with_name(f"{path.name}.onnx")
        write_model(source)
        cotenant.build(source, path)

    return write


def _text(content):
    return lambda path: path.write_text(content)


def _package(folder):
    folder.mkdir()
    (folder / "module.py").write_text(_PROGRAM)


def _centre_and_size(box):
    return (box[:2] + box[2:]) / 2, box[2:] - box[:2]


def _stretched(box):
    return np.multiply(box, SIDE) / np.tile([WIDTH, HEIGHT], 2)


def _logit(value):
    return np.log(value / (1 - value))


_PROGRAM = "import sys\nprint(__name__, *sys.argv[1:])\n"
_OWN_STAGE = """import cotenant

class Large(cotenant.Stage):
    def __init__(self, min_height):
        self.min_height = min_height

    def process(self, batch):
        boxes = batch.objects["box"]
        batch.objects = batch.objects[boxes[:, 3] - boxes[:, 1] >= self.min_height]
"""

# By name, what writes each file or folder.
FILES = {
    **dict.fromkeys(["a.mp4", "b.mp4", "door.mp4", "yard.mp4", "video.mp4"], write_video),
    "photos": write_photos,
    "photo.jpg": write_photo,
    "frame.npy": lambda path: np.save(path, images()),
    "photos.npy": lambda path: np.save(path, images(9)),
    "people.onnx": lambda path: squares.write_detector(path, "person"),
    "yolox.onnx": write_yolox,
    **dict.fromkeys(["detector.onnx", "yolov8n.onnx", "yolo11n.onnx"], write_yolov8),
    "yolo11n-pose.onnx": lambda path: write_yolo(path, "pose"),
    "yolo11n-seg.onnx": lambda path: write_yolo(path, "segment"),
    "rtmpose.onnx": lambda path: write_constant_model(
        path, simcc_x=np.eye(17, 2 * SIDE), simcc_y=np.eye(17, 2 * SIDE)
    ),
    "yolov4.onnx": write_yolov4,
    "yolov4-custom.onnx": lambda path: write_yolov4(path, class_count=3),
    "yolov4-custom.cfg": write_darknet_cfg,
    "obj.names": _text("worker\nrobot\nforklift\n"),
    "scrfd.onnx": write_scrfd,
    "mine.onnx": write_rows,
    **dict.fromkeys(
        ["osnet.onnx", "reid.onnx", "embedder.onnx"], lambda path: write_crop_model(path, np.eye(3))
    ),
    "arcface.onnx": lambda path: write_crop_model(path, np.eye(3), "112,112"),
    "helmet.onnx": lambda path: write_crop_model(path, [[0, 1], [0, 0], [1, 0]]),  # red is "yes"
    "colour.onnx": lambda path: write_crop_model(path, np.eye(3)[::-1]),  # blue is the first
    "plate.onnx": lambda path: plates.write_plate_detector(path, [30, 50, 70, 60, 0.9]),
    "reader.onnx": lambda path: plates.write_reader(path, alphabet=None),
    "keys.txt": _text("\n".join(plates.ALPHABET)),
    "slowfast.onnx": write_slowfast,
    "ava.txt": _text("\n".join(ACTION_SCORES)),
    "model.onnx": write_any_size_model,
    "model.engine": _engine_of(write_any_size_model),
    "detector.engine": _engine_of(lambda path: write_crop_model(path, np.eye(3), f"{SIDE},{SIDE}")),
    "yolov4.engine": _engine_of(write_yolov4),
    "mars-small128.pb": write_frozen_graph,
    "MOT17-09": write_sequence,
    "result.txt": _text(_mot_rows("{score},-1,-1,-1", has_ids=True)),
    **dict.fromkeys(["run.log", "crash.log"], _text("All is well.\n")),
    "app.py": _text(_PROGRAM),
    "my_stages.py": _text(_OWN_STAGE),
    "package": _package,
}


def _idle_run(stack):
    pipeline = stack.enter_context(cotenant.Pipeline())
    return pipeline.run(stack.enter_context(cotenant.FrameFeed("idle")))


# By name, what makes each variable that a Python block may use without defining it.
# Each is given an ExitStack, which is closed when the block ends.
VARIABLES = {
    "cotenant": lambda _: cotenant,
    "np": lambda _: np,
    "torch": lambda _: library("torch"),
    **dict.fromkeys(["x", "images"], lambda _: images()),
    "image": lambda _: picture(),
    "module": lambda _: library("torch").nn.Conv2d(3, 4, 3),
    "whisper": lambda _: tiny("WhisperForConditionalGeneration"),
    "features": lambda _: np.zeros((1, 4, 10), np.float32),
    "model": lambda _: lambda batch: {"output": batch},
    "resize": lambda _: lambda frame: frame,
    # No more frames than a feed keeps, so that none can be dropped.
    "my_camera": lambda _: lambda: [picture()[..., ::-1]] * 4,
    "pipeline": lambda stack: stack.enter_context(cotenant.Pipeline()),
    "run": _idle_run,
}


def provide(names, folder):
    for name in names:
        if not (folder / name).exists():
            FILES[name](folder / name)
