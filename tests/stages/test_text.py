import csv
import json
import re

import numpy as np
import onnx
import pytest
from hypothesis import given, strategies as st
from PIL import Image
from support.exports import edited
from support.graphs import write_onnx
from support.plates import ALPHABET, STEPS, Given, pipeline_of, plate, write_reader

import cotenant
from cotenant.cli import main
from cotenant.picture_models.text_model import TextModel
from cotenant.vision import ctc
from cotenant.vision.alphabet import allowed_classes, characters_by_class, stated_alphabet


@pytest.fixture
def reader(tmp_path):
    return write_reader(tmp_path / "reader.onnx")


@pytest.fixture
def crops_read(monkeypatch):
    """The boxes that have been shown to a reader, but for the one that warms it up."""
    boxes, read = [], TextModel.read

    def noting(self, pictures, indices, shown, *corners):
        boxes.extend(box for box in shown.tolist() if box != [0, 0, 1, 1])
        return read(self, pictures, indices, shown, *corners)

    monkeypatch.setattr(TextModel, "read", noting)
    return boxes


def read(stage, *images, **options):
    with pipeline_of(stage, **options) as pipeline:
        return [result.attributes["text"][0]["label"] for result in pipeline(list(images))]


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"layout": "TNC", "channels": 1, "ending": "LogSoftmax"},
        {"layout": "NCT", "blank": "last", "ending": None},
    ],
)
def test_readers_of_each_form_spell_the_same(tmp_path, device, form):
    stage = cotenant.Text(write_reader(tmp_path / "reader.onnx", **form))
    with pipeline_of(stage, device=device) as pipeline:
        results = pipeline([plate("AA-AB-01"), plate("-OO-O"), plate("")])
    first, second, empty = (result.attributes["text"][0] for result in results)
    assert [first["label"], second["label"]] == ["AAB01", "OO"]
    assert 0.99 < first["score"] <= 1
    assert empty == {"label": "", "score": 0}
    assert (results[0].labels, results[0].boxes.tolist()) == (["frame"], [[0, 0, 96, 24]])


def test_axes_of_one_length_are_told_apart(tmp_path):
    square = write_reader(tmp_path / "square.onnx", layout="NCT", width=48)
    assert read(cotenant.Text(square), plate("A-BB-1")[:, :72]) == ["AB1"]
    model = onnx.load(write_reader(tmp_path / "steps.onnx", layout="TNC"))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = STEPS
    onnx.save(model, tmp_path / "steps.onnx")
    assert read(cotenant.Text(tmp_path / "steps.onnx"), plate("A-B"), plate("10")) == ["AB", "10"]


def test_free_width_keeps_the_shape_and_grows_for_a_long_line(tmp_path):
    # The padding is a mid grey, which this reader takes for "O".
    stage = cotenant.Text(write_reader(tmp_path / "reader.onnx", width="W"))
    short, long = plate("AB-B", 16, 8), plate("AB" * 40, 16, 8)
    assert read(stage, short, long, short) == ["ABBO", "AB" * 40, "ABBO"]


def test_turned_box_is_read_upright(reader):
    class Turned(Given):
        def process(self, batch):
            super().process(batch)
            along, across = 48 * np.array([0.8, -0.6]), 12 * np.array([0.6, 0.8])
            signs = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
            batch.objects["corners"] = [60 + signs @ [along, across]]

    picture = Image.new("RGB", (120, 120))
    picture.paste(Image.fromarray(plate("AB-0-1-A")), (12, 48))
    turned = np.array(picture.rotate(36.87, Image.BILINEAR))
    finder = Turned("plate", lambda _: [[14, 21, 106, 99]])
    with pipeline_of(finder, cotenant.Text(reader)) as pipeline:
        assert pipeline(turned).attributes["text"][0]["label"] == "AB01A"


def test_characters_can_be_limited(reader, device):
    picture = plate("A-O-1")
    picture[:, 24:36] += 12  # nearer to "0" than to "B"
    assert read(cotenant.Text(reader, characters="A-B0-9"), picture, device=device) == ["A01"]


@pytest.mark.parametrize(
    "content",
    [
        b"A\nB\nO\n0\n1",
        b"ABO01\n",
        b"\xef\xbb\xbfA\r\nB \r\nO\r\n0\r\n1\r\n\r\n",
        "<blank>\nA\nB\nO\n0\n1\n".encode("utf-16"),
        b"\nA\nB\nO\n0\n1\n",
        b"_ABO01",
        b'[\n "A",\n "B", "O", "0", "1"\n]\n',
        b"character\nA\nB\nO\n0\n1\n",
    ],
)
def test_alphabet_files_as_users_save_them(tmp_path, content):
    (path := tmp_path / "keys.txt").write_bytes(content)
    assert characters_by_class(stated_alphabet(path, {}, "m"), 6, "first") == ["", *ALPHABET]


def test_blank_and_space_may_be_left_out_of_an_alphabet(tmp_path):
    for entries in "AB", ["blank", *"AB"]:
        assert characters_by_class(entries, 4, "first", may_lack_space=True) == ["", *"AB "]
    assert characters_by_class("AB-", 3, "last") == ["A", "B", ""]
    assert characters_by_class("AB-", 4, "last") == ["A", "B", "-", ""]
    (path := tmp_path / "keys.csv").write_text('A\n","\n""""\n \n')
    assert stated_alphabet(path, {}, "m") == ["A", ",", '"', " "]
    with pytest.raises(cotenant.UsageError, match="It needs 2"):
        characters_by_class("AB-", 3, "first")
    path.write_text("A\nB\n  \t\n")
    assert stated_alphabet(path, {}, "m") == ["A", "B"]
    path.write_text("A\n\nB\n")
    with pytest.raises(cotenant.UsageError, match=r"Line 2 .* is empty"):
        stated_alphabet(path, {}, "m")
    path.write_text("0,A\n1,B\n")
    with pytest.raises(cotenant.UsageError, match=r"Line 1 .* more than a character"):
        stated_alphabet(path, {}, "m")


def test_an_alphabet_that_lost_a_character_is_refused(tmp_path, reader):
    model = onnx.compose.add_prefix(onnx.load(reader), "own/")
    onnx.save(model, tmp_path / "own.onnx")
    with pytest.raises(cotenant.UsageError, match=r"It needs 5\. If the last character is a space"):
        read(cotenant.Text(tmp_path / "own.onnx", alphabet=list(ALPHABET[1:])), plate("B"))


def test_ranges_of_characters():
    by_class = ["", *"ABD-09x"]
    assert allowed_classes(by_class, "A-D9") == [0, 1, 2, 3, 6]
    assert allowed_classes(by_class, "09-A") == [0, 1, 4, 5, 6]
    with pytest.raises(cotenant.UsageError, match="has no 'E-Z', 'y'"):
        allowed_classes(by_class, "E-Zy")


@given(st.text("AB1", max_size=8), st.randoms(use_true_random=False))
def test_any_path_of_steps_spells_its_text(text, random):
    characters, steps = ["", *"AB1"], [0] * random.randint(0, 2)
    for number in map(characters.index, text):
        steps += [0] * random.randint(steps[-1:] == [number], 2) + [number] * random.randint(1, 3)
    (reading,) = ctc.spelled(np.array([steps], int), np.ones((1, len(steps))), characters)
    assert reading.text == text


def test_what_is_not_known_is_refused(tmp_path, reader, colour, two_boxes):
    bare = write_reader(tmp_path / "bare.onnx", alphabet=None)
    slots = write_onnx(
        tmp_path / "slots.onnx",
        """g (float[N,3,16,64] x) => (float[N,7,6] y) {
            level = ReduceMean<axes=[1,2,3], keepdims=0>(x)
            column = Unsqueeze(level, axes)
            y = Add(column, rows)
        }""",
        axes=np.array([1, 2]),
        rows=np.eye(6, dtype=np.float32)[[1, 2, 2, 3, 4, 4, 5]],
    )
    for stage, message in [
        (cotenant.Text(bare), "does not hold its alphabet.*--text-alphabet"),
        (cotenant.Text(bare, alphabet=list("ABCDEFGHIJKL")), "12 characters, which does not fit"),
        (cotenant.Text(reader, characters="AZ"), "has no 'Z'"),
        (cotenant.Text(colour), "not a CTC reader"),
        (cotenant.Text(slots, alphabet=list(ALPHABET)), "may not be a CTC reader"),
    ]:
        with pytest.raises(cotenant.CotenantError, match=message):
            read(stage, plate("A"))


def test_reader_is_refused_as_a_classifier(tmp_path, reader):
    start = "level = ReduceMean<axes=[1,2,3], keepdims=0>(x) column = Unsqueeze(level, axes)"
    flat = f"""g (float[N,3,16,64] x) => (float[N,42] y) {{
        {start} logits = Mul(column, rows) each = Softmax<axis=2>(logits) y = Flatten(each)
    }}"""
    rows = np.eye(7, 6, dtype=np.float32)
    heads = " ".join(f"y{n} = ReduceMean<axes=[2,3], keepdims=0>(x)" for n in range(7))
    heads = (
        f"g (float[N,3,16,64] x) => ({','.join(f'float[N,3] y{n}' for n in range(7))}) {{{heads}}}"
    )
    for model, message in [
        (reader, "not a classifier.*--text"),
        (write_reader(tmp_path / "crnn.onnx", layout="TNC"), "not a classifier.*--text"),
        (write_onnx(tmp_path / "flat.onnx", flat, axes=np.array([1, 2]), rows=rows), "several"),
        (write_onnx(tmp_path / "heads.onnx", heads), "several answers"),
    ]:
        with pytest.raises(cotenant.ModelError, match=message):
            read(cotenant.Classifier(model), plate("A"))


def test_grey_classifier_of_whole_frames(tmp_path, device):
    text = """g (float[N,8,8,1] x) => (float[N,2] y) {
        level = ReduceMean<axes=[1,2], keepdims=0>(x)
        y = MatMul(level, weights)
    }"""
    model = write_onnx(tmp_path / "grey.onnx", text, weights=np.float32([[1, 2]]))
    stage = cotenant.Features(model, pixel_range=255, mean=[10], std=[2])
    with pipeline_of(stage, device=device) as pipeline:
        results = pipeline([np.full((20, 30, 3), rgb, np.uint8) for rgb in [(200, 100, 50), 30]])
    levels = [result.attributes["features"][0][0] for result in results]
    np.testing.assert_allclose(levels, [(124.2 - 10) / 2, 10], atol=0.01)
    with pytest.raises(cotenant.UsageError, match="range of its pixels"):
        read(cotenant.Classifier(model), plate("A"))


def track(reader, views, **options):
    """The reading at each frame, for a plate whose cells and height in each frame are given."""
    frames, boxes = np.zeros((len(views), 80, 240, 3), np.uint8), []
    for frame, (cells, height, left) in zip(frames, views, strict=True):
        frame[10 : 10 + height, left : left + 4 * height] = plate(cells, height, height // 2)
        boxes.append([[left, 10, left + 4 * height, 10 + height]])
    stage = cotenant.Text(reader, vote=options.pop("vote", True))
    with pipeline_of(Given("plate", boxes.__getitem__), stage, **options) as pipeline:
        return [result.attributes["text"][0]["label"] for result in pipeline.run(iter(frames))]


def test_reading_stops_once_it_is_sure(reader, crops_read):
    views = [("AB01", 24, 20)] * 4 + [("BBBB", 24, 20)] * 36
    assert track(reader, views) == ["AB01"] * 40
    assert len(crops_read) == 4
    assert track(reader, views, vote=False) == ["AB01"] * 4 + ["B"] * 36


def test_larger_views_outvote_smaller_ones_whatever_the_batches(reader, crops_read):
    views = [("ABO1" if side < 24 else "AB01", side, 20) for side in range(16, 50, 2) for _ in "12"]
    views += views[-1:] * 30
    one_by_one = track(reader, views, batch_size=1)
    count = len(crops_read)
    assert (one_by_one[0], one_by_one[-1]) == ("ABO1", "AB01")
    assert count < len(views) / 2
    assert track(reader, views, batch_size=16) == one_by_one
    assert len(crops_read) == 2 * count


def test_plate_at_the_edge_of_the_frame_settles_nothing(reader):
    views = [("--01", 24, 0)] * 20 + [("AB01", 24, left) for left in range(3, 23, 2)]
    readings = track(reader, views)
    assert (readings[0], readings[-1]) == ("01", "AB01")


def test_command_reads_a_folder_of_crops(tmp_path, capsys):
    reader = write_reader(tmp_path / "reader.onnx", alphabet=None)
    (tmp_path / "keys.txt").write_text("\n".join(ALPHABET))
    (folder := tmp_path / "crops").mkdir()
    for number, cells in enumerate(["AB", "0-0", "B1"]):
        Image.fromarray(plate(cells, 24 + number)).save(folder / f"{number}.png")
    flags = f"--detector none --text {reader} --text-alphabet {tmp_path / 'keys.txt'} --device cpu"
    for command in "detect", "track":  # no vote may join one picture's text with another's
        assert main([command, str(folder), *flags.split()]) == 0
        lines = map(json.loads, capsys.readouterr().out.splitlines())
        texts = [
            [each["attributes"]["text"]["label"] for each in line["objects"]] for line in lines
        ]
        assert texts == [["AB"], ["00"], ["B1"]]


def test_real_plates_are_read_as_well_as_by_the_reference(data, device):
    with (data / "plates/readings.tsv").open(encoding="utf-8") as file:
        truths = {row["file"]: row["reading"] for row in csv.DictReader(file, delimiter="\t")}
    stages = [cotenant.Text(data / "models/ppocrv4_rec.onnx")]
    options = {"stages": stages, "tracker": None, "device": device, "backend": "onnxruntime"}
    for start, detector, least in ("cn", None, 50), ("eu", data / "models/plate_yolo26.onnx", 21):
        names = [name for name in truths if name.startswith(start)]
        with cotenant.Pipeline(detector, None, **options) as pipeline:
            results = pipeline([data / "plates" / name for name in names])
        bests = [
            result.attributes["text"][0]["label"] if result.labels else "" for result in results
        ]
        pairs = zip(names, bests, strict=True)
        assert sum(truths[name] == re.sub(r"\W", "", best) for name, best in pairs) >= least


def test_real_reader_is_refused_as_a_classifier(data):
    with pytest.raises(cotenant.ModelError, match=r"ppocrv4_rec.onnx .*goes with --text"):
        read(cotenant.Classifier(data / "models/ppocrv4_rec.onnx"), plate("A"))


def test_a_reader_that_scales_its_own_pixels_gets_bytes(data, tmp_path):
    before = "shrunk = Div(x, half) fed = Sub(shrunk, one)"
    source = data / "models/ppocrv4_rec.onnx"
    model = edited(source, tmp_path / "a.onnx", before=before, half=127.5, one=1.0)
    with pipeline_of(cotenant.Text(model), tracker=None) as pipeline:
        (reading,) = pipeline(data / "plates/cn_000.jpg").attributes["text"]
    assert reading["label"].endswith("L3N67")


def test_whole_frames_pass_through_refining(reader):
    with pipeline_of(cotenant.Text(reader), refine_tracks=True) as pipeline:
        (result,) = pipeline.run([plate("AB")])
    assert result.attributes["text"][0]["label"] == "AB"
