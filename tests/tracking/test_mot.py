import numpy as np
import pytest
from hypothesis import given, strategies as st

import cotenant
from cotenant.errors import SourceError
from cotenant.tracking import mot

ROWS = ["1,-1,10,20,30,40,0.5", "1,-1,5,6,7.5,8,0.5", "1,-1,1,1,1,1,0.75", "3,-1,-2,0,4,4,0.25"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("mot") / "det.txt"


@given(
    rows=st.permutations([*ROWS, "", "  "]),
    separator=st.sampled_from([",", ", ", " ", "   ", "\t", ";"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", ",\n", " \n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_file_reads_the_same_however_it_was_saved(file, rows, separator, ending, encoding):
    file.write_bytes(ending.join(rows).replace(",", separator).encode(encoding))
    detections = mot.read_detections(file)
    assert detections.frame_count == 3
    boxes, scores = detections.at(0)
    assert boxes.tolist() == [[1, 1, 2, 2], [5, 6, 12.5, 14], [10, 20, 40, 60]]
    assert scores.tolist() == [0.75, 0.5, 0.5]
    assert [len(detections.at(frame)[0]) for frame in range(1, 4)] == [0, 1, 0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("frame,id,x,y,w,h,score", "'frame' is not a number"),
        ("1,-1,,1,1,1,1", "'' is not a number"),
        ("1,-1,1,1", "only 4 values"),
        ("1,-1,1,1,1,1", "earlier rows have 7"),
        ("0,-1,1,1,1,1,1", "whole numbers from 1"),
        ("1.5,-1,1,1,1,1,1", "whole numbers from 1"),
        ("10000001,-1,1,1,1,1,1", "to 10,000,000"),
        ("1,-1,nan,1,1,1,1", "out of range"),
        ("1,-1,1,1,-1,1,1", "negative"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(file, row, message):
    file.write_text(f"{ROWS[0]}\n\n{row}\n{ROWS[0]}")
    with pytest.raises(SourceError, match=f"det.txt, line 3: .*{message}"):
        mot.read_detections(file)


@pytest.mark.parametrize(
    "text",
    [
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n2,-1,1250,6,7.5,8,0.5,-1,-1,-1",
        "sep=;\nTüren, 2024\n\nBild;Nr;Links;Oben;Breite;Höhe;Wert\n2;-1;1.250;6;7,5;8;0,5\n;;;",
        '"2","-1","1250","6","7,5","8","0,5"',
        '2,-1,"1,250.00",6,7.5,8,0.5',
        ",frame,label,score,x1,y1,x2,y2\n0,2,person,0.5,1250,6,1257.5,14",
        "Frame,Id,X,Y,W,H,Score,Remarks\n2,-1,1250,6,7.5,8,0.5,checked",
        "z,y,x,conf,height,width,top,left,id,frame\n-1,-1,-1,0.5,8,7.5,6,1250,-1,2",
        "frame,id,X,Y,w,h,score,bbox_x,bbox_y,cx,cy\n2,-1,3,4,7.5,8,0.5,1250,6,1253.75,10",
        "frame,id,x,y,w,h,conf,x,y,z\n2,-1,1250,6,7.5,8,0.5,-1,-1,-1",
        "0,1,2,3,4,5,6\n2,-1,1250,6,7.5,8,0.5",
        "# frame id left top width height score\n2 -1 1250 6 7.5 8 0.5",
    ],
)
def test_a_spreadsheets_file_gives_the_same_detections(file, text):
    file.write_text(text, "utf-8")
    boxes, scores = mot.read_detections(file).at(1)
    assert (boxes.tolist(), scores.tolist()) == ([[1250, 6, 1257.5, 14]], [0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1;-1;1,250;6;7;8;1", "line 1: it is not clear what the ',' of '1,250' stands for"),
        ("frame,id,cx,cy,w,h\n1,-1,5,5,2,2", "line 1: the header names no column 'left'"),
        ("frame,x1,left,top,w,h\n1,4,5,5,2,2", "line 1: the columns 'x1' and 'left' each name the"),
        ("frame,x,y,w,h,x,y\n1,5,5,2,2,9,9", "the columns 'x' and 'x' each name the left"),
        ("frame,id,x,y,w,h,conf,score\n1,1,5,5,2,2,1,0.5", "'conf' and 'score' each name the"),
        ("Dear all,\nhere they are.", "line 1: 'Dear all' is not a number"),
        ("3,-1,1,1,1,1\n" * 10_001, "10,001 boxes in frame 3, and the limit is 10,000"),
    ],
    ids=range(7),
)
def test_a_file_that_could_be_misread_is_refused(file, text, message):
    file.write_text(text)
    with pytest.raises(SourceError, match=message):
        mot.read_detections(file)


def test_long_gaps_are_passed_over_only_where_no_output_shows_them(tmp_path):
    def track(gap, *outputs):
        frames = [*range(1, 6), *range(gap, gap + 5)]
        (tmp_path / "det.txt").write_text("".join(f"{n},-1,9,9,20,40,0.7\n" for n in frames))
        with cotenant.Pipeline(None, None, detections=tmp_path / "det.txt") as pipeline:
            run = pipeline.run(out=[tmp_path / name for name in outputs])
            run.wait()
        rows = mot.read_rows(tmp_path / "out.txt")
        rows[rows[:, 0] >= gap, 0] -= gap
        return rows.tolist(), run.summary().frames

    rows, frame_count = track(5_000_000, "out.txt")
    assert {row[1] for row in rows} == {1, 2}
    assert frame_count < 1000
    assert track(2000, "out.txt", "out.jsonl") == (rows, 2004)


def test_a_missing_or_binary_file_is_explained(file):
    with pytest.raises(SourceError, match=r"Cannot read .*absent"):
        mot.read_detections(file.with_name("absent"))
    file.write_bytes(b"\x89PNG\r\n")
    with pytest.raises(SourceError, match="not UTF-8"):
        mot.read_detections(file)


@pytest.mark.parametrize(
    ("text", "scores"), [("", []), ("1,1,0,0,9,9", [1]), ("1,1,0,0,9,9,-1", [1])]
)
def test_absent_scores_are_one(file, text, scores):
    file.write_text(text)
    assert mot.read_detections(file).scores.tolist() == scores


def test_scores_on_another_scale_are_warned_of(file, caplog):
    file.write_text("1,-1,0,0,9,9,87")
    mot.read_detections(file)
    assert "Trackers expect 0 to 1" in caplog.text


def test_rows_are_written_with_frames_from_one_and_sizes():
    boxes, scores = np.float32([[1, 2, 4.5, 8]]), np.float32([0.9])
    row = b"1,7,1.00,2.00,3.50,6.00,0.9000,-1,-1,-1\n"
    assert mot.format_rows(0, np.array([7]), boxes, scores) == row
    assert mot.format_rows(4, None, boxes, scores).startswith(b"5,-1,1.00,")
    assert mot.format_rows(0, None, boxes[:0], scores[:0]) == b""


def test_sequence_info_is_found_beside_the_file_or_one_folder_up(tmp_path):
    ini = tmp_path / "seqinfo.ini"
    ini.write_text("[Sequence]\r\nname=a%\r\nframeRate=12.5\r\nseqLength=9\r\n", "utf-8-sig")
    for path in ("det.txt", "det/det.txt"):
        assert mot.sequence_info(tmp_path / path) == mot.SequenceInfo(12.5, 9, "a%")
    assert mot.sequence_info(tmp_path / "a/b/det.txt") is None
    for text in ("frameRate=30", "[Sequence]\nframeRate=fast", "[Sequence]\nframeRate=0"):
        ini.write_text(text)
        with pytest.raises(SourceError, match=r"seqinfo\.ini.*frameRate above 0"):
            mot.sequence_info(tmp_path / "det.txt")
