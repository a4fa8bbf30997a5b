import collections
import json

import numpy as np
import pytest
from support import plates, run_cotenant
from support.clips import decode, mean_difference, write_clip
from support.grounds import views_of_a_crossing
from support.own import Area, BlackOut, Census, Keeper
from support.servers import HttpCamera, wait_until
from support.service import served
from support.squares import Collector, white_count

import cotenant
from cotenant.cluster.cluster import Cluster


def test_a_killed_workers_file_resumes_with_every_frame_once(nodes, squares, clip):
    frames, ids = collections.defaultdict(list), collections.defaultdict(list)
    with Cluster(**squares) as cluster:
        squares["detector"].unlink()  # so the workers can only have it from us
        run = cluster.run(clip, clip, frames=slice(1, None, 2))
        is_killed = False
        for result in run:
            frames[result.source].append(result.frame_index)
            ids[result.source] += result.track_ids.tolist()
            assert result.time_seconds == pytest.approx(result.frame_index / 25)
            if not is_killed and len(frames) == 2 and len(frames[result.source]) == 30:
                assert [len(node.workers()) for node in nodes] == [1, 1]
                for node in nodes:
                    node.workers()[0].kill()
                is_killed = True
    assert frames == {name: list(range(1, 1000, 2)) for name in (str(clip), f"{clip}#2")}
    assert all(each == sorted(each) for each in ids.values())
    assert max(each[-1] for each in ids.values()) == 2  # the square's track began again
    assert run.summary().frames == 1000
    assert all(list(node.cache.glob("shipped/*/squares.onnx")) for node in nodes)


def test_a_cascade_travels_with_its_alphabets(nodes, tmp_path):
    picture = np.zeros((200, 200, 3), np.uint8)
    picture[140:164, 50:146] = plates.plate("AB-B01")
    clip = write_clip(tmp_path / "car.mp4", [picture] * 8)
    cars = plates.write_plate_detector(tmp_path / "cars.onnx", [0, 0, 100, 100, 0.9])
    finder = plates.write_plate_detector(tmp_path / "plates.onnx", [25, 70, 73, 82, 0.9])
    reader = plates.write_reader(tmp_path / "reader.onnx", alphabet=None)
    (keys := tmp_path / "keys.txt").write_text(plates.ALPHABET)
    stages = [
        cotenant.Detect(finder, classes=["car"]),
        cotenant.Text(reader, alphabet=str(keys), classes=["plate"]),
        cotenant.Text(reader, alphabet=list("./O01"), classes=["plate"], name="signs"),
    ]
    models = {"detector": cotenant.Detector(cars, labels=["car"]), "embedder": None}
    with Cluster(**models, stages=stages, device="cpu", workers=1) as cluster:
        keys.unlink()
        cluster.run(clip, events=[tmp_path / "events.jsonl"]).wait()
    end = json.loads((tmp_path / "events.jsonl").read_text())
    readings = {name: each["label"] for name, each in end["attributes"].items()}
    assert (end["label"], readings) == ("car", {"text": "ABB01", "signs": ".//01"})


def test_counts_outlive_a_killed_worker_and_a_line_can_be_added(nodes, squares, clip):
    everywhere, keeper = [(0, 0), (160, 0), (160, 120), (0, 120)], Keeper()
    source = cotenant.Source(clip, name="a", zones={"all": everywhere})
    with Cluster(**squares) as cluster:
        run = cluster.run(source, out=keeper)
        xs = [next(run).boxes[0, ::2].mean() for _ in range(40)]
        middle = (min(xs) + max(xs)) / 2
        run.change("a", lines={"l": [(middle, 0), (middle, 120)]})
        for _ in range(160):
            next(run)
        for node in nodes:
            node.workers()[0].kill()
        counts = run.wait().counts["a"]
    visits = [(each.type, each.id) for each in keeper.events if each.type != "cross"]
    assert visits == [(kind, n) for n in (1, 2) for kind in ("enter", "exit", "track_end")]
    crossings = collections.Counter(e.id for e in keeper.events if e.type == "cross")
    assert min(crossings[1], crossings[2]) > 3
    assert sum(each["square"] for each in counts["lines"]["l"].values()) == crossings.total()
    assert counts["zones"]["all"]["exited"] == {"square": 2}


def test_a_service_outlives_its_cameras_and_they_keep_their_names(nodes, squares):
    with HttpCamera() as camera, Cluster(**squares) as cluster, served(cluster) as client:
        for _ in range(2):
            assert client.add(url=f"{camera.url}/live.ts", name="door")[1]["name"] == "door"
            wait_until(lambda: client.sources()["door"]["frames"], 120)  # workers start and compile
            client.await_frames("door")
            assert client.change("door", max_fps=10)[0] == 200
            client.await_frames("door")
            assert client.remove("door")[0] == 204
    frames = [each.frame_index for each in client.seen.results]
    assert frames == sorted(set(frames)) == [each.frame_index for each in client.seen.of("door")]


def test_a_users_stages_and_sink_give_what_they_do_in_one_pipeline(nodes, squares, clip):
    def work(kind):
        census, keeper = Census(), Keeper()
        sources = cotenant.Source(clip, name="a", max_fps=12.5), cotenant.Source(clip, name="b")
        with kind(**squares, stages=[Area(), BlackOut(), census], refine_tracks=True) as runner:
            runner.run(*sources, frames=range(40), out=keeper).wait()
        lines = sorted((each.to_dict() for each in keeper.results), key=str)
        return lines, census.tracks, keeper.results[-1]

    lines, tracks, last = work(Cluster)
    assert (lines, tracks) == work(cotenant.Pipeline)[:2]
    assert (len(lines), tracks) == (60, {"a": 1, "b": 1})  # counted here, where all results meet
    assert last.attributes["area"][0] > 0
    x1, y1, x2, y2 = last.boxes[0]
    assert not last.image[round((y1 + y2) / 2), round((x1 + x2) / 2)].any()


def test_what_is_redacted_is_hidden_in_pictures_sent_and_decoded_again(nodes, squares, clip):
    with Cluster(**squares, stages=[cotenant.Redact(["square"], mode="fill", margin=1)]) as cluster:
        results = list(cluster.run(clip, frames=range(10), image_interval_seconds=0.2))
    assert {result.frame.picture is None for result in results} == {True, False}
    assert not any(white_count(result.image) for result in results)


def test_the_command_writes_what_one_pipeline_does(nodes, squares, clip, tmp_path):
    options = "--detector", squares["detector"], "--embedder", "none", "--device", "cpu"
    command = "track", clip, "missing.mp4", clip, "--frames", ":20", "--out", "-", *options
    alone = run_cotenant(*command)
    spread = run_cotenant(*command, "--ray", nodes[0].address, "--out", tmp_path / "{source}.mp4")
    assert (spread.returncode, alone.returncode) == (1, 1)
    assert "no file missing.mp4" in spread.stderr
    assert sorted(spread.stdout.splitlines()) == sorted(alone.stdout.splitlines())
    assert len([json.loads(line) for line in spread.stdout.splitlines()]) == 40
    (_, drawn), (_, plain) = decode(tmp_path / "clip-2.mp4"), decode(clip, wanted=range(20))
    assert mean_difference(drawn[19][2], plain[19][2]) < 15


def test_global_ids_are_those_of_one_pipeline(nodes, tmp_path):
    sources = views_of_a_crossing(tmp_path, 3, frame_count=900)

    def work(kind):
        with kind(detector=None, embedder=None, device="cpu", across_cameras=True) as runner:
            return [result.to_dict() for result in runner.run(*sources)]

    lines = work(Cluster)
    assert lines == work(cotenant.Pipeline)
    assert {each["global_id"] for line in lines for each in line["objects"]} == {1, 2}


def test_a_workers_error_is_raised_as_itself(nodes, squares, clip):
    with (
        Cluster(**squares, classes=["sqare"], workers=1) as cluster,
        pytest.raises(cotenant.UsageError, match="Did you mean 'square'"),
    ):
        list(cluster.run(clip))


def test_cameras_move_when_their_machine_is_lost(nodes, squares, clip):
    """It comes last, since it leaves the cluster with one node."""
    with HttpCamera() as camera, Cluster(**squares) as cluster:
        url = f"{camera.url}/live.ts"
        with Collector(cluster.run(url, url)) as seen:
            names = url, f"{url}#2"
            wait_until(lambda: all(len(seen.of(name)) > 10 for name in names), 120)
            nodes[1].kill()
            wait_until(lambda: seen.run.summary().problems, 120)
            counts = {name: len(seen.of(name)) for name in names}
            wait_until(lambda: all(len(seen.of(n)) > counts[n] + 20 for n in names), 120)
            seen.run.remove(url)
            added = seen.run.add(clip)
            wait_until(lambda: len(seen.of(added)) == 1000, 60)
    for name in names:
        for values in zip(*((r.frame_index, r.time_seconds) for r in seen.of(name)), strict=True):
            assert list(values) == sorted(set(values))
    assert sorted(max(max(r.track_ids, default=0) for r in seen.of(n)) for n in names)[1] >= 2
