"""MQTT and webhooks. test_redis.py has more on the buffer that they share with it."""

import base64
import os
import signal
import time

import pytest
from support.receivers import Broker, WebhookReceiver
from support.servers import free_port, make_certificate, wait_until
from support.sinks import event_batch, outputs_for, write_all
from support.site import run_through_outage

import cotenant
from cotenant.sources.blank import Blank


def frames_of(events):
    return [each["frame"] for each in events]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    return make_certificate(tmp_path_factory.mktemp("tls"), "own", *names)


@pytest.fixture
def receiver():
    with WebhookReceiver() as receiver:
        yield receiver


def test_mqtt_gets_results_and_events_in_order(tmp_path):
    with Broker(tmp_path, password="p@ss#1") as broker, broker.subscription() as messages:
        for target, is_for_events in (broker.url + "/site/{source}", True), (broker.url, False):
            write_all(outputs := outputs_for(target, is_for_events=is_for_events), range(50))
            outputs.close()
        wait_until(lambda: len(messages) == 100)
        with pytest.raises(cotenant.OutputError, match="password is wrong") as caught:
            outputs_for(broker.url.replace("p@ss#1", "hunter2"))
    assert "hunter2" not in str(caught.value)
    assert [topic for topic, _ in messages] == ["site/door"] * 50 + ["cotenant/results"] * 50
    assert frames_of(each for _, each in messages) == [*range(50)] * 2


def test_what_the_broker_discards_fails_the_run(tmp_path):
    with Broker(tmp_path, rules="topic readwrite allowed\n") as broker:
        write_all(outputs := outputs_for(f"{broker.url}/forbidden?wait=1"), range(3))
        with pytest.raises(cotenant.OutputError, match=r"3 events did not reach.*Not authorized"):
            outputs.close()


def test_a_frozen_broker_holds_nothing_up(tmp_path, monkeypatch):
    monkeypatch.setattr("cotenant.outputs.mqtt._SILENCE_SECONDS", 0.5)
    with Broker(tmp_path) as broker, broker.subscription() as messages:
        write_all(outputs := outputs_for(broker.url), range(5))
        wait_until(lambda: len(messages) >= 5)
        os.kill(broker.process.pid, signal.SIGSTOP)
        write_all(outputs, range(5, 60))
        wait_until(lambda: outputs.sinks()[0].problem == "it does not answer")
        os.kill(broker.process.pid, signal.SIGCONT)
        outputs.close()
        wait_until(lambda: messages[-1][1]["frame"] == 59)
    assert list(dict.fromkeys(frames_of(each for _, each in messages))) == list(range(60))


@pytest.mark.parametrize("kind", ["mqtt", "webhook"])
def test_certificates_are_checked(tmp_path, certificate, kind):
    if kind == "mqtt":
        server, mark = Broker(tmp_path, certificate=certificate), "?"
    else:
        server, mark = WebhookReceiver(certificate=certificate), "#"
    with server:
        url = f"{server.url}/events{mark}certificate={certificate}"
        with pytest.raises(cotenant.OutputError, match=r"not trusted.*certificate=FILE"):
            outputs_for(server.url)
        with pytest.raises(cotenant.OutputError, match="Hostname mismatch"):
            outputs_for(url.replace("127.0.0.1", "localhost"))
        if kind == "mqtt":
            with server.subscription() as messages:
                write_all(outputs := outputs_for(url), range(30))
                outputs.close()
                wait_until(lambda: len(messages) == 30)
        else:
            write_all(outputs := outputs_for(url), range(3))
            outputs.close()
            assert frames_of(server.accepted) == [0, 1, 2]


def test_a_webhook_is_tried_again_with_the_same_id(receiver, caplog):
    receiver.replies = [(503, {}), (200, {}), None]
    url = receiver.url.replace("//", "//site:p@ss@") + "/in?wait=true&token=Zx81kq93Lm#buffer=5"
    write_all(outputs := outputs_for(url), range(2))
    wait_until(lambda: len(receiver.accepted) == 2)
    receiver.drop_connections()
    write_all(outputs, [2])
    outputs.close()
    assert frames_of(receiver.accepted) == [0, 1, 2]
    paths, headers, _ = zip(*receiver.requests, strict=True)
    assert set(paths) == {"/in?wait=true&token=Zx81kq93Lm"}
    assert [each["Idempotency-Key"] for each in headers] == ["e-0", "e-0", "e-1", "e-1", "e-2"]
    assert base64.b64decode(headers[0]["Authorization"].split()[1]) == b"site:p@ss"
    assert caplog.text.count("is down") == 1
    assert not any(secret in caplog.text for secret in ("p@ss", "p%40ss", "Zx81"))


def test_a_rejected_event_is_counted_and_holds_up_no_other(receiver):
    receiver.replies = [(200, {}), (422, {})]
    write_all(outputs := outputs_for(receiver.url), range(3))
    with pytest.raises(cotenant.OutputError, match="rejected 1 events: it answered 422"):
        outputs.close()
    assert frames_of(receiver.accepted) == [0, 2]


def test_a_redirect_is_followed_only_within_the_server(receiver):
    with WebhookReceiver() as other:
        away = 307, {"Location": other.url}
        receiver.replies = [(307, {"Location": "/in/"}), (200, {}), *[away] * 50]
        write_all(outputs := outputs_for(f"{receiver.url}/in#wait=1"), range(2))
        with pytest.raises(cotenant.OutputError, match=r"1 events did not reach.*not followed"):
            outputs.close()
    assert [path for path, _, _ in receiver.requests[:2]] == ["/in", "/in/"]
    assert other.requests == []


def test_a_camera_loses_the_oldest_and_the_run_fails():
    port = free_port()
    write_all(outputs := outputs_for(f"http://127.0.0.1:{port}#buffer=3"), [0])
    wait_until(lambda: outputs.sinks()[0].problem)
    write_all(outputs, range(1, 10))
    assert list(outputs.sinks()[0].metrics().values()) == [4, 6]
    with WebhookReceiver(port=port) as receiver, pytest.raises(Exception, match="6 events were"):
        outputs.close()
    assert frames_of(receiver.accepted) == [0, 7, 8, 9]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mqtt://127.0.0.1:{}/site/#", "no \\+ or #"),
        ("mqtt://127.0.0.1:{}/site?bufer=1", "Did you mean 'buffer'"),
        ("http://127.0.0.1:{}/in#certificate=a.pem", "Start the URL with https"),
        ("http://127.0.0.1:{}/in#top", "NAME=VALUE"),
        ("rtsp://127.0.0.1:{}/view", "cannot hold events"),
    ],
)
def test_a_wrong_url_is_explained_before_any_work(url, message):
    with pytest.raises(cotenant.UsageError, match=message):
        outputs_for(url.format(free_port()))


@pytest.mark.parametrize("returns", [False, True])
def test_the_events_of_a_removed_camera_wait_for_as_long_as_the_run_lasts(returns):
    outputs = outputs_for(f"http://127.0.0.1:{(port := free_port())}/{{source}}#wait=1")
    (last := event_batch(0)).ended_sources = {"door": None}
    outputs.write(last)
    if returns:
        outputs.add_source(Blank("door", "door"))
        write_all(outputs, [1])
    else:
        time.sleep(1.6)  # past `wait`, and the try that follows it
    (sink,) = outputs.sinks()
    assert wait_until(lambda: sink.problem) == "Connection refused"
    with WebhookReceiver(port=port) as receiver:
        wait_until(lambda: not sink.waiting_count)
        outputs.write(cotenant.Batch())
        assert len(outputs.sinks()) == returns
        outputs.close()
    assert frames_of(receiver.accepted) == [0, 1][: 1 + returns]


def test_every_event_arrives_though_receivers_go_down_and_cameras_come_and_go(tmp_path):
    found = run_through_outage(tmp_path, 1)
    assert {each["source"] for each in found.raised} == {"front", "back", "side"}
    assert found.by_webhook == found.raised
    for name in "front", "back", "side":  # each has a topic, and an order, of its own
        arrived = [each for each in found.by_mqtt if each["source"] == name]
        assert arrived == [each for each in found.raised if each["source"] == name]
    assert found.lost_frame_count == 0
    assert found.health["status"] == "degraded"
    assert any(target.endswith("/site/side") for target in found.health["problems"])
