"""What waits and what is shed, on a simulated clock."""

import collections
import heapq
import math

import av
import pytest
from hypothesis import given, strategies as st
from support.clips import scene, write_clip

from cotenant.data.rate_limit import RateLimit
from cotenant.sources.network.disposable import disposal_test, is_disposable_h264
from cotenant.sources.network.messages import Packet
from cotenant.sources.network.shedding import TAKE, Shedder, Strain, Verdict

RATE = 30
NETWORKS = {  # when the frame that was filmed at each time arrives
    "steady": lambda seconds: seconds,
    "stalling": lambda seconds: max(seconds, seconds // 4 * 4 + 1),
    "segments": lambda seconds: max(seconds // 6 * 6 + 6, 18),
}


class Camera:
    def __init__(self, arrival_of, seconds, max_fps=None, *, is_recorded=False):
        self.shedder = Shedder(RateLimit(max_fps), RATE, is_patient=True, is_recorded=is_recorded)
        self.packets = collections.deque(
            Packet(b"x", n, 1 / RATE, arrival_of(n / RATE), n % RATE == 0, is_disposable=False)
            for n in range(RATE * seconds)
        )
        self.met, self.waiting, self.decoded = None, 0, 0
        self.delays, self.shed = {}, collections.defaultdict(list)  # of frames, by their numbers

    def verdict(self, now):
        packet = self.packets[0]
        if packet is not self.met:
            self.shedder.meet(packet, packet.stamp / RATE, now)
            self.met = packet
        is_newest = len(self.packets) == 1 or self.packets[1].arrived_at > now
        verdict = self.shedder.judge(packet, now, has_room=self.waiting < 4, is_newest=is_newest)
        if verdict:
            self.packets.popleft()
            self.decoded += verdict.is_decoded
            if verdict == TAKE:
                self.waiting += 1
                self.delays[packet.stamp] = now - packet.arrived_at
            else:
                self.shed[verdict.shed_for].append(packet.stamp)
        return verdict


def simulate(cameras, model_rate=math.inf, decoder_rate=math.inf, pause_seconds=0):
    """The cameras take turns at one decoder. The model pauses once, at its thousandth frame."""
    now, free_at, taken, leaving = 0.0, 0.0, 0, []
    while any(camera.packets for camera in cameras):
        started_at = now
        for number, camera in enumerate(cameras):
            while leaving and leaving[0][0] <= now:
                cameras[heapq.heappop(leaving)[1]].waiting -= 1
            while camera.packets and camera.packets[0].arrived_at <= now:
                if not (verdict := camera.verdict(now)):
                    break
                if verdict == TAKE:
                    heapq.heappush(leaving, (free_at := max(free_at, now), number))
                    taken += 1
                    free_at += 1 / model_rate + pause_seconds * (taken == 1000)
                if verdict.is_decoded and decoder_rate < math.inf:
                    now += 1 / decoder_rate
                    break
        now += 0.005 * (now == started_at)
    return cameras


def alone(network="steady", seconds=80, max_fps=None, is_recorded=False, **rates):
    camera = Camera(NETWORKS[network], seconds, max_fps, is_recorded=is_recorded)
    return simulate([camera], **rates)[0]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("rate", [32, 100])
def test_a_pipeline_that_keeps_up_loses_nothing(network, rate):
    assert not alone(network, model_rate=rate, decoder_rate=200, pause_seconds=1.5).shed


@pytest.mark.parametrize("network", NETWORKS)
def test_losses_end_once_a_long_pause_is_over(network):
    shed = alone(network, model_rate=100, pause_seconds=10).shed
    assert list(shed) == ["pipeline"]
    assert 200 < len(shed["pipeline"]) < 400


@pytest.mark.parametrize(
    ("network", "burst_seconds"), [("steady", 0), ("stalling", 1), ("segments", 6)]
)
@pytest.mark.parametrize("rate", [5, 20, 28])
def test_a_slow_pipeline_stays_busy_and_near_the_present(network, burst_seconds, rate):
    camera = alone(network, model_rate=rate)
    assert max(list(camera.delays.values())[-20 * rate :]) < 1.2 * burst_seconds + 0.1
    assert len(camera.delays) > 0.7 * rate * 80
    assert list(camera.shed) == ["pipeline"]


def test_a_very_slow_pipeline_is_spared_most_of_the_decoding():
    camera = alone(model_rate=0.25)
    assert len(camera.delays) >= 0.25 * 80
    assert camera.decoded < 0.5 * RATE * 80


@pytest.mark.parametrize("spread_seconds", [0, 1], ids=["in step", "out of step"])
@pytest.mark.parametrize("load", [1.2, 1.7, 4])
def test_an_overloaded_decoder_stays_busy_and_serves_all_alike(load, spread_seconds):
    delays = [spread_seconds * number / 8 for number in range(8)]
    cameras = [Camera(lambda seconds, delay=delay: seconds + delay, 30) for delay in delays]
    simulate(cameras, decoder_rate=(rate := 8 * RATE / load))
    settled = [[d for n, d in each.delays.items() if n >= 20 * RATE] for each in cameras]
    counts = list(map(len, settled))
    assert sum(counts) > 0.9 * rate * 10
    assert min(counts) > 0.75 * sum(counts) / 8
    assert max(map(max, settled)) <= 0.35 + 1e-6
    assert all(list(each.shed) == ["decoder"] for each in cameras)


def test_the_full_rate_returns_with_the_next_key_frame():
    cameras = [Camera(NETWORKS["steady"], 30 if number < 2 else 20) for number in range(8)]
    simulate(cameras, decoder_rate=120)
    assert all(18 * RATE < max(each.shed["decoder"]) < 21 * RATE for each in cameras[:2])


def verdict_on_key_frame(strain, arrived_at, now, resumed_at=0.0):
    shedder = Shedder(RateLimit(None), RATE, is_patient=True, is_recorded=False, strain=strain)
    packet = Packet(b"x", 0, 1 / RATE, arrived_at, is_keyframe=True, is_disposable=False)
    shedder.meet(packet, 0, now, resumed_at)
    return shedder.judge(packet, now, has_room=True, is_newest=True)


def test_a_skip_makes_all_the_cameras_of_that_decoder_strict_for_a_while():
    shared, skip = Strain(), Verdict(is_decoded=False, shed_for="decoder")
    assert verdict_on_key_frame(shared, 97.1, 100) == TAKE
    assert verdict_on_key_frame(shared, 96.9, 100) == skip
    assert verdict_on_key_frame(None, 100, 101) == TAKE  # it has a decoder of its own
    assert verdict_on_key_frame(shared, 108.8, 109) == TAKE
    assert verdict_on_key_frame(shared, 108.7, 109) == skip
    assert verdict_on_key_frame(shared, 118, 118.9) == skip  # each skip begins the 10 s again
    assert verdict_on_key_frame(shared, 128, 129) == TAKE


def test_time_for_which_the_process_stood_still_is_not_the_decoders_fault():
    assert verdict_on_key_frame(None, 90, 100, resumed_at=99.9) == TAKE
    assert verdict_on_key_frame(None, 90, 100).shed_for == "decoder"


@pytest.mark.parametrize(("max_fps", "decoded"), [(10, 600), (1, 49), (0.5, 49)])
def test_max_fps_decodes_key_frames_alone_if_they_suffice(max_fps, decoded):
    camera = alone(seconds=20, max_fps=max_fps)
    assert list(camera.delays) == list(range(0, 600, round(RATE / max_fps)))
    assert (camera.decoded, list(camera.shed)) == (decoded, ["max_fps"])
    assert alone(seconds=20, max_fps=max_fps, is_recorded=True).decoded == 600


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
def test_the_other_frames_are_the_same_without_the_disposable_ones(tmp_path, name):
    path = write_clip(tmp_path / name, [scene(n) for n in range(30)], bf="3", b_strategy="0")

    def decoded(*, leaves_out):
        with av.open(str(path)) as container:
            is_disposable = disposal_test(container.streams.video[0].codec_context)
            return {
                frame.pts: frame.to_ndarray().tobytes()
                for packet in container.demux(video=0)
                if not (leaves_out and packet.size and is_disposable(bytes(packet)))
                for frame in packet.decode()
            }

    every, some = decoded(leaves_out=False), decoded(leaves_out=True)
    assert 5 < len(some) < 25
    assert some.items() <= every.items()


@given(st.integers(0, 4), st.binary(max_size=40))
def test_any_bytes_can_be_judged(length_bytes, content):
    assert is_disposable_h264(length_bytes, content) in (True, False)
