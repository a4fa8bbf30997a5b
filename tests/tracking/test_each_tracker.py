"""What sets the trackers apart."""

import numpy as np
import pytest
from support.scenes import box, crowd, ids_by_row

from cotenant import Tracker


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [("default", 1), ("bytetrack", 1), ("botsort", 1), ("deepsort", 0), ("ocsort", 0)],
)
def test_a_low_score_continues_a_track_but_begins_none(name, is_kept):
    tracker = Tracker(name)
    tracker.update([box(0)], [0.9])
    for _ in range(10):
        tracks = tracker.update([box(0), box(300)], [0.25, 0.25])
        assert ids_by_row(tracks) == ({0: 1} if is_kept else {})


@pytest.mark.parametrize(("name", "ids"), [("ocsort", [1]), ("bytetrack", [])])
def test_ocsort_finds_an_object_that_stopped_while_hidden(name, ids):
    tracker = Tracker(name)
    for frame in range(30):
        tracker.update([box(5 * frame)], [0.9])
    for _ in range(20):
        tracker.update([], [])
    assert tracker.update([box(5 * 29)], [0.9]).track_ids.tolist() == ids


@pytest.mark.parametrize("name", ["default", "deepsort", "botsort"])
def test_appearance_tells_two_who_swapped_places_while_hidden(name):
    tracker, random = Tracker(name), np.random.default_rng(0)
    pair = np.array([box(0), box(10)])

    def looks():
        return 50 * (np.eye(2, 16) + random.normal(0, 0.03, (2, 16)))

    for _ in range(30):
        tracker.update(pair, [0.9, 0.9], embeddings=looks())
    for _ in range(15):
        tracker.update([], [])
    tracks = tracker.update([box(8), box(2)], [0.9, 0.9], embeddings=looks())
    assert ids_by_row(tracks) == {0: 1, 1: 2}


@pytest.mark.parametrize(("look_noise", "is_found"), [(0.3, True), (100, False)])
def test_the_default_finds_a_long_lost_track_only_if_appearance_is_telling(look_noise, is_found):
    tracker = Tracker()
    for index, frame in enumerate(crowd(4, 170, look_noise=look_noise)):
        is_hidden = 60 <= index < 160
        tracks = tracker.update(*(column[: 3 if is_hidden else 4] for column in frame))
    assert ids_by_row(tracks) == {0: 1, 1: 2, 2: 3, 3: 4 if is_found else 5}


def test_the_default_carries_a_hidden_track_along_with_a_pan_that_the_others_show():
    tracker, pan = Tracker(), 0.0
    for index, (boxes, scores, *_) in enumerate(crowd(12, 60)):
        pan += min(max(index - 20, 0), 12)
        shown = 11 if 20 <= index < 59 else 12
        tracks = tracker.update(boxes[:shown] + np.array([pan, 0, pan, 0]), scores[:shown])
    assert tracks.track_ids.tolist() == list(range(1, 13))


@pytest.mark.parametrize("velocity", [(25, 0), (0, 25), (-18, 18)])
def test_the_default_keeps_up_with_a_vehicle_that_pulls_away_in_any_direction(velocity):
    tracker, corner = Tracker(), np.zeros(2)
    for frame in range(90):
        corner += np.array(velocity) * np.clip(frame / 30 - 1, 0, 1)
        detected = [box(*corner, 100, 80)]
        tracks = tracker.update(detected, [0.9])
        assert tracks.track_ids.tolist() == [1]
        np.testing.assert_allclose(tracks.boxes, detected, atol=12)


def test_the_default_begins_no_track_on_a_duplicate_box():
    tracker = Tracker()
    for _ in range(10):
        assert ids_by_row(tracker.update([box(1), box(0)], [0.8, 0.9])) == {1: 1}


@pytest.mark.parametrize(("top_score", "count"), [(0.6, 2), (1.0, 1)])
def test_the_default_judges_a_score_by_the_detector_s_best(top_score, count):
    assert len(Tracker().update([box(0), box(300)], [top_score, 0.5])) == count


@pytest.mark.parametrize(("speed", "score", "count"), [(0, 0.6, 1), (2, 0.6, 2), (0, 0.7, 2)])
def test_the_default_confirms_a_weak_box_only_once_it_moves(speed, score, count):
    tracker = Tracker()
    for frame in range(30):
        tracks = tracker.update([box(0), box(300 + speed * frame)], [0.9, score])
    assert len(tracks) == count


@pytest.mark.parametrize(("has_clutter", "count"), [(False, 2), (True, 1)])
def test_the_default_discounts_the_scores_of_a_detector_whose_false_boxes_score_high(
    has_clutter, count
):
    tracker, random = Tracker(), np.random.default_rng(0)
    for _ in range(40):
        boxes = [box(0), box(*random.uniform(1e3, 1e5, 2))][: 1 + has_clutter]
        tracker.update(boxes, [0.9999, 0.7][: len(boxes)])
    for _ in range(10):
        tracks = tracker.update([box(0), box(300)], [0.9999, 0.85])
    assert len(tracks) == count


@pytest.mark.parametrize(("sway", "is_found"), [(0, False), (40, True)])
def test_the_default_looks_farther_for_a_lost_track_where_objects_wander(sway, is_found):
    tracker = Tracker(frame_rate=20)
    for frame in range(200):
        dancer = box(1000 + sway * np.sin(frame / 5))
        tracker.update([dancer, box(0)][: 2 if frame < 190 else 1], [0.9] * (1 + (frame < 190)))
    tracks = tracker.update([dancer, box(70)], [0.9, 0.9])
    assert (2 in tracks.track_ids) == is_found


def test_the_default_tells_two_who_overlap_by_where_they_stand():
    tracker = Tracker()
    for _ in range(30):
        tracker.update([box(0, 100, 40, 100), box(12, 100, 40, 112)], [0.9, 0.9])
    # The nearer one stoops, and the farther one stretches.
    tracks = tracker.update([box(6, 89, 40, 111), box(6, 110, 40, 102)], [0.9, 0.9])
    assert ids_by_row(tracks) == {0: 1, 1: 2}


@pytest.mark.parametrize(
    ("inner", "score", "count"),
    [
        (box(20, 150, 40, 100), 0.9, 2),
        (box(20, 150, 40, 100), 0.8, 1),
        (box(1, 100, 100, 250), 0.9, 1),
    ],
    ids=["a child before an adult", "a part", "a duplicate"],
)
def test_the_default_begins_a_track_within_another_box_only_on_a_sure_one(inner, score, count):
    tracker = Tracker()
    for _ in range(10):
        tracks = tracker.update([box(0, 100, 100, 250), inner], [0.9, score])
    assert len(tracks) == count


@pytest.mark.parametrize(
    ("passers_are_missed", "hidden_frames", "offset", "is_found"),
    [(True, 20, 50, True), (False, 20, 50, False), (False, 20, 0, True), (False, 2, 20, True)],
)
def test_the_default_asks_more_of_a_lost_track_where_none_come_back(
    passers_are_missed, hidden_frames, offset, is_found
):
    tracker = Tracker()
    for passer in range(60):
        for frame in range(60):
            is_missed = passers_are_missed and frame == 30
            boxes = [] if is_missed else [box(3 * frame, 300 * (passer % 7))]
            tracks = tracker.update(boxes, [0.9] * len(boxes))
    for _ in range(hidden_frames):
        tracker.update([], [])
    back = tracker.update([box(3 * (60 + hidden_frames) + offset, 300 * (59 % 7))], [0.9])
    assert (back.track_ids.tolist() == tracks.track_ids.tolist()) == is_found


def test_the_default_keeps_close_to_a_box_whose_score_is_discounted():
    tracker, random = Tracker(), np.random.default_rng(0)
    for _ in range(40):
        tracker.update([box(0), box(300), box(*random.uniform(1e3, 1e5, 2))], [0.9999, 0.9999, 0.7])
    tracks = tracker.update([box(0), box(306)], [0.9999, 0.9])
    np.testing.assert_allclose(tracks.boxes[1], box(306), atol=1)
