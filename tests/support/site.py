"""A site whose receivers go down while its cameras come and go. A test and a benchmark run it."""

import contextlib
import itertools
import json
import time
from types import SimpleNamespace

import cotenant
from support.receivers import Broker, WebhookReceiver
from support.servers import RtspCamera, wait_until
from support.service import LINE, served
from support.squares import square_pipeline

RATE = 20


def run_through_outage(folder, seconds):
    """The events that were raised and that arrived, and the steady cameras' frames."""
    with contextlib.ExitStack() as stack:
        camera = stack.enter_context(RtspCamera(folder, rate=RATE))
        broker, first = stack.enter_context(Broker(folder)), stack.enter_context(WebhookReceiver())
        messages = stack.enter_context(broker.subscription())
        pipeline = stack.enter_context(square_pipeline(folder))
        settings = {"url": camera.url, "lines": {"middle": LINE}}  # crossed once a second
        steady = [cotenant.Source(name=name, **settings) for name in ("front", "back")]
        targets = [folder / "events.jsonl", f"{broker.url}/site/{{source}}", first.url]

        def has_crossed(line):
            return any(e.details.get("line") == line for r in seen.of("side") for e in r.events)

        with served(pipeline, *steady, events=targets, clips=folder / "clips") as client:
            seen = client.seen
            wait_until(lambda: messages and first.accepted)
            broker.kill()
            first.server_close()
            down_at = time.monotonic()
            assert client.add(name="side", **settings)[0] == 201
            wait_until(lambda: has_crossed("middle"))
            # A new rate connects the camera anew, which new lines alone would not.
            assert client.change("side", lines={"moved": LINE}, max_fps=RATE / 2)[0] == 200
            wait_until(lambda: has_crossed("moved"))
            assert client.remove("side")[0] == 204
            time.sleep(max(down_at + seconds - time.monotonic(), 0))
            health, down_seconds = client.get("/health"), time.monotonic() - down_at
            broker.start()
            second = stack.enter_context(WebhookReceiver(port=first.server_port))
            wait_until(lambda: client.get("/health")["status"] == "ok")
        raised = list(map(json.loads, (folder / "events.jsonl").read_text().splitlines()))
        wait_until(lambda: len({each["event_id"] for _, each in messages}) >= len(raised))
    # By the camera's stamps, since frame numbers would not show what a reconnect had missed.
    times = [[each.time_seconds for each in seen.of(source.name)] for source in steady]
    steps = [round((b - a) * RATE) for each in times for a, b in itertools.pairwise(each)]
    return SimpleNamespace(
        down_seconds=down_seconds,
        health=health,
        raised=raised,
        by_mqtt=_without_repeats(each for _, each in messages),
        by_webhook=_without_repeats(first.accepted + second.accepted),
        frame_count=sum(map(len, times)),
        lost_frame_count=sum(step - 1 for step in steps if step),
    )


def _without_repeats(events):
    return list({each["event_id"]: each for each in events}.values())
