"""The records that compiled code works on. Lengths are in pixels, and times in seconds."""

from typing import Any

import numpy as np

Array = Any
Record = Any  # one element of a structured array; compiled code reads its fields as attributes

X, Y, WIDTH, HEIGHT = range(4)
TENTATIVE, TRACKED, LOST, DEAD = 1, 2, 4, 8  # bits, so that a stage can name several
UNMATCHED = -1
REMEMBERED_BOXES = 4
ORIGIN, STRIDE_START = range(2)  # the marks of a track

# The filter of one coordinate of a box.
AXIS = np.dtype(
    [
        ("value", "f8"),
        ("rate", "f8"),
        ("variance", "f8"),
        ("covariance", "f8"),
        ("rate_variance", "f8"),
        ("precision", "f8"),  # 1 over the variance of the detection that is expected next
        ("lag", "f8"),  # the recent mean error, in standard deviations
    ]
)

TRACK = np.dtype(
    [
        ("axes", AXIS, 4),
        ("axes_when_seen", AXIS, 4),
        ("seen", "f8", (REMEMBERED_BOXES, 4)),  # the latest detected boxes, newest first
        ("marks", "f8", (2, 4)),  # older detected boxes, to measure its motion from
        ("stride_rate", "f8", 4),  # over the last stride, in box sizes a second
        ("stride_seconds", "f8"),  # since the present stride began
        ("strides", "i8"),  # since the last miss
        ("streak", "i8"),  # hits since the last miss
        ("score", "f8"),  # the recent mean
        ("vagueness", "f8"),  # the log of the prediction's volume over a usual detection's
        ("evidence", "f8"),  # that this is a real object
        ("unseen_seconds", "f8"),
        ("id", "i8"),
        ("kind", "i8"),
        ("class_id", "i8"),  # the one that most of its detections had
        ("class_lead", "i8"),  # by how many votes
        ("state", "i8"),
        ("hits", "i8"),
        ("misses", "i8"),  # frames since the last hit
        ("looks", "i8"),  # embeddings remembered so far
        ("detection", "i8"),  # matched in this frame
    ]
)

DETECTION = np.dtype(
    [
        ("box", "f8", 4),  # centre and size
        ("score", "f8"),
        ("scaled_score", "f8"),  # before any discount for a boastful detector
        ("start_score", "f8"),  # the one that decides whether it begins a track
        ("doubt", "f8"),  # its variance over that of a good detection
        ("cover", "f8"),  # the largest part of it that a better detection overlaps
        ("is_duplicate", "i8"),  # whether a better detection may well be of the same object
        ("inverse_norm", "f8"),  # of its embedding; 0 if it has none
        ("class_id", "i8"),
        ("kind", "i8"),  # shared by the classes that may be taken for each other
        ("row", "i8"),  # of the caller's arrays
        ("track", "i8"),  # matched in this frame
    ]
)

AVERAGE = np.dtype([("count", "i8"), ("mean", "f8"), ("variance", "f8")])

# What a tracker knows beyond its tracks.
SCENE = np.dtype(
    [
        ("slots", "i8"),  # no living track lies past this many
        ("next_id", "i8"),
        ("frames", "i8"),
        ("seconds", "f8"),  # from the frame before to the latest
        ("frame_size", "f8", 2),  # 0 until it is told
        ("top_score", AVERAGE),
        ("top_log_odds", AVERAGE),
        ("clutter", AVERAGE),  # the share of boxes that proved false
        ("returns_of_boxes", AVERAGE),  # the share of tracked boxes that found a lost track
        ("returns_of_arrivals", AVERAGE),  # the same among those and the newcomers
        ("return_penalty", "f8"),
        ("jitter", AVERAGE, 4),  # these two are multiples of the usual
        ("wander", AVERAGE, 4),
        ("same_look", AVERAGE),  # the similarity of a detection to its own track
        ("other_look", AVERAGE),  # and to another
        ("shake_variance", "f8", 2),  # of the whole picture's unforeseen shift
        ("pan_rate", "f8", 2),
    ]
)
