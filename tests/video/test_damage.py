"""A damaged recording gives the frames that it has, under their own numbers, and then an error."""

import av
import pytest
from support.recordings import number_in, overwrite, packets_of, read, record, same

import cotenant
from cotenant.device.stream import CPU
from cotenant.sources.opening import reader_for
from cotenant.vision.warp import to_rgb

KINDS = [
    ("a.mp4", "libx264"),
    ("a.mp4", "libx265"),
    ("a.mkv", "libx264"),
    ("a.ts", "libx264"),
    ("a.flv", "libx264"),
    ("a.avi", "libx264"),
    ("a.avi", "mpeg4"),
    ("a.wmv", "wmv2"),
]
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}


@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
@pytest.mark.parametrize("positions", [(11, 12, 15), (0,), (29,)])
def test_ruined_packets_keep_their_numbers(device, tmp_path, positions, byte):
    path = record(tmp_path / "a.mp4", range(30))
    ruined = [packets_of(path)[position] for position in positions]
    for start, size, _ in ruined:
        overwrite(path, start, size, byte)
    shown, error = read(path, device)
    assert "a.mp4 is damaged" in error
    assert not shown.keys() & {number for _, _, number in ruined}
    whole = set(range(30)) - {n for n in range(30) if n // 10 == positions[0] // 10}
    assert shown.items() >= same(whole).items()
    assert max(shown) <= 29


@pytest.mark.parametrize(
    ("name", "codec", "position"),
    [
        ("a.mp4", "libsvtav1", 10),
        ("a.mov", "mpeg2video", 12),
        ("a.mkv", "ffv1", 12),
        ("a.flv", "libx264", 0),
        ("a.flv", "libx264", 1),
        ("a.flv", "flv", 0),
    ],
)
def test_a_zeroed_packet_is_not_passed_over(tmp_path, name, codec, position):
    path = record(tmp_path / name, range(30), codec)
    with av.open(path) as container:
        packet = list(container.demux(video=0))[position]
    overwrite(path, path.read_bytes().index(bytes(packet), packet.pos), packet.size)
    shown, error = read(path)
    assert "is damaged" in error
    assert shown.items() >= same(range(21, 30)).items()


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_b_frames_that_are_lost_with_the_first_packet_keep_their_numbers(tmp_path, name):
    path = record(tmp_path / name, range(30), "mpeg4", b_frames=2)
    with av.open(path) as container:
        packet = next(container.demux(video=0))
    overwrite(path, path.read_bytes().index(bytes(packet)), packet.size)
    shown, error = read(path)
    assert "frames 0 to 2 are missing" in error
    assert shown.items() >= same(range(20, 30)).items()


def test_any_one_block_of_a_wmv_may_be_lost(tmp_path):
    path = record(tmp_path / "a.wmv", range(30), "wmv2")
    whole, blocks = path.read_bytes(), sorted({at for at, _, n in packets_of(path) if n < 15})
    for start in blocks:
        path.write_bytes(whole)
        overwrite(path, start, 3200)
        shown, error = read(path)
        assert "missing" in error
        assert shown.items() >= same(range(20, 30)).items()


@pytest.mark.parametrize("position", [8, 9, 12])
def test_a_zeroed_packet_of_a_transport_stream_is_no_pause(tmp_path, position):
    path = record(tmp_path / "a.ts", range(30))
    (start, _, _), (end, _, _) = packets_of(path)[position : position + 2]
    overwrite(path, start - 188, end - start + 188)
    shown, error = read(path)
    assert "missing" in error
    assert shown.items() >= same(range(20, 30)).items()


@pytest.mark.parametrize("codec", ["libx264", "flv"])
def test_frames_after_a_cut_in_an_flv_keep_their_numbers(tmp_path, codec):
    path = record(tmp_path / "a.flv", range(40), codec)
    whole, packets = path.read_bytes(), packets_of(path)
    for position in (10, 12):
        start, end = packets[position][0], packets[position + 3][0]
        path.write_bytes(whole[: start - 10] + whole[end - 40 :])  # 30 bytes are left over
        shown, error = read(path)
        assert "missing" in error
        assert shown.items() >= same(range(30, 40)).items()


def test_a_small_cut_in_an_avi_is_reported(tmp_path):
    path = record(tmp_path / "a.avi", range(12), "msmpeg4")
    whole, (start, size, _) = path.read_bytes(), packets_of(path)[5]
    path.write_bytes(whole[: start - 8] + whole[start + size + size % 2 :])
    assert "was cut short" in read(path)[1]


def test_an_avi_that_was_written_to_a_pipe_is_whole(tmp_path):
    path = tmp_path / "a.avi"
    with path.open("wb") as file:
        record(f"pipe:{file.fileno()}", range(12), "mpeg4", format="avi")
    assert read(path) == (same(range(12)), None)


def test_the_error_names_the_frames(tmp_path):
    path = record(tmp_path / "a.mov", range(12), "mpeg4")
    packets = packets_of(path)
    for start, size, _ in (packets[3], packets[6], packets[7]):
        overwrite(path, start, size)
    assert "frames 3 and 6 to 7 are missing" in read(path)[1]
    assert read(path, wanted=range(3)) == (same(range(3)), None)
    assert list(read(path, wanted=range(1, 10, 2))[0]) == [1, 5, 9]


@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
def test_damage_inside_a_picture_is_not_concealed(device, tmp_path, byte):
    path = record(tmp_path / "a.mp4", range(30))
    start, size, _ = packets_of(path)[10]
    overwrite(path, start + size // 4, size // 2, byte)
    shown, error = read(path, device)
    assert list(shown) == list(range(30))
    assert "frame 10 is partly wrong" in error


@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_frames_after_a_hole_keep_their_numbers(device, tmp_path, name, codec):
    path = record(tmp_path / name, codec=codec)
    overwrite(path, path.stat().st_size * 4 // 10, path.stat().st_size // 8)
    shown, error = read(path, device)
    assert "missing" in error
    assert shown.items() >= same([*range(15), *range(45, 60)]).items()


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mkv", "libx264", {}),
        ("a.wmv", "wmv2", {}),
        ("a.flv", "libx264", {}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mp4", "libx264", FRAGMENTED),
    ],
)
def test_a_file_that_lacks_only_its_last_frames(device, tmp_path, name, codec, options):
    path = record(tmp_path / name, range(30), codec, **options)
    start, size, _ = packets_of(path)[-2]
    path.write_bytes(path.read_bytes()[: start + size // 2])
    shown, error = read(path, device)
    assert "cut short" in error
    assert shown.items() >= same(range(20)).items()


def test_a_ruined_fragment_is_reported(tmp_path):
    path = record(tmp_path / "a.mp4", range(30), **FRAGMENTED)
    overwrite(path, path.read_bytes().rindex(b"moof") - 4, 200)
    shown, error = read(path)
    assert shown == same(range(20))
    assert "damaged from byte" in error


@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_a_variable_rate_is_no_damage(device, tmp_path, name, codec):
    numbers = [*range(20), *range(70, 80), *range(81, 120, 3), 200]
    assert read(record(tmp_path / name, numbers, codec), device) == (dict(enumerate(numbers)), None)


@pytest.mark.parametrize("later", [range(25), range(200, 225)])
def test_joined_streams_are_no_damage(device, tmp_path, later):
    parts = record(tmp_path / "a.ts", range(5, 28)), record(tmp_path / "b.ts", later)
    (tmp_path / "joined.ts").write_bytes(b"".join(each.read_bytes() for each in parts))
    assert read(tmp_path / "joined.ts", device) == (dict(enumerate([*range(5, 28), *later])), None)


def test_a_capture_may_begin_between_key_frames(device, tmp_path):
    path = record(tmp_path / "a.ts", range(30))
    content, packets = path.read_bytes(), packets_of(path)
    path.write_bytes(content[: packets[0][0]] + content[packets[4][0] :])
    assert read(path, device) == (dict(enumerate(range(10, 30))), None)


def test_an_edit_list_is_no_damage(device, tmp_path):
    whole, trimmed = record(tmp_path / "a.mp4", range(30)), tmp_path / "b.mp4"
    with av.open(whole) as source, av.open(trimmed, "w") as target:
        video = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda each: each.size, source.demux()):
            hidden = round(4 / 25 / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - hidden, packet.dts - hidden, video
            target.mux(packet)
    assert read(trimmed, device) == (dict(enumerate(range(4, 30))), None)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.h264", "joined.ts"])
def test_a_picture_that_is_read_again_is_that_frames(tmp_path, name):
    path = record(tmp_path / name, range(20))
    if name == "joined.ts":  # with the same stamps twice, on other pictures
        later = record(tmp_path / "b.ts", range(20), pictures_from=100)
        path.write_bytes(path.read_bytes() + later.read_bytes())
    reader, stream = reader_for(path), CPU.stream()
    reader.probe()
    frames = list(reader.read(stream))
    for frame in [*frames, frames[7], frames[3]]:
        again = reader.read_again(frame.index, frame.time_seconds)
        assert number_in(to_rgb(stream, again)) == number_in(to_rgb(stream, frame.picture))


def test_no_picture_comes_from_a_file_that_was_replaced(tmp_path):
    reader = reader_for(record(tmp_path / "a.mp4", range(5)))
    reader.probe()
    record(tmp_path / "a.mp4", range(9), pictures_from=100)
    with pytest.raises(cotenant.SourceError, match="the file has changed"):
        reader.read_again(2, 0.08)


@pytest.mark.parametrize(("name", "options"), [("a.flv", {}), ("a.mkv", {"live": "1"})])
def test_a_cut_that_leaves_only_whole_packets_is_seen(tmp_path, name, options):
    path = record(tmp_path / name, **options)
    assert read(path) == (same(range(60)), None)
    path.write_bytes(path.read_bytes()[: packets_of(path)[35][0]])
    assert "cut short" in read(path)[1]
