import contextlib
import io
import threading

import numpy as np
import pytest
from PIL import Image
from support.browser import SCREENS, fits, started_browser
from support.clips import scene
from support.servers import HttpCamera, wait_until
from support.service import LINE, served
from support.squares import write_detector

import cotenant
from cotenant.pipeline.file import tomllib
from cotenant.service import pictures, views

MARKUP = '<img src=x onerror="document.title=1">'
HURRY = "{ const wait = setTimeout; setTimeout = (work, ms) => wait(work, ms / 4); }"


@pytest.fixture(scope="module")
def browser():
    with started_browser() as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """Opens a page. None may raise an error, or ask for anything from elsewhere."""
    faults = []

    def open_page(url, screen="laptop"):
        context = contexts.enter_context(browser.new_context(**SCREENS[screen]))
        context.grant_permissions(["clipboard-read"])
        context.add_init_script(HURRY)
        page, site = context.new_page(), url.rpartition("/")[0]
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: site in sent.url or faults.append(sent.url))
        page.goto(url)
        return page

    with contextlib.ExitStack() as contexts:
        yield open_page
    assert not faults


def until(page, selector):
    page.locator(selector).first.wait_for()
    return page.locator(selector)


@pytest.mark.parametrize("screen", SCREENS)
def test_lines_and_zones_are_drawn_and_then_counted(visit, camera, tmp_path, screen):
    detector = write_detector(tmp_path / "squares.onnx", "<b>square</b>")
    with cotenant.Pipeline(detector, None, device="cpu") as pipeline, served(pipeline) as client:
        page = visit(client.run.page_url, screen)
        page.click("text=Add camera")
        page.fill("[name=url]", camera.replace("hunter2", "wrong"))
        page.fill("[name=name]", MARKUP)
        page.click("#settings .apply")
        until(page, "#settings .error:has-text('password is wrong')")
        page.fill("[name=url]", camera)
        page.click("#settings .apply")
        page.click("article .draw")
        page.locator("#editor img").evaluate("image => image.decode()")
        box = page.locator("#editor .picture").bounding_box()
        scale = min(box["width"] / 320, box["height"] / 240)

        def at(x, y):
            middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            return middle[0] + (x - 160) * scale, middle[1] + (y - 120) * scale

        def drag(start, end):
            page.mouse.move(*at(*start))
            page.mouse.down()
            page.mouse.move(*at(*end), steps=3)
            page.mouse.up()

        press = page.touchscreen.tap if screen == "phone" else page.mouse.click
        line, zone = [[86, 20], [86, 200]], [[100, 60], [200, 60], [200, 140], [100, 140]]
        page.click("text=New line")
        if screen == "phone":
            for point in line:
                press(*at(*point))
        else:
            drag(line[0], (40, 180))
            drag((40, 180), line[1])
        page.click("text=New zone")
        for point in *zone, zone[0]:
            press(*at(*point))
        page.fill("#editor .lines input", f"{MARKUP}\\")
        page.click("#editor .lines >> text=Flip")
        page.click("text=Copy as TOML")
        copied = tomllib.loads(page.evaluate("navigator.clipboard.readText()"))
        assert fits(page, "#editor")
        page.click("#editor .apply")

        until(page, "#tiles .in strong:text-matches('^[1-9]')")
        settings = client.sources()[MARKUP]["settings"]
        assert copied == {key: settings[key] for key in ("picture_size", "lines", "zones")}
        np.testing.assert_allclose(copied["lines"][f"{MARKUP}\\"], line[::-1], atol=1)
        np.testing.assert_allclose(copied["zones"]["zone-1"], zone, atol=1)
        until(page, "#plot rect.entered")
        page.locator("#tiles button").first.click()
        page.locator("#plot rect.entered").first.wait_for(state="detached")
        until(page, "#plot rect.in")
        event = until(page, "#events li:has-text('went in at')").first
        assert event.inner_text().startswith(f"<b>square</b> 1 went in at {MARKUP}\\")
        event.locator("button").click()
        assert page.locator("#viewer img").evaluate("i => i.decode().then(() => i.naturalWidth)")

        assert page.inner_text("article h3") == MARKUP
        assert page.title() == "Cotenant"
        assert page.locator("img[src=x], main b:text-is('square')").count() == 0
        assert "hunter2" not in page.content()
        assert fits(page)


def test_a_source_in_trouble_is_named_and_comes_first(visit, squares, camera):
    feeds = [cotenant.FrameFeed(f"feed-{number}") for number in range(22)]
    with contextlib.ExitStack() as stack:
        stopping = stack.enter_context(HttpCamera())
        last = cotenant.Source(f"{stopping.url}/live.ts", name="yard")
        client = stack.enter_context(served(squares, cotenant.Source(camera), *feeds, last))
        page = visit(client.run.page_url)
        until(page, "#status:text-is('ok')")
        assert page.locator("article h3").last.inner_text() == "yard"
        stopping.is_up = False
        until(page, "#problems b:text-is('yard')")
        until(page, "article:first-child[data-state=down] h3:text-is('yard')")
        assert page.inner_text("#totals").startswith("23 of 24 sources")
        assert page.title() == "(degraded) Cotenant"


def test_each_card_keeps_to_its_source(visit, squares):
    colors = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}
    feeds = list(map(cotenant.FrameFeed, colors))
    with served(squares, *feeds) as client:
        for feed, color in zip(feeds, colors.values(), strict=True):
            feed.push(np.full((240, 320, 3), color, np.uint8))
        page = visit(client.run.page_url)
        until(page, "article:nth-child(3) img")
        page.on("dialog", lambda question: question.accept())
        page.click("article:first-child .edit")
        page.click("#settings .remove")
        until(page, "article:first-child h3:text-is('green')")
        for card in page.locator("article").all():
            shown = Image.open(io.BytesIO(card.locator("img").screenshot())).convert("RGB")
            color = shown.getpixel((shown.width // 2, shown.height - 10))
            assert np.argmax(color) == np.argmax(colors[card.locator("h3").inner_text()])


def test_the_page_keeps_up_while_its_pictures_are_slow_to_draw(visit, squares, camera, monkeypatch):
    draw, may_draw = pictures._jpeg, threading.Event()
    monkeypatch.setattr(pictures, "_jpeg", lambda *both: may_draw.wait(60) and draw(*both))
    lines = {f"line-{number}": LINE for number in range(8)}  # more than a browser's connections
    with served(squares, cotenant.Source(camera, lines=lines)) as client:
        wait_until(lambda: client.get("/api/events"))
        page = visit(client.run.page_url)
        try:
            newest = until(page, "#events li").first.get_attribute("data-key")
            until(page, f"#events li:first-child:not([data-key='{newest}'])")
            assert page.is_hidden("#notice")
        finally:
            may_draw.set()
        until(page, "#events img:visible")


def test_a_run_that_stalls_freezes_or_ends_does_not_look_live(visit, squares, monkeypatch):
    def shows(notice):
        until(page, f"#notice:has-text('{notice}')")
        assert page.inner_text("article .badge") == "stale"
        assert "grayscale" in page.locator("article img").evaluate(
            "i => getComputedStyle(i).filter"
        )

    feed, thawed = cotenant.FrameFeed(), threading.Event()
    monkeypatch.setattr("cotenant.service.monitor._STALLED_SECONDS", 600)
    with served(squares, feed) as client:
        feed.push(scene())
        page = visit(f"{client.site}/")
        page.fill("[name=token]", client.token)
        page.click("#unlock button")
        until(page, "article[data-state=up] img")
        with monkeypatch.context() as stall:
            stall.setattr("cotenant.service.monitor._STALLED_SECONDS", 0)
            shows("has stalled")
        with monkeypatch.context() as freeze:
            status = views.status
            freeze.setattr(views, "status", lambda monitor: thawed.wait(60) and status(monitor))
            shows("does not answer")
            thawed.set()
        until(page, "article[data-state=up]")
        assert page.is_hidden("#notice")
    wait_until(lambda: client.get("/health") is None)
    shows("has ended")
