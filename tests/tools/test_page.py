"""A profile's page, in a real browser."""

import shutil

import onnx
import pytest
from support.browser import SCREENS, fits, started_browser
from support.graphs import random_weights, write_onnx

from cotenant import profile

QUICK = {"warm_up_seconds": 0, "duration_seconds": 0, "device": "cpu"}
MARKUP = "</td><script>document.title='run'</script><img src=x> & $body \"'"


@pytest.fixture(scope="module")
def browser():
    with started_browser() as chromium:
        yield chromium


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report's page. None may raise an error, or ask for another file."""
    faults, path = [], tmp_path / "page.html"

    def open_page(report, screen="laptop"):
        report.write_html(path)
        page = browser.new_page(**SCREENS[screen])
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert not faults


@pytest.fixture(scope="module")
def two_decoders(decoder, tmp_path_factory):
    copy = tmp_path_factory.mktemp("a_folder_with_a_long_name" * 3) / decoder.name
    return profile(decoder, shutil.copy(decoder, copy), breakdown=True, **QUICK)


def is_in_view(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


def test_the_page_sorts_and_finds_and_names_stay_text(visit, tmp_path):
    text = """g (float[128,512] x) => (float[1,1] y) {
        [a] soft = Softmax(x)
        [b] product = MatMul(soft, w)
        [c] y = ReduceMax(product)
    }"""
    path = write_onnx(tmp_path / '<b>".onnx', text, w=random_weights(512, 512))
    model = onnx.load(path)
    model.graph.node[0].name = MARKUP
    onnx.save(model, path)
    page = visit(profile(path, **QUICK))

    def column(number):
        return page.locator(f".layers tr:visible td:nth-child({number})").all_text_contents()

    assert (page.title(), page.locator("img").count()) == ('Profile of <b>".onnx', 0)
    assert is_in_view(page, ".slowest")
    page.click("text=All layers")
    assert column(1) == [MARKUP, "b", "c"]
    page.click(".layers th >> text=mean ms")
    slowest = list(map(float, column(3)))
    page.click(".layers th >> text=mean ms")
    assert list(map(float, column(3))) == sorted(slowest) == slowest[::-1]
    page.click(".layers th >> text=operator")
    assert column(2) == ["MatMul", "ReduceMax", "Softmax"]
    page.fill("input", "reducemax")
    assert column(1) == ["c"]
    assert [svg.locator("rect").count() > 1 for svg in page.locator("svg").all()] == [True, True]


@pytest.mark.parametrize("screen", SCREENS)
def test_a_long_report_starts_with_the_answer_and_fits_the_screen(visit, two_decoders, screen):
    page = visit(two_decoders, screen)
    assert page.locator(".limit").first.text_content().startswith("The fastest is")
    assert is_in_view(page, ".limit")
    page.locator(".comparison a").last.click()
    assert is_in_view(page, "#run-2 .figures")
    assert "layers.*.self_attn" in page.locator("#run-2 .parts").inner_text()
    page.click("nav >> text=Terms")
    assert is_in_view(page, "#terms h2")
    assert is_in_view(page, "nav")
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert fits(page)
