from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, strategies as st

import cotenant
from cotenant.sources.network.clock import Clock
from cotenant.sources.opening import reader_for


@given(st.text(st.characters(codec="utf-8", exclude_characters="%/"), min_size=1))
def test_no_password_shows(password):
    source = reader_for(f"rtsp://admin:{password}@cam:554/a")
    assert (source.name, source.short_name) == ("rtsp://cam:554/a", "cam-554-a")
    assert unquote(urlsplit(source.location).password) == password


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("http://cam/v.cgi?user=me&pwd=hunter2&n=1", "http://cam/v.cgi?user=***&pwd=***&n=1"),
        (
            "rtsp://cam/user=me&password=hunter2&channel=1",
            "rtsp://cam/user=***&password=***&channel=1",
        ),
        ("https://hunter2@cam/a?Signature=hunter2", "https://cam/a?Signature=***"),
        (" RTSP://me:hunter2@[::1]:554/a\r\n", "rtsp://[::1]:554/a"),
        ("http://cam/a@b", "http://cam/a@b"),
    ],
)
def test_secrets_are_hidden_wherever_cameras_take_them(url, name):
    source = reader_for(url)
    assert source.name == name
    assert "hunter2" not in source.short_name


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("rstp://me:hunter2@cam/a", "Did you mean 'rtsp'"),
        ("rtsp://me:hunter2/x@cam/a", "%2F"),
        ("rtsp://", "no host"),
        ("rtsp://me:hunter2@/a", "no host"),
        ("rtsp://me:hunter2", "not a number"),
    ],
)
def test_a_url_that_cannot_be_read_is_refused(url, message):
    with pytest.raises(cotenant.UsageError, match=message) as caught:
        reader_for(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("given", [3, "3", "/dev/video3"])
def test_webcams_are_named_by_number_or_path(given):
    source = reader_for(given)
    assert (source.name, source.short_name, source.is_live) == ("/dev/video3", "video3", True)


@given(st.lists(st.tuples(st.none() | st.floats(-1e5, 1e5), st.floats(0, 100)), min_size=2))
def test_time_never_runs_back_whatever_the_stamps(frames):
    clock, now, times = Clock(0), 0, []
    for stamp, wait in frames:
        now += wait
        times.append(clock.seconds(stamp, now))
    assert times == sorted(times)
